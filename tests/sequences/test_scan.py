"""A scan gives what the same model gives with `for`, and costs the same to build at any length."""

import re

import numpy as np
import pytest
from conftest import BACK_ENDS
from other_processors import builder_for, share_at_random
from random_scans import random_scans
from scanned_models import CASES, DATA, model_of, with_for

import backpass
from backpass.checks.gradcheck import gradcheck
from backpass.compiler import pipeline
from backpass.compiler.targets.opencl.profile import Machine, Profile
from backpass.compiler.targets.opencl.schedule import schedule

QUICK = ("nested", "swap")
OTHERS = [name for name in CASES if name not in QUICK]


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, rtol=1e-8, atol=1e-10, err_msg=name)


def check_against_for(build, build_reference, *names):
    source = model_of(*names)
    model, twin = build(source, dtype="float64"), build_reference(with_for(source), dtype="float64")
    assert_close(model.predict(DATA), twin.predict(DATA))
    for each in (model, twin):
        each.fit(DATA, epochs=2)
    assert_close(model.params, twin.params)


def test_scans_train_and_predict_as_for_does(build, build_reference):
    check_against_for(build, build_reference, *QUICK)


@pytest.mark.parametrize("name", OTHERS)
def test_other_scans_with_numpy(name, build_reference):
    check_against_for(build_reference, build_reference, name)


@pytest.mark.slow
@pytest.mark.parametrize("names", [OTHERS[::2], OTHERS[1::2]], ids=["even", "odd"])
def test_other_scans_on_each_back_end(names, build, build_reference):
    check_against_for(build, build_reference, *names)


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 3)) for seed in range(24)])
def test_random_scans_with_numpy(seed, build_reference, monkeypatch):
    monkeypatch.setitem(CASES, "random", random_scans(seed))
    check_against_for(build_reference, build_reference, "random")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_any_way_of_sharing_the_rounds_out(seed, build_reference, monkeypatch):
    wider = re.sub(r"\b4\b(?!, 1\]|, 4, 1)", "20", model_of("nested", "cell"))
    twin = build_reference(wider, dtype="float64")
    twin.fit(DATA, epochs=1)
    share_at_random(monkeypatch, seed)
    model = builder_for(monkeypatch, 16, 2, launch_each_wave=seed % 2)(wider, dtype="float64")
    model.fit(DATA, epochs=1)
    assert_close(model.params, twin.params)


def test_gradcheck_passes_through_a_scan_that_stops_a_gradient():
    source = model_of("cell", "numbers").replace("W @ h +", "W @ h + stop_gradient(h) +")
    assert all(check.ok for check in gradcheck(source, device="numpy"))


@pytest.mark.slow
def test_each_run_of_a_sweep_is_the_run_made_alone(device):
    source = "const leak = 0.5\n" + model_of("cell").replace("W @ h +", "leak * W @ h +")
    result = backpass.sweep(source, DATA, {"leak": [0.3, 0.7]}, [3], epochs=2, **BACK_ENDS[device])
    for run in (run for row in result.table for run in row.runs):
        alone = backpass.compile(source, device="numpy", seed=run.seed, consts=run.consts)
        alone.fit(DATA, epochs=2)
        assert run.values == pytest.approx(alone.evaluate(DATA), rel=1e-4)


def test_a_scan_that_diverges_is_blamed(build_reference):
    source = "input x: real\nparam w: real = 9\nh = x\nscan _ in range(99) { h = h * w }\ntrain { minimize h }"
    with pytest.raises(backpass.TrainingError, match=r"(?s)first to be infinite.*scan _"):
        build_reference(source).fit({"x": [1]})


def test_scans_export_to_onnx(build_reference, in_onnx_runtime):
    model = build_reference(model_of(*CASES))
    exported = in_onnx_runtime(model, DATA)
    for name, value in model.predict(DATA).items():
        np.testing.assert_allclose(exported[name], value, rtol=1e-4, atol=1e-4, err_msg=name)


DRAWS = """
input x: real[3]
param w: real[40] = 1
h: real[40] = 1
scan t in range(6) {
  keep: binary[40] ~ bernoulli(0.9)
  h = h * keep * w
  yield masks = keep
  inner: real[40] = 0
  scan _ in range(3) {
    u: real[40] ~ uniform(0, 1)
    inner = inner * w + u * w
    yield draws = u
  }
  h = h + inner
  yield all_draws = draws
}
scan number in x {
  u: real[40] ~ uniform(0, 1)
  yield mapped = u
}
output masks
output all_draws
output mapped
output slope = grad(sum(h), w)
"""


def test_draws_are_new_in_each_round_and_the_same_for_the_gradient(build, build_reference):
    data = {"x": np.zeros((5, 3))}
    found, reference = (each(DRAWS, dtype="float64").predict(data, seed=1) for each in (build, build_reference))
    assert_close(found, reference)
    every = np.concatenate([found["all_draws"].ravel(), found["mapped"].ravel()])
    assert len(np.unique(every)) > every.size - 5 and len(np.unique(found["masks"].reshape(30, 40), axis=0)) > 25
    h, slope = np.ones((5, 40)), np.zeros((5, 40))
    for keep, u in zip(found["masks"].swapaxes(0, 1), found["all_draws"].swapaxes(0, 1), strict=True):
        h, slope = h * keep + u.sum(axis=1), (h + slope) * keep + np.einsum("t,btn->bn", [3, 2, 1], u)
    np.testing.assert_allclose(found["slope"], slope)


