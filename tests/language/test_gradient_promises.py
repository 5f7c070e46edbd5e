"""Values and gradients that are known in closed form, at the points where naive formulas fail."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

LN2, LN3 = math.log(2), math.log(3)
EXTREMES = [-1000, 0, 1000]
SCORES = [0, 1000, -1000]
LOG_SIGMOID = (EXTREMES, [-1000, -LN2, 0], [1, 0.5, 0])
LOG_COMPLEMENT = (EXTREMES, [0, -LN2, -1000], [0, -0.5, -1])
SOFTPLUS = (EXTREMES, [0, LN2, 1000], [0, 0.5, 1])
LOG_LAST_CLASS = (SCORES, -2000, [0, -1, 1])

DEFINITIONS = """
input y: class(3)
def logistic(a) { return 1 / (1 + exp(-a)) }
def normalised(a) {
  e = exp(a)
  return e / sum(e)
}
def ln(p) { return log(p) }
"""

# expression: (w, its value, the gradient of its sum), with y = 2
GROUPS = {
    "sigmoid": {
        "log(sigmoid(w))": LOG_SIGMOID,
        "log(1 / (1 + exp(-w)))": LOG_SIGMOID,
        "log(1 / (exp(-w) + 1))": LOG_SIGMOID,
        "ln(logistic(w))": LOG_SIGMOID,
        "log(3 * sigmoid(w)) - log(3)": LOG_SIGMOID,
        "log(logistic(w) * 3) - log(3)": LOG_SIGMOID,
        "log(3 / (1 + exp(-w))) - log(3)": LOG_SIGMOID,
        "flatten(log(reshape(sigmoid(w), [3, 1])))": LOG_SIGMOID,
        "log(sigmoid(w)[0])": (EXTREMES, -1000, [1, 0, 0]),
        "log(1 - sigmoid(w))": LOG_COMPLEMENT,
        "log(1 - 1 / (1 + exp(-w)))": LOG_COMPLEMENT,
        "ln(1 - logistic(w))": LOG_COMPLEMENT,
        "log(3 * (1 - sigmoid(w))) - log(3)": LOG_COMPLEMENT,
        "flatten(log(1 - reshape(sigmoid(w), [1, 3])))": LOG_COMPLEMENT,
        "log(1 - sigmoid(w)[y])": (EXTREMES, -1000, [0, 0, -1]),
        "log((1 - sigmoid(w))[y])": (EXTREMES, -1000, [0, 0, -1]),
        "binary_cross_entropy(sigmoid(w), [1, 1, 0])": (EXTREMES, 2000 + LN2, [-1, -0.5, 1]),
        "logistic(w)": (EXTREMES, [0, 0.5, 1], [0, 0.25, 0]),
        "log(1 + exp(w))": SOFTPLUS,
        "ln(exp(w) + 1)": SOFTPLUS,
        "log1p(exp(w))": SOFTPLUS,
        "softplus(w)": SOFTPLUS,
        "log(3 * (1 + exp(w))) - log(3)": SOFTPLUS,
        "flatten(log(1 + reshape(exp(w), [3, 1])))": SOFTPLUS,
        "log(exp(w) / (1 + exp(w)))": LOG_SIGMOID,
        "log(1 / (1 + exp(w)))": LOG_COMPLEMENT,
        "log(1 - 1 / (1 + exp(-2 * w))) / 2": ([-1000, 1000], [0, -1000], [0, -1]),
        "log(1 + exp(-w))": (EXTREMES, [1000, LN2, 0], [-1, -0.5, 0]),
        "log(2 * (3 * sigmoid(w))[0]) - log(6)": (EXTREMES, -1000, [1, 0, 0]),
        "log(1 / (1 + exp(-w)[0]))": (EXTREMES, -1000, [1, 0, 0]),
        "log(1 + exp(w)[y])": (EXTREMES, 1000, [0, 0, 1]),
    },
    "softmax": {
        "log(softmax(w)[y])": LOG_LAST_CLASS,
        "log(softmax(w))[y]": LOG_LAST_CLASS,
        "log(softmax(w)[2])": LOG_LAST_CLASS,
        "log((exp(w) / sum(exp(w)))[y])": LOG_LAST_CLASS,
        "log(exp(w)[y] / sum(exp(w)))": LOG_LAST_CLASS,
        "log(exp(w[y]) / sum(exp(w)))": LOG_LAST_CLASS,
        "ln(normalised(w)[y])": LOG_LAST_CLASS,
        "log(3 * softmax(w)[y]) - log(3)": LOG_LAST_CLASS,
        "log((3 * exp(w) / sum(exp(w)))[y]) - log(3)": LOG_LAST_CLASS,
        "log(softmax(w)[y] / 3) + log(3)": LOG_LAST_CLASS,
        "log(reshape(softmax(w), [3, 1])[y, 0])": LOG_LAST_CLASS,
        "log(softmax(w)[::-1][0])": LOG_LAST_CLASS,
        "log(flatten(reshape(exp(w), [3, 1]) / sum(exp(w)))[y])": LOG_LAST_CLASS,
        "log(exp(w[2]) / sum(exp(w)))": LOG_LAST_CLASS,
        "log(exp(w) / sum(exp(w), axis = 1, keepdims = true))[0, y]": ([SCORES], -2000, [[0, -1, 1]]),
        "log(transpose(softmax(w))[y, 0])": ([SCORES], -2000, [[0, -1, 1]]),
        "sum(onehot(y) * log(softmax(w)))": LOG_LAST_CLASS,
        "normalised(w)": (SCORES, [0, 1, 0], [0, 0, 0]),
        "-cross_entropy(normalised(w), y)": LOG_LAST_CLASS,
        "-cross_entropy(softmax(w), y)": LOG_LAST_CLASS,
        "log(reshape(softmax(w), [2, 1]))": ([0, 1000], [[-1000], [0]], [1, -1]),
        "log(reshape(softmax([0, 1000]), [2, 1])) + w": ([0], [[-1000], [0]], [2]),
        "log(sum(exp(w)))": (SCORES, 1000, [0, 1, 0]),
        "ln(sum(exp(w)))": ([-1000, -1000], LN2 - 1000, [0.5, 0.5]),
        "log(3 * sum(exp(w)))": (SCORES, 1000 + LN3, [0, 1, 0]),
        "log(sum(3 * exp(w)))": (SCORES, 1000 + LN3, [0, 1, 0]),
        "log(sum(reshape(exp(w), [3, 1])))": (SCORES, 1000, [0, 1, 0]),
        "log(sum(exp(w)[1:3]))": (SCORES, 1000, [0, 1, 0]),
        "log(sum(exp(w), axis = 1))": ([[1000, 0], [-1000, -1000]], [1000, LN2 - 1000], [[1, 0], [0.5, 0.5]]),
        "logsumexp(w)": ([[1000, 0], [-1000, 1000]], 1000 + LN2, [[0.5, 0], [0, 0.5]]),
    },
    "corners": {
        "where(w > 0, sqrt(w), w)": ([-1, -4], [-1, -4], [1, 1]),
        "where(w > 0, log(w), 0)": ([0, -1, 2], [0, 0, LN2], [0, 0, 0.5]),
        "where(w == 0, 0, 1 / w)": ([0, 2], [0, 0.5], [0, -0.25]),
        "where(w < 1, exp(2 * w), w)": ([1000, 0], [1000, 1], [1, 2]),
        "where(w > 0, w * log(w), 0)": ([0, 1], [0, 0], [0, 1]),
        "where(w > 0, w^0.5, w)": ([-1, 4], [-1, 2], [1, 0.25]),
        "sqrt(w)[1]": ([0, 4], 2, [0, 0.25]),
        "sqrt(relu(w))": ([-1, 4], [0, 2], [0, 0.25]),
        "norm(w)^2": ([0, 0], 0, [0, 0]),
        "norm(w)": ([0, 0], 0, [0, 0]),
        "relu(w)": ([-1, 0, 1], [0, 0, 1], [0, 0, 1]),
        "abs(w)": ([-1, 0, 1], [1, 0, 1], [-1, 0, 1]),
        "w[0]^w[1]": ([0, 2], 0, [0, 0]),
        "w[0]**w[1]": ([0, 1], 0, [1, 0]),
        "w^3": ([-2, 0], [-8, 0], [12, 0]),
        "max(w)": ([3, 3, 1], 3, [0.5, 0.5, 0]),
        "min(w)": ([1, 1, 1, 1], 1, [0.25] * 4),
        "max(w, axis = 0)": ([[3, 1], [3, 2]], [3, 2], [[0.5, 0], [0.5, 1]]),
        "maximum(w[0], w[1])": ([3, 3], 3, [0.5, 0.5]),
        "maximum(w, w)": ([3], [3], [1]),
        "tanh(w)": ([44, 100, -1000], [1, 1, -1], [0, 0, 0]),
        "elu(w)": (EXTREMES, [-1, 0, 1000], [0, 1, 1]),
        "w * stop_gradient(w)": ([3], [9], [3]),
        "w[[0, 0, 1]]": ([3, 4, 5], [3, 3, 4], [2, 1, 0]),
        "transpose(w) @ (w @ [1, 0])": ([[1, 2], [3, 4]], [10, 14], [[4, 1], [10, 3]]),
        "grad(sum(w^3), w)": ([1, 2], [3, 12], [6, 12]),
        "grad(grad(w^4, w), w)": (2, 48, 48),
        "grad(sum(log(sigmoid(w))), w)": (EXTREMES, [1, 0.5, 0], [0, -0.25, 0]),
    },
}


@pytest.fixture(scope="module")
def results(build):
    """Each expression's value and gradient. A group shares one program, with a parameter for each expression."""
    found = {}
    for cases in GROUPS.values():
        lines = [DEFINITIONS]
        for i, (expression, (w, _, _)) in enumerate(cases.items()):
            lines.append(f"param w{i}: real{list(np.shape(w)) or ''} = {w}")
            lines += [f"w = w{i}", f"output o{i} = {expression}"]
        lines.append("train { minimize " + " + ".join(f"sum(o{i})" for i in range(len(cases))) + " }")
        model = build("\n".join(lines))
        values, gradients = model.predict({"y": [2]}), model.gradients({"y": [2]})
        found |= {expression: (values[f"o{i}"][0], gradients[f"w{i}"]) for i, expression in enumerate(cases)}
    return found


