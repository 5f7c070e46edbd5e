"""A model past a limit is refused before the work that it asks for, and one within the limits compiles."""

import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import backpass
from backpass.building import build as building
from backpass.compiler import limits
from backpass.compiler.elaborate.expressions import Expressions

EXAMPLES = [path.read_text("utf-8") for path in sorted((Path(__file__).parents[2] / "examples").glob("*.nn"))]
DOUBLING = "def f0(x) { return x + 1 }\n" + "".join(f"def f{n + 1}(x) {{ return f{n}(f{n}(x)) }}\n" for n in range(40))
fuzz = settings(derandomize=True, database=None, deadline=None, max_examples=300)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("#" * (limits.SOURCE_CHARACTERS + 1), "longer than the limit"),
        ("output a = " + "(" * 5000 + "1" + ")" * 5000, "nest at most 100"),
        ("for i in [1] {\n" * 500 + "}\n" * 500, "nest at most 100"),
        ("output a = " + "2^" * 5000 + "2", "nests too deeply"),
        ("for i in range(10^9) { a = 1 }", "range is longer"),
        ("for i in range(10^6) { a = 1 }", "500,000 expressions"),
        ("for i in range(999) { for j in range(999) { for k in range(999) { a = 1 } } }", "500,000 expressions"),
        (DOUBLING + "input x: real\noutput y = f40(x)", "500,000 expressions"),
        ("param w: real[9^9^9] = 0", "it is inf"),
        ("const a = 9^9^9\ninput x: real\noutput y = a * x", "'a' is past the limit of a number"),
        ("param w: real[10^6, 10^6] = 0", "more elements than the limit"),
        ("input x: real[10^5]\noutput y = outer(x, x)", "more elements than the limit"),
        ("input y: class(10^9)", "at most 16,777,216"),
    ],
    ids=lambda text: text[:30],
)
def test_a_model_past_a_limit_is_refused_after_little_work(source, message, monkeypatch):
    evaluated, argument = [], Expressions.argument
    monkeypatch.setattr(Expressions, "argument", lambda *args: evaluated.append(1) or argument(*args))
    with pytest.raises(backpass.CompileError, match=message):
        backpass.compile(source, device="numpy")
    assert len(evaluated) < 5000


CHAIN = "input x: real\nparam w: real = 1\nu = w\nfor i in range(100) { u = sin(u * x) }\n"


@pytest.mark.parametrize(
    "source",
    [
        "input x: real\nu = tanh(x)\nfor i in range(14) { u = grad(u, x) }\noutput u",
        "input x: real\nu = sin(x)\nfor i in range(20000) { u = grad(u, x) }\noutput u",
        CHAIN + "".join(f"train s{i} {{ minimize u\n optimizer = sgd() }}\n" for i in range(90)),
        CHAIN + "".join(f"train s{i} {{ minimize u }}\n" for i in range(2000)),
    ],
    ids=["nested grad", "endless grad", "stages", "endless stages"],
)
def test_derivation_stops_at_its_limits(source, monkeypatch):
    monkeypatch.setattr(limits, "DERIVED_OPERATIONS", 10_000)
    monkeypatch.setattr(limits, "DIFFERENTIATED_OPERATIONS", 50_000)
    with pytest.raises(backpass.CompileError, match=r"<model>:\d+:\d+: error: .* limit of [\d,]+ operations"):
        backpass.compile(source, device="numpy")


def test_a_chain_of_grads_builds_no_more_than_its_length_needs(build_reference, monkeypatch):
    monkeypatch.setattr(limits, "DERIVED_OPERATIONS", 0)
    source = "input x: real\nv = x\nfor i in range(100) { v = v - 0.01 * grad(v^2, v) }\noutput v"
    assert build_reference(source).predict({"x": [1]})["v"] == pytest.approx(0.98**100, rel=1e-4)


@pytest.mark.parametrize(
    "value",
    [[1, [2]], [[1], 2], [[1], [[2]]], [[1, 2], [3]], [[1, 2], 3], [[], 1], [[]], [1, None], [1, "a"], [1, "sum"]],
    ids=str,
)
def test_a_ragged_list_is_refused_wherever_it_is_given(value, build_reference):
    for text, consts in ((value, None), (1, {"a": value}), (1, {"a": str(value)})):
        with pytest.raises(backpass.CompileError):
            build_reference(f"const a = {text}\noutput b = a", consts=consts)


