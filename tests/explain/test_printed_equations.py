"""The printed text is evaluated, and must give what the model itself gives."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from example_cases import EXAMPLES, random_data
from explained_models import each_model, source_of
from printed_text import NAME, Reader

from backpass.base.errors import Error
from backpass.compiler import pipeline
from backpass.compiler.explain.chapters import chapters
from backpass.compiler.explain.readable import Drawn
from backpass.compiler.ir.leaves import Counter, Input, Variable

ROWS = 6


def equations_in(text):
    return [line.partition("#")[0].strip() for line in text.splitlines()]


def texts_by_title(model):
    parts = re.split(r"^# ======== (.*) ========$", model.explain(), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def read(chapter, text, model, data, clock):
    """The chapter's own graph says only what each name that the text does not define is, and where each draw is."""
    rows, classes = [{} for _ in range(ROWS)], {}
    for node, name in chapter.names.items():
        classes[str(name)] = node.kind.classes
        match node.op:
            case Input(key):
                values = data.get(key, np.ones((ROWS, *node.shape)))
            case Variable(key):
                values = [np.array(model._run.state[key])] * ROWS
            case Counter(key):
                values = [ROWS if key == "rows" else getattr(clock, key)] * ROWS
            case _:
                continue
        for row, value in zip(rows, values, strict=True):
            row[str(name)] = np.asarray(value, float)
    equations = (equation for section in chapter.sections for equation in section.equations)
    draws = [each.value for each in equations if isinstance(each.value.op, Drawn) and each.value is each.target]
    with np.errstate(all="ignore"):
        return Reader(rows, classes, clock and type(clock)(**vars(clock) | {"rows": ROWS}), draws).read(text)


def assert_close(printed, actual, name):
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(printed, actual, rtol=1e-7, atol=1e-9, err_msg=name)


@each_model
def test_the_text_gives_the_gradients_the_step_and_the_outputs(name, build_reference):
    source, consts = source_of(name)
    model = build_reference(source, consts=consts, dtype="float64")
    check_text(model, random_data(model.inputs, ROWS))


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_the_text_of_a_random_program(seed, build_reference, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES.parent / "tests/random_programs")
    from program_generator import random_program

    program = random_program(seed, ROWS, most_elements=300)
    model = build_reference(program.source("momentum(lr = 0.0001)", ROWS), dtype="float64")
    model.set_params(program.params)
    check_text(model, program.data)
    check_language(model)


@each_model
def test_each_printed_formula_is_language(name, build_reference):
    source, consts = source_of(name)
    check_language(build_reference(source, consts=consts))


def check_language(model):
    """Each line is compiled on inputs that stand for the names which it reads, and must have the printed shape."""
    texts, prepared = texts_by_title(model), {}
    for chapter in chapters(pipeline.differentiated(pipeline.elaborated(model._built.request))):
        nodes = {str(name): node for node, name in chapter.names.items()} | prepared
        if chapter.title == "Before training":  # later chapters have a table of draws in the form that runs
            prepared = {name: node for name, node in nodes.items() if node.args}
        inputs = {name: f"v{number}" for number, name in enumerate(nodes)}
        lines, shapes = [f"input {inputs[name]}: {node.type_text}" for name, node in nodes.items()], {}
        for line in equations_in(texts[chapter.title]):
            if parts := re.fullmatch(r"(\w+\(.*?\)|[^\s:]+)((?:: [^~]+)? [=~] )(.*)", line):
                left, sign, right = parts.groups()
                right = re.sub(NAME, lambda word, inputs=inputs: inputs.get(word[0], word[0]), right)
                shapes[result := f"r{len(shapes)}"] = nodes[left].shape
                lines.append(f"output {result}{' ~ ' if right.startswith('normal') and '|' in left else sign}{right}")
        program = pipeline.elaborated(pipeline.Request("\n".join(lines).replace("data_mean", "batch_mean")))
        assert shapes and {name: node.shape for name, node in program.outputs.items()} == shapes