@pytest.mark.parametrize(("group", "expression"), [(group, case) for group in GROUPS for case in GROUPS[group]])
@pytest.mark.slow_on_opencl
def test_value_and_gradient_match_the_closed_form(results, group, expression):
    _, value, gradient = GROUPS[group][expression]
    assert_allclose(results[expression][0], value, rtol=1e-6, atol=1e-6, err_msg="value")
    assert_allclose(results[expression][1], gradient, rtol=1e-6, atol=1e-6, err_msg="gradient")


def test_grad_by_an_intermediate_value_is_not_bypassed_by_rewrites(build):
    model = build("""
        input a: real[3]
        p = sigmoid(a)
        output by_p = grad(sum(log(p)), p)
        q = softmax(a)
        output by_q = grad(log(q[0]), q)
        e = exp(a)
        output by_e = grad(log(sum(e)), e)
        same = a * 1
        output by_same = grad(sum(same * a), same)
        first = 2 * a
        second = 2 * a
        output by_first = grad(sum(first * second), first)
        output by_a = grad(sum(log(p)), a)
    """)
    a = np.array([[0.5, -1, 2], [1, 0, -2]])
    total = np.exp(a).sum(1, keepdims=True)
    expected = {
        "by_p": 1 + np.exp(-a),
        "by_q": [1, 0, 0] * total / np.exp(a),
        "by_e": np.ones(3) / total,
        "by_same": a,
        "by_first": 2 * a,
        "by_a": 1 / (1 + np.exp(a)),
    }
    outputs = model.predict({"a": a})
    for name, value in expected.items():
        assert_allclose(outputs[name], value, rtol=1e-5, err_msg=name)