def test_a_scan_in_an_initial_value_draws_anew_in_each_round(build_reference):
    source = """def walk() {
      place = 0
      scan _ in range(8) {
        move ~ uniform(0, 1)
        place = place + move
        yield path = place
      }
      return path
    }
    param w: real[8] = walk()
    output w"""
    assert len(np.unique(np.diff(build_reference(source).params["w"]).round(4))) == 7


def test_parameters_are_made_once_and_other_names_end_with_the_loop(build_reference):
    source = """input words: class(5)[4]
    h: real[3] = 0
    word = 7
    scan word in words {
      e = embed(word, 2)
      h = tanh(dense(concat(h, e), 3))
    }
    output z = h + word"""
    shapes = {name: value.shape for name, value in build_reference(source).params.items()}
    assert shapes == {"e.E": (5, 2), "h.W": (3, 5), "h.b": (3,)}
    with pytest.raises(backpass.CompileError, match="'e' is not defined"):
        build_reference(source + " + e")


def test_scan_and_yield_stay_free_as_names(build_reference):
    model = build_reference(
        "input x: real\nscan = x + 1\nyield: real = scan * 2\nscan, yield = yield, scan\noutput scan"
    )
    assert model.predict({"x": [1]})["scan"] == [4]


def test_a_name_from_outside_a_def_is_only_hidden(build_reference):
    source = """input y: real[3]
    def doubled(xs) {
      scan x in xs {
        y = 2 * x
        yield result = y
      }
      return result
    }
    output z = doubled(y)"""
    assert build_reference(source).predict({"y": [[1, 2, 3]]})["z"].tolist() == [[2, 4, 6]]


def test_a_softmax_in_a_scan_meets_its_logarithm_outside(build_reference):
    source = """input xs: real[2, 2]
    h: real[2] = 0
    scan x in xs {
      h = h + x
      yield p = softmax(h)
    }
    output z = log(p)"""
    assert build_reference(source).predict({"xs": [[[0, 500], [0, 500]]]})["z"].tolist() == [[[-500, 0], [-1000, 0]]]


def test_an_update_may_run_the_objectives_scan_again_with_the_new_weights(build):
    source = """input x: real
    param w: real = 0.5
    state after: real = 0
    power = 1
    scan _ in range(3) { power = power * w }
    output after
    train {
      minimize power * x
      optimizer = sgd(lr = 1)
      after := power
    }"""
    model = build(source)
    model.fit({"x": [1]}, epochs=1)
    assert model.predict({"x": [1]})["after"] == [(0.5 - 3 * 0.25) ** 3]


def test_a_clamp_in_a_scan_is_checked_in_each_round(build_reference):
    model = build_reference(
        """input x: real[3]
        param w: real = 1
        energy e(v: binary, z: real) { return w * z^2 - 2 * z * v }
        h = 0
        scan a in x { h = infer(e(v = a + h)).z / 4 }
        train { minimize h + w }"""
    )
    model.fit({"x": [[0, 1, 0]]}, epochs=1)
    with pytest.raises(backpass.Error, match="no state"):
        model.fit({"x": [[1, 1, 0]]}, epochs=1)


def test_a_precision_that_is_bad_in_one_round_shows(build_reference):
    model = build_reference(
        """input x: real[3]
        energy e(v: binary, z: real) { return (1 - 2 * v) * z^2 - z }
        h = 0
        scan a in x { h = h / 2 + (infer(e(v = a > h + 5)).z > 0) }
        output h"""
    )
    assert model.predict({"x": [[0, 0, 0]]})["h"] == [1.75]
    with pytest.raises(backpass.Error, match="precision"):
        model.predict({"x": [[0, 9, 0]]})