def check_text(model, data):
    request, run = model._built.request, model._run
    program = pipeline.elaborated(request)
    found, texts = {each.title: each for each in chapters(pipeline.differentiated(program))}, texts_by_title(model)
    if model.learns:
        model.fit(data, epochs=1)
        noise = np.random.default_rng(1)
        model.set_params({key: w + noise.normal(0, 0.01, w.shape) for key, w in model.params.items()})

    def reading(title, clock):
        return read(found[title], texts[title], model, data, clock)

    if program.data_means and not any(stage.holdout for stage in program.stages):
        reader = reading("Before training", None)
        names = {node.op: str(name) for each in found.values() for node, name in each.names.items()}
        for key in (key for key in program.data_means if Variable(key) in names):
            assert_close(reader[names[Variable(key)]][0], run.state[key], key)
    if program.outputs:
        reader = reading("Outputs and metrics", run.clock(len(program.stages) - 1, None))
        for key, values in model.predict(data).items():
            assert_close(reader[key], values, key)
    if not program.stages:
        return
    stage, chapter = program.stages[-1], [each for each in found.values() if each.is_stage][-1]
    reader = reading(chapter.title, run.outside_training(None))
    gradients = model.gradients(data)
    for key, gradient in gradients.items():
        assert_close(reader[f"d_{key}"].mean(axis=0), gradient, key)
    if stage.batch >= ROWS and not (stage.holdout or stage.patience):
        clock = run.clock(len(program.stages) - 1, None, next_step=True)
        reader = reading(chapter.title, replace(clock, last_step=clock.step))
        [entry] = model.fit(data, stage=stage.name, epochs=1, shuffle=0)
        assert_close(reader["loss"].mean(), entry["loss"], "loss")
        printed = [key for key in gradients if f"{key}'" in reader.rows[0]]
        assert printed
        for key in printed:
            assert_close(reader[f"{key}'"][0], model.params[key], key)


def test_an_mlp_reads_as_in_a_textbook(build_reference):
    text = build_reference((EXAMPLES / "mlp.nn").read_text()).explain()
    lines = equations_in(text)
    first = lines.index("d_a3 = p - onehot(y)")
    assert lines[first + 1 : first + 5] == [
        "d_b3 = d_a3",
        "d_W3 = outer(d_a3, h2)",
        "d_h2 = transpose(W3) @ d_a3",
        "d_a2 = d_h2 * (a2 > 0)",
    ]
    assert "W1.m' = 0.9 * W1.m + 0.1 * batch_mean(d_W1)" in lines and "b1.m'" not in text


def test_a_gradient_is_called_after_the_value_that_the_user_knows(build_reference):
    text = build_reference(source_of("vae")[0]).explain()
    assert {"d_reconstruction_pixels_dense = reconstruction - pixels", "d_mu = mu + d_z"} <= set(equations_in(text))


def test_a_fixed_index_reads_as_it_was_written(build_reference):
    text = build_reference(source_of("recurrent")[0]).explain()
    assert "h0[1] + W @ broadcast(2, [4])" in text and "h_4[3]" in text and "d_h0 = scatter(d_h, 1, 2)" in text


def test_an_rbm_has_its_conditionals_and_two_phases(build_reference):
    text = build_reference((EXAMPLES / "rbm.nn").read_text(), consts={"k": 3}).explain()
    assert {
        "E(v, h) = -(h @ W @ v + a @ v + b @ h)",
        "p(h = 1 | v) = sigmoid(W @ v + b)",
        "h ~ bernoulli(p_h)",
        "scan _ in range(2) {",
        "d_W = outer(p_h_model, v) - outer(p_h, ink)",
    } <= set(equations_in(text))
    assert text.index("Positive phase") < text.index("p_h = ") < text.index("The chain") < text.index("Negative phase")


