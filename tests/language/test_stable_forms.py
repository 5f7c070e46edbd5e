"""Formulas as textbooks write them, where plain arithmetic overflows or cancels, against the same with many digits."""

from functools import cache

import numpy as np
import onnxruntime
import pytest
from exact import value_and_slopes
from numpy.testing import assert_allclose

# Each is tried with a = these rows.
SATURATED = [[20, 0, -1], [-20, 0.5, 1], [200, 0, -1], [-200, -201, -199], [0.5, -0.25, 1], [800, -800, 0]]
LOW = [[-200, -201, -202], [200, 201, 190], [0, -200, -201], [-800, 800, 799], [0.5, -0.25, 1]]
CERTAIN = [[40, -40, -40], [200, -200, -200], [0.5, -0.25, 1]]
NEGATIVE = [[-1e-8, -1e-3, -0.5], [-1, -20, -200]]
SMALL = [[1e-8, -1e-8, 1e-20], [1e-3, -0.4, 0.6]]
# w and W are inputs, so the compiler knows nothing of their signs.
WEIGHTS = {"w": [0, 0.375, 0.625], "W": [[1, 0, 0], [0, 0.5, 2], [0.25, 0.25, 0]], "v": [2, -0.125, 0.5]}

CASES = {
    "saturation": {
        "-(1 - sigmoid(a))^0.5 * log(sigmoid(a))": SATURATED,
        "-sigmoid(a)^0.25 * log(1 - sigmoid(a))": SATURATED,
        "-(1 - sigmoid(a))^w[1] * log(sigmoid(a))": SATURATED,
        "-(1 - softmax(a)[0])^0.5 * log(softmax(a)[0])": SATURATED,
        "sqrt(softmax(a))": SATURATED,
        "sqrt(sigmoid(a) * (1 - sigmoid(a)))": SATURATED,
        "sqrt(1 - tanh(a)^2)": SATURATED,
        "sqrt(1 + tanh(a))": SATURATED,
        "-sum(xlogy(softmax(a + log(w)), softmax(a + log(w))))": SATURATED,
        "-sum(xlogy(sigmoid(a), sigmoid(a)) + xlogy(1 - sigmoid(a), 1 - sigmoid(a)))": SATURATED,
        "sqrt(softmax(a + log(w)))": SATURATED,
        "sqrt(w * sigmoid(a))": SATURATED,
        "sqrt(softplus(a))": SATURATED,
        "-(1 - sum(softmax(a) * W[0]))^0.5 * sum(W[0] * log(softmax(a)))": SATURATED,
        "(1 - (W[0] * sigmoid(a) + (1 - W[0]) * (1 - sigmoid(a))))^0.5 * softplus(a - 2 * W[0] * a)": CERTAIN,
        "sqrt(1 - sum(softmax(a)^2))": CERTAIN,
        "sqrt(elu(a) + 1)": SATURATED[1:4],
    },
    "complements": {
        "-log(1 - softmax(a)[0])": SATURATED,
        "log(1 - softmax(a))": SATURATED,
        "log1p(-softmax(a))[1]": SATURATED,
        "log(1 - exp(a) / sum(exp(a)))": SATURATED,
        "log(1 - exp(a - logsumexp(a)))": SATURATED,
        "log(sum(exp(a)) - exp(a[0]))": SATURATED,
        "log(sum(exp(a / 2)) - exp(a / 2))": SATURATED,
        "log(1 - softmax(W + a, axis = 1))": SATURATED,
        "binary_cross_entropy(softmax(a), w)": SATURATED,
        "log(1 - max(softmax(a)))": SATURATED,
        "log(1 - sum(softmax(a)[0:2]))": SATURATED,
        "log(1 - softmax(w) @ sigmoid(a))": SATURATED,
        "log(1 - sum(sigmoid(a) * softmax(w)))": SATURATED,
        "log(1 - mean(sigmoid(a)))": SATURATED,
        "log(1 - sigmoid(a) * sigmoid(2 * a))": SATURATED,
        "log(1 - sigmoid(a)^2)": SATURATED,
        "log(1 - softmax(a)[0]^3)": SATURATED,
        "log(1 - exp(a[0]) / (exp(a[0]) + exp(a[1])))": SATURATED,
        "log(sigmoid(a) - sigmoid(a - 1))": SATURATED,
        "log(1 - (sigmoid(a) * (1 - 2^-22) + 2^-23))": SATURATED,
        "log(1 - tanh(a)^2)": SATURATED + SMALL,
        "log(1 - tanh(a))": SATURATED + SMALL,
        "log1p(tanh(a))": SATURATED + SMALL,
        "log(1 - (tanh(a) + 1) / 2)": SATURATED,
        "log(0.5 + 0.5 * tanh(a))": SATURATED,
        "sigmoid(a) / (1 - sigmoid(a))": SATURATED[:2],
        "-log(softmax(a)[0])": [[18, 0, -1], [60, 0, 0], [3, 3, 3], [0, 0, -30]],
        "-log(exp(a[0]) / sum(exp(a)))": [[18, 0, -1]],
        "logsumexp(a) - a[0]": [[18, 0, -1]],
        "log(sum(exp(a)))": [[0, -18, -19], [0, 0, -30]],
    },
    "mixtures": {
        "log(w @ exp(a))": LOW,
        "log(exp(a) @ w)": LOW,
        "log(sum([0.4, 0.6, 0] * exp(a)))": LOW,
        "log([0.4, 0.6, 0] @ exp(a))": LOW,
        "log(mean(exp(a) * w))": LOW,
        "log(v @ exp(a))": LOW,
        "log(softmax(v) @ exp(a))": LOW,
        "log(sum(softmax(v) * exp(-a^2 / 2) / (1 + w)))": LOW,
        "log(W @ exp(a))": LOW,
        "log(exp(a) @ W)": LOW,
        "log(softmax(a) @ softmax(W))": LOW,
        "log(sum(W * exp(a), axis = 1))": LOW,
        "log(sum(where(w > 0, exp(a), 0)))": LOW,
        "log(w[1] * exp(a[0]) + (1 - w[1]) * exp(a[1]))": LOW,
        "log(exp(a[0]) + exp(a[1]) + exp(a[2]))": LOW,
        "log(w[1] + exp(a))": LOW,
        "log(1 + w * exp(a))": [*LOW, [0, -20, -30]],
        "log(1 + w @ exp(a))": LOW,
        "log(sum(2^a))": LOW,
        "log(w[1] * sigmoid(a))": LOW,
        "w * exp(a) / sum(w * exp(a))": LOW,
        "log((w * exp(a) / (w @ exp(a)))[2])": LOW,
        "exp(a[0]) / (exp(a[0]) + exp(a[1]))": LOW,
        "exp(a) / (2 + exp(a))": LOW,
        "(exp(a) - 1) / (exp(a) + 1)": LOW + SMALL,
    },
    "near one": {
        "exp(a) - 1": SMALL + NEGATIVE,
        "-1 + exp(a)": SMALL,
        "1 - exp(a)[0]": SMALL,
        "3 * exp(a) - 3": SMALL,
        "elu(a)": SMALL,
        "log(1 + a)": SMALL,
        "log(1 - a)": SMALL,
        "log((a + 1)[0])": SMALL,
        "log(1 - exp(a))": NEGATIVE,
        "log1p(-exp(a))": NEGATIVE,
        "log(-expm1(a))": NEGATIVE,
        "log((1 - exp(a))[0] / 2)": NEGATIVE,
        "log(exp(-a) - 1)": NEGATIVE,
        "log(exp(a) - exp(2 * a))": NEGATIVE,
        "log(2 + (exp(a) - 1))": [[-200, 0, 200]],
        "log(1 - exp(-exp(a)))": [[-200, -20, 3]],
        "log(elu(a) + 1)": [[-200, -20, 3]],
        "log(softplus(a))": SATURATED,
        "log(log(1 + exp(a)))": SATURATED,
    },
}