def test_a_mean_over_the_data_may_be_of_a_scan(build_reference):
    model = build_reference("input x: real[2]\nh = 1\nscan v in x { h = h * v }\noutput z = h - data_mean(h)")
    model.fit(data := {"x": [[1, 2], [2, 3]]}, epochs=0)
    assert model.predict(data)["z"].tolist() == [-2, 2]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("scan v in x[0, 0] { h = h + v }", "first axis of an array"),
        ("scan a, b in x { h = h + a }", "2 names here, for 1 array"),
        ("scan a, a in x, x { h = h + a }", "'a' is listed twice"),
        ("scan a, b in x, h { h = h + a }", "one length, not 4 and 3"),
        ("n = 0\nscan v in x { n = n + v }", r"keep its shape.*start it as n: real\[3\]"),
        ("n: class(3) = 0\nscan v in x { n = sum(v) }", "must stay a class"),
        ("scan v in x { h = tanh }", "must stay a value"),
        ("scan v in x { g = v }", "nothing comes of this scan"),
        ("scan v in x { w = w + v }", "already declared with 'param'"),
        ("state s: real = 0\nscan v in x { s := 1 }", "':=' cannot stand in a scan"),
        ("scan v in x { h = batch_norm(h + v) }", "in batch_norm: ':=' cannot stand in a scan"),
        ("scan v in x { yield y = standardize(v) }", "data_mean is taken once"),
        ("scan t in range(3) { param p: real = t\nh = h * p }", "made once"),
        ("yield y = x", "'yield' stands only in a scan"),
        ("def f(v) { yield y = v\nreturn v }\nscan v in x { h = f(v) }", "not in a def that the scan calls"),
        ("scan v in x { h = h + v\nyield h = h }", "yield under another name"),
        ("scan v in x { for i in range(2) { yield y = v } }", "yielded twice"),
        ("scan v in x { h = h * w + grad(sum(h * w), w) }", "sees only its own round"),
        ("energy e(u: binary[3]) { t = 0\nscan a in u { t = t + a }\nreturn t }", "cannot read its units"),
        ("energy e(u: binary[3]) { return w @ u }\nscan v in x { yield y = gibbs(e()).u }", "cannot stand in a scan"),
        ("scan v in x { yield v }", "expected '=' and a value"),
        ("scan { h = h }", r"scan x in xs"),
    ],
)
def test_mistakes_are_named(body, message, build_reference):
    with pytest.raises(backpass.CompileError, match=message):
        build_reference(f"input x: real[4, 3]\nparam w: real[3] = 1\nh: real[3] = 0\n{body}\noutput h")


CELL = """
const length = 10
input x: real[length, 8]
h: real[32] = 0
c: real[32] = 0
rate = 1
scan v in x {
  rate = rate * 0.99
  h, c = lstm_cell(v * rate, h, c)
  yield y = dense(h, 3)
}
train {
  minimize sum(y^2)
  batch = 32
}
"""


def planned(source, style, **consts):
    program = pipeline.elaborated(pipeline.Request(source, consts=consts))
    step = pipeline.simplified(pipeline.differentiated(program).stages[0].step)
    return schedule(step, Machine(Profile(style=style), "float32"))


@pytest.mark.parametrize("style", [None, "cpu", "gpu"])
def test_source_does_not_grow_with_the_length(style):
    requests = (
        pipeline.Request(CELL, consts={"length": n}, profile=style and Profile(style=style)) for n in ("1000", "10000")
    )
    short, long = (len(pipeline.compile_source(request).text) for request in requests)
    assert long < 1.1 * short


@pytest.mark.parametrize("style", ["cpu", "gpu"])
def test_a_round_is_one_product_and_its_gates_and_no_row_waits(style):
    plan = planned(CELL, style, length="100")
    assert not plan.waves.repeats
    loops = {}
    for task in plan.waves.tasks:
        if task.phase.loop and task.phase.batched:
            loops.setdefault(task.phase.loop, []).append(task.phase.is_product)
    assert list(loops.values()) == [[True, False], [False, False, True]]


def test_a_long_sequence_still_shares_its_weights_among_rows():
    assert planned(CELL, "cpu", length="20000").team.block_rows >= 8


def test_a_class_for_each_of_many_steps_is_picked_without_a_list_of_their_places(build_reference):
    source = "input p: real[30, 40, 3]\ninput y: class(3)[30, 40]\noutput z = pick(p, y)"
    p, y = np.arange(3600).reshape(1, 30, 40, 3), np.arange(1200).reshape(1, 30, 40) % 3
    found = build_reference(source).predict({"p": p, "y": y})["z"]
    np.testing.assert_equal(found, np.take_along_axis(p, y[..., None], -1)[..., 0])
    assert "3594" not in pipeline.compile_source(pipeline.Request(source)).text


def test_a_running_loss_keeps_no_product_in_the_loop():
    source = CELL.replace("yield y = dense(h, 3)", "y = y + sum(dense(h, 3))").replace("rate = 1", "rate, y = 1, 0")
    assert sum(task.phase.is_product for task in planned(source, "cpu").waves.tasks if task.phase.loop) == 2


def test_the_inputs_part_of_a_joined_product_leaves_the_loop():
    source = "input x: real[9, 5]\nh: real[7] = 0\nscan row in x { h = tanh(dense(concat(h, row), 7)) }\n"
    tasks = planned(source + "train { minimize sum(h) }", "cpu").waves.tasks
    assert [task.phase.extents for task in tasks if task.phase.loop and task.phase.is_product] == [(7, 7), (7, 7)]


def test_a_map_leaves_no_loop():
    source = """input x: real[9, 4]
    scan v in x { yield y = softmax(dense(dropout(v), 3))[argmax(v[:3])] }
    train { minimize sum(y) }"""
    assert not re.search(
        r"for \w+ in",
        pipeline.compile_source(pipeline.Request(source)).text.partition("def train_step")[2].partition("return")[0],
    )
