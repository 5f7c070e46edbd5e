"""Spellings and ranges where a formula, or a driver's own function, goes wrong unless the compiler sees to it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backpass

A = np.array([[-1000.0, 0, 1000]])
SPELLINGS = {
    "exp(a) / sum(exp(a), axis = -1, keepdims = true)": [0, 0, 1],
    "exp(a) * (1 / sum(exp(a)))": [0, 0, 1],
    "3 * exp(a) / sum(exp(a))": [0, 0, 3],
    "2 * exp(a) / (1 + exp(a))": [0, 1, 2],
    "log(0.5 - 0.5 * sigmoid(a))": np.log(0.5) + np.array([0, np.log(0.5), -1000]),
    "log(-sigmoid(a) + 1)": [0, np.log(0.5), -1000],
    "log(1 - concat(sigmoid(a), sigmoid(-a)))": [0, np.log(0.5), -1000, -1000, np.log(0.5), 0],
    "log(softmax(a) @ onehot(y))": -1000,
    "log(sum(onehot(y) * softmax(a)))": -1000,
    "log(sigmoid(a)^y * (1 - sigmoid(a))^(1 - y))": [-1000, np.log(0.5), 0],
}


def test_other_spellings_of_the_stable_forms(build):
    lines = [f"output v{n} = {text}\noutput g{n} = grad(sum(v{n}), a)" for n, text in enumerate(SPELLINGS)]
    found = build("input a: real[3]\ninput y: class(3)\n" + "\n".join(lines)).predict({"a": A, "y": [1]})
    for number, (text, expected) in enumerate(SPELLINGS.items()):
        assert_allclose(found[f"v{number}"][0], expected, atol=1e-6, rtol=1e-6, err_msg=text)
        assert np.isfinite(found[f"g{number}"]).all(), text


def test_one_grad_leaves_another_stable(build_reference):
    source = "input x: real[2]\np = softmax(x)\nl = -log(p[0])\noutput by_p = grad(l, p)\noutput by_x = grad(l, x)"
    assert_allclose(build_reference(source).predict({"x": [[0, 1000]]})["by_x"], [[-1, 1]])


def test_functions_over_the_whole_range_with_huge_neighbours(build):
    x = np.float32([sign * 1.37 * 10.0**power for power in range(-30, 31) for sign in (1, -1)] + [0])
    x = np.random.default_rng(0).permutation(x)
    functions = {name: getattr(np, name) for name in ["sin", "cos", "tanh", "exp", "expm1", "log", "log1p"]}
    outputs = "\n".join(f"output {name}_x = {name}(x)" for name in functions)
    found = build(f"input x: real\n{outputs}").predict({"x": x})
    for name, function in functions.items():
        with np.errstate(all="ignore"):
            expected = function(x.astype(float)).astype(np.float32)
        assert_allclose(found[f"{name}_x"], expected, rtol=1e-6, atol=1e-37, err_msg=name)


def test_gelu_has_its_limits_as_gradients(build):
    found = build("input x: real\noutput slope = grad(gelu(x), x)").predict({"x": [44, -100, -1000]})
    assert found["slope"].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    "definitions",
    [
        "state c: real = 0\ndef own(w, g) {\n c := c + g\n return w - g\n}",
        "shared def total(g) {\n state c: real = 0\n c := c + g\n return c\n}\ndef own(w, g) { return w - total(g) }",
    ],
)
def test_an_optimizer_may_change_only_its_own_states(build_reference, definitions):
    with pytest.raises(backpass.CompileError, match="only its own states"):
        build_reference(definitions + "\nparam w: real = 1\ntrain {\n minimize w^2\n optimizer = own()\n}")


def test_a_metric_that_training_cannot_take_over_all_rows_says_so(build_reference):
    source = "input x: real\nparam w: real = 0\nmetric m = (x - batch_mean(x))^2\ntrain { minimize w * x }"
    model = build_reference(source)
    assert "the minibatch's" in model.warnings[0]
    assert model.evaluate({"x": np.arange(1, 8)})["m"] == pytest.approx(4)
