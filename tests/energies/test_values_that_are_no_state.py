"""Clamped values outside their units' range, and precisions that are not positive."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backpass
from backpass.building.build import generate

MODEL = """
input x: real[3]
input y: real[3]
param W: real[2, 3] ~ normal(0, 0.1)
param U: real[2, 3] ~ normal(0, 0.1)
param a: real[3] = data_mean(x)
param gain: real = 1
energy m(v: binary[3], label: class(3), h: binary[2]) {{ return -(h @ W @ v) - h @ U @ onehot(label) - a @ v }}
train {{
  minimize cd(m(v = {}, label = {}))
  epochs = 1
}}
"""
GOOD = {"x": np.tile([0, 0.5, 1], (9, 1)), "y": np.tile([0.1, 0.2, 0.7], (9, 1))}


def with_row(name, row):
    return GOOD | {name: np.vstack([GOOD[name][1:], row])}


@pytest.mark.slow_on_opencl
def test_each_use_of_the_data_names_the_clamp(build):
    model = build(MODEL.format("x", "y"))
    with pytest.raises(backpass.DataError, match=r"cd\(m\(v = x, label = y\)\) on line 10 clamps 'v'.*x / 255"):
        model.fit(with_row("x", [0, 255, 0]))
    model.fit(GOOD, epochs=0)
    assert_array_equal(model.params["a"], [0, 0.5, 1])
    before = model.params
    for name, group, rows in (
        ("x", "v", [[0, 255, 0], [-1, 1, 1]]),
        ("y", "label", [[1, 1, 1], [0, 0, 0], [2, -1, 0]]),
    ):
        for ask in (model.fit, lambda bad: model.fit(GOOD, bad), model.evaluate, model.gradients, model.likelihood):
            for row in rows:
                with pytest.raises(backpass.DataError, match=f"clamps '{group}'"):
                    ask(with_row(name, row))
    assert_array_equal(model.params["W"], before["W"])
    model.fit(GOOD)
    assert model.likelihood(GOOD)[0].kind == "score"


@pytest.mark.parametrize(
    ("v", "label", "group"),
    [
        ("2 * x - 1", "y", "v"),
        ("standardize(x + y) + 2", "y", "v"),
        ("dropout(x)", "y", "v"),
        ("[0, 2, 0]", "y", "v"),
        ("x", "x > 0", "label"),
        ("x", "sigmoid(gain * y)", "label"),
        ("x", "where(x > 0, softmax(y), onehot(0, 3))", "label"),
    ],
)
def test_expressions_are_checked(build_reference, v, label, group):
    with pytest.raises(backpass.DataError, match=f"clamps '{group}'"):
        build_reference(MODEL.format(v, label)).fit(GOOD)


@pytest.mark.slow_on_opencl
def test_a_clamp_that_follows_the_weights_is_checked_as_they_change(build):
    model = build(
        MODEL.format("gain * x", "y").replace("epochs = 1", "gain := gain + 0.3").replace("cd(", "gain + cd(")
    )
    model.fit(GOOD, epochs=0)
    model.set_params({"gain": 0.1})
    assert set(model.gradients(GOOD)) == {"W", "U", "a", "gain"}
    assert set(model.fit(GOOD, epochs=2)[0]) == {"stage", "epoch", "loss"}
    before = model.params
    with pytest.raises(backpass.DataError, match="clamps 'v'"):
        model.fit(GOOD, epochs=9)
    assert_array_equal(model.params["W"], before["W"])
    model.set_params({"gain": 2})
    for ask in (model.evaluate, model.gradients, model.likelihood):
        with pytest.raises(backpass.DataError, match="clamps 'v'"):
            ask(GOOD)


@pytest.mark.parametrize(
    ("v", "label", "routines"),
    [
        ("x > 127", "argmax(y)", 0),
        ("1 - sigmoid(gain * x)[::-1]", "softmax(gain * y)", 0),
        ("infer(m(label = 1)).v", "infer(m(v = x > 0)).label", 0),
        ("x / 255", "y", 1),
    ],
)
def test_a_step_checks_nothing_that_is_sure_or_that_the_data_settles(v, label, routines):
    text = generate(MODEL.format(v, label), "m", target="numpy", emit="simplify").text
    assert text.count("clamp 1") == text.count("check_clamps") == routines


def test_predictions_are_not_refused_but_generated_training_is(build_reference, tmp_path):
    source, bad = MODEL.format("x", "y") + "output h = infer(m(v = x)).h", with_row("x", [0, 255, 0])
    model = build_reference(source)
    model.fit(GOOD)
    assert np.isfinite(model.predict(bad)["h"]).all()
    (tmp_path / "m.py").write_text(generate(source, "m", target="numpy").text)
    module = runpy.run_path(str(tmp_path / "m.py"))
    with pytest.raises(module["DataError"], match="clamps 'v'"):
        module["fit"](module["init"](), bad)


@pytest.mark.parametrize("result", ["gibbs(m(v = x)).v > 0", "argmax(infer(m(h = x > 0)).v)"])
@pytest.mark.slow_on_opencl
def test_no_result_loses_a_bad_precision(build, result):
    assert_precision_is_reported(build, result)


@pytest.mark.parametrize(
    "result",
    [
        "infer(m(h = x > 0)).v[0]",
        "where(free_energy(m(h = x > 0)) > 0, 1, 2)",
        "batch_mean(gibbs(m(v = x), k = 3).h)",
        "infer(m()).v > 0",
        "infer(m(v = x)).h",
        "free_energy(m(v = x))",
        "cd(m(v = x), k = 3) > 0",
    ],
)
def test_no_query_loses_a_bad_precision(build_reference, result):
    assert_precision_is_reported(build_reference, result)


def assert_precision_is_reported(build, result):
    model = build(f"""
        input x: real[2]
        param p: real[2] = 1
        param w: real = 1
        energy m(v: real[2], h: binary[2]) {{ return sum(p * v^2) / 2 - h @ v }}
        output o = {result}
        train {{ minimize w * sum(o > 0) }}
    """)
    data = {"x": np.ones((4, 2))}
    assert np.isfinite(model.predict(data)["o"]).all()
    model.set_params({"p": [1, -1]})
    for ask in (model.predict, model.evaluate, model.gradients, model.fit):
        with pytest.raises(backpass.TrainingError, match="precision"):
            ask(data)


def test_sampling_reports_a_precision_that_is_bad_in_a_passing_state(build):
    """Every chain leaves the bad state, v = 1, in its first round."""
    model = build("""
        input x: binary
        output o = x
        energy m(h: real, v: binary) { return (1 - 2 * v) * h^2 + 100 * v }
    """)
    with pytest.raises(backpass.TrainingError, match="precision"):
        model.sample(50, steps=3)


def test_a_constant_precision_is_reported_too(build_reference):
    model = build_reference("""
        input x: binary
        energy m(u: real, g: binary) { return -(u^2) + g }
        metric positive = gibbs(m(g = x)).u > 0
    """)
    with pytest.raises(backpass.TrainingError, match="precision"):
        model.evaluate({"x": [0]})