def test_a_list_that_holds_itself_is_refused(build_reference):
    endless = [1]
    endless.append(endless)
    with pytest.raises(backpass.CompileError, match="nests too deeply"):
        build_reference("const a = 1\noutput b = a", consts={"a": endless})


def test_a_value_with_one_element_is_a_scalar_in_a_list(build_reference):
    model = build_reference("input x: real[3]\nconst a = [1, shape(x)]\noutput b = a * sum(x)")
    assert model.predict({"x": [[1, 1, 0]]})["b"].tolist() == [[2, 6]]


def test_a_const_may_be_an_exact_infinity(build_reference):
    model = build_reference("const prior = log([1, 0])\ninput x: real\noutput p = softmax(x + prior)")
    assert model.predict({"x": [2.0]})["p"].tolist() == [[1, 0]]


def test_a_sum_may_have_thousands_of_terms(build_reference):
    model = build_reference("input x: real\noutput y = " + " + ".join(["x"] * 3000))
    assert model.predict({"x": [2]})["y"] == [6000]


def test_an_offset_may_grow_through_a_long_loop(build_reference):
    source = "input x: real[1000]\nat = 0\ny = 0\nfor i in range(1000) {\n y = y + i * x[at]\n at = at + 1\n}\noutput y"
    assert build_reference(source, dtype="float64").predict({"x": np.ones((1, 1000))})["y"] == [499500]


@pytest.mark.slow
def test_a_chain_of_a_thousand_layers_compiles_and_has_the_right_gradient(build_reference):
    source = "input x: real[2]\nh = x\nfor i in range(1000) { h = h + 0.001 * dense(h, 2) }\ntrain { minimize sum(h) }"
    model = build_reference(source, dtype="float64")
    assert len(model.params) == 2000
    np.testing.assert_allclose(model.gradients({"x": [[1, 2]]})["h.1000.b"], [0.001, 0.001])


def is_checked_or_refused(source):
    try:
        return building.check(source, "fuzz.nn", None) is not None
    except backpass.Error as error:
        return str(error).startswith("fuzz.nn:")


@fuzz
@given(st.text())
def test_any_text_gives_a_result_or_a_placed_error(source):
    assert is_checked_or_refused(source)


WORDS = [
    *"()[]{},:=~+-*/^@<>\n.", ":=", "0", "1", "-1", "0.5", "1e999", "[]", "x", "y", "h", "W", "real", "class", "param",
    "state", "const", "input", "output", "metric", "train", "def", "for", "in", "return", "minimize", "sum", "dense",
    "shape", "concat", "range", "grad", "onehot", "adam", "infer", "axis", "transpose", "argmax", "batch_mean",
]  # fmt: skip


@fuzz
@given(st.sampled_from(EXAMPLES), st.data())
def test_an_example_with_a_few_words_changed_gives_a_result_or_a_placed_error(source, data):
    words = re.findall(r"\w+|\n|\S", re.sub("#.*", "", source))
    for _ in range(data.draw(st.integers(1, 2))):
        place = data.draw(st.integers(0, len(words) - 1))
        words[place : place + data.draw(st.integers(0, 1))] = data.draw(st.lists(st.sampled_from(WORDS), max_size=1))
    assert is_checked_or_refused(" ".join(words).replace(" . ", ".").replace(": =", ":=").replace("= =", "=="))


@pytest.fixture
def gigabyte_of_memory(monkeypatch):
    monkeypatch.setattr("os.sysconf", {"SC_PHYS_PAGES": 250_000, "SC_PAGE_SIZE": 4000}.get)


def test_weights_larger_than_memory_are_refused(gigabyte_of_memory):
    with pytest.raises(backpass.DeviceError, match=r"need 14\.4 GB, and this machine has 1\.0 GB"):
        backpass.compile("param W: real[30000, 30000] ~ normal(0, 1)", device="numpy")


def test_a_batch_larger_than_memory_is_refused_but_prediction_takes_fewer_rows(gigabyte_of_memory):
    source = "input x: real[2000]\nparam w: real = 1\noutput y = sum(outer(x, w * x))\ntrain { minimize y }"
    model, data = backpass.compile(source, device="numpy"), {"x": np.ones((128, 2000))}
    with pytest.raises(backpass.DeviceError, match="a batch of 128 rows"):
        model.fit(data)
    assert (model.predict(data)["y"] == 4e6).all()