def test_printed_conditionals_follow_from_the_printed_energy(build_reference):
    model = build_reference(
        """param W: real[2, 3] ~ normal(0, 1)
        param U: real[2, 2] ~ normal(0, 1)
        param a: real[3] ~ normal(0, 1)
        energy m(v: binary[3], h: binary[2], y: class(2)) { return -(h @ W @ (v - 0.5)) - a @ v - h @ U @ onehot(y) }"""
    )
    states = [*itertools.product(itertools.product((0, 1), repeat=3), itertools.product((0, 1), repeat=2), np.eye(2))]
    rows = [model.params | dict(zip("vhy", map(np.array, state), strict=True)) for state in states]
    reader = Reader(rows, {}).read(texts_by_title(model)["Energy m"])
    weights = np.exp(-reader["E(v, h, y)"]).reshape(8, 4, 2, 1)
    for axis, (group, left) in enumerate({"v": "p(v = 1 | h)", "h": "p(h = 1 | v, y)", "y": "p(y | h)"}.items()):
        units, printed = (reader[key].reshape(8, 4, 2, -1) for key in (group, left))
        enumerated = (weights * units).sum(axis, keepdims=True) / weights.sum(axis, keepdims=True)
        np.testing.assert_allclose(printed, np.broadcast_to(enumerated, printed.shape), rtol=1e-5)


def test_an_update_that_differs_is_printed(build_reference):
    source = """input x: real[2]
    def decayed(w, g) { return w - 0.1 * g - 0.01 * size(w) * w }
    param a: real[2] = 1
    param b: real[2] = 1
    param c: real = 1
    train { minimize sum(a * x + b * x^2) + c^2
      optimizer = decayed }"""
    text = build_reference(source).explain()
    assert re.findall(r"^(\w)' =", text, re.MULTILINE) == ["a", "c"] and "same way as a: b." in text


def test_a_deep_model_needs_no_deep_recursion(build_reference):
    source = "input x: real\nparam w: real = 1\nh = x\nfor i in range(700) { h = sin(h) + w }\ntrain { minimize h }"
    assert max(map(len, build_reference(source).explain().splitlines())) < 200


def test_an_unknown_format_is_refused(build_reference):
    with pytest.raises(Error, match="text, latex, html"):
        build_reference("input x: real\noutput y = x").explain("pdf")


def test_stable_forms_print_as_equations_that_hold(build_reference):
    model = build_reference(
        """
        input a: real[3]
        output normed = layer_norm(a) + norm(a)
        output others = log(1 - softmax(a)) + (1 - sigmoid(a))^0.5 + exp(a) - 1
        output mixed = log([0, 0.4, 0.6] @ exp(a)) + log(sum(a^2 * exp(a))) + log(1 - exp(-a^2))
        """,
        dtype="float64",
    )
    assert "unit" not in model.explain()
    check_text(model, random_data(model.inputs, ROWS))


def test_backpropagation_through_time_is_a_scan_backwards(build_reference):
    source = """input xs: real[8, 3]
    param W: real[4, 4] ~ normal(0, 1)
    param U: real[4, 3] ~ normal(0, 1)
    h: real[4] = 0
    scan x in xs {
      h = tanh(W @ h + U @ x)
      yield states = h
    }
    train { minimize sum(states^2) }"""
    documented = (EXAMPLES.parent / "docs/explain.md").read_text().partition("## Scans")[2].split("```")[1]
    assert "\n".join(equations_in(documented)[1:]) in "\n".join(equations_in(build_reference(source).explain()))


@pytest.mark.parametrize("names", [("cell", "swap", "nested"), ("shared", "numbers", "length 1", "grad twice")])
def test_the_text_of_scans(names, build_reference, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES.parent / "tests/sequences")
    from scanned_models import model_of

    model = build_reference(model_of(*names), dtype="float64")
    check_text(model, random_data(model.inputs, ROWS))
    check_language(model)