def source_of(group):
    lines = ["input a: real[3]", "input w: real[3]", "input v: real[3]", "input W: real[3, 3]"]
    for n, text in enumerate(CASES[group]):
        lines += [f"output value{n} = {text}", f"output first{n} = grad(sum(value{n}), a)"]
        lines += [f"output second{n} = grad(first{n}[0], a)"]
    return "\n".join(lines)


def data_of(group):
    rows = np.float32([row for rows in CASES[group].values() for row in rows])
    return {"a": rows} | {name: np.float32([value] * len(rows)) for name, value in WEIGHTS.items()}


@cache
def expected(group):
    rows = iter(data_of(group)["a"])
    return [[value_and_slopes(text, WEIGHTS | {"a": next(rows)}) for _ in own] for text, own in CASES[group].items()]


def check(group, found, tolerance):
    """A value has its own digits right. A derivative may also be a difference of terms near 1, as p - onehot(y) is."""
    row, wrong = 0, []
    for n, ((text, rows), results) in enumerate(zip(CASES[group].items(), expected(group), strict=True)):
        for a, exact in zip(rows, results, strict=True):
            for part, right, floor in zip(
                ("value", "first", "second"), exact, (1e-16, tolerance, tolerance), strict=True
            ):
                if not np.allclose(found[f"{part}{n}"][row], right, tolerance, floor):
                    wrong.append(f"{part} of {text} at {a}: {found[f'{part}{n}'][row]}, not {right}")
            row += 1
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("group", CASES)
def test_in_float32(build, group):
    check(group, build(source_of(group)).predict(data_of(group)), 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("group", CASES)
def test_in_float64(build, group):
    check(group, build(source_of(group), dtype="float64").predict(data_of(group)), 1e-11)


@pytest.mark.parametrize("group", CASES)
def test_exported_to_onnx(build_reference, group, tmp_path):
    build_reference(source_of(group)).export(tmp_path / "model.onnx")
    session, data = onnxruntime.InferenceSession(tmp_path / "model.onnx"), data_of(group)
    results = session.run(None, {port.name: data[port.name] for port in session.get_inputs()})
    check(group, {port.name: result for port, result in zip(session.get_outputs(), results, strict=True)}, 1e-4)


def test_a_large_matrix_of_weights(build):
    rng = np.random.default_rng(0)
    weights, a = rng.uniform(size=(70, 80)).round(), rng.normal(size=(4, 80)) + [[-300], [0], [60], [300]]
    start = f"input a: real[80]\nparam W: real[70, 80] = {weights.tolist()}"
    model = build(start + "\noutput v = log(W @ exp(a))\ntrain { minimize sum(v) }")
    totals = np.exp(a) @ weights.T
    assert_allclose(model.predict({"a": a})["v"], np.log(totals), rtol=1e-5)
    assert_allclose(model.gradients({"a": a})["W"], (1 / totals).T @ np.exp(a) / 4, rtol=1e-4)


def test_training_goes_through_saturation(build):
    model = build("""
        input x: real
        input y: class(3)
        param w: real[3] = [20, 200, -200]
        param mix: real[3] = [0, 0.5, 0.5]
        a = w * x
        focal = -(1 - sigmoid(a))^0.5 * log(sigmoid(a))
        p = softmax(a / 200 + log([1, 1, 0]))
        train {
          minimize sum(focal) - sum(xlogy(p, p)) - log(1 - softmax(a)[y]) - log(mix @ exp(a - 400))
          epochs = 3
        }
    """)
    data, p = {"x": [1], "y": [1]}, 1 / (1 + np.exp(0.9))
    entropy = p * (1 - p) * 0.9 / 200
    assert_allclose(model.gradients(data)["w"], [entropy - 1, -entropy, -1], rtol=1e-5, atol=1e-6)
    assert_allclose(model.gradients(data)["mix"], [0, -2, 0], atol=1e-6)
    model.fit(data)
