"""Each operator and built-in, against NumPy applied to one example at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

RNG = np.random.default_rng(0)
ROWS = 7
DATA = {
    "x": RNG.normal(size=(ROWS, 4)),
    "M": RNG.normal(size=(ROWS, 3, 4)),
    "s": np.array([-5, -1.5, 0, 1, 2, 3, 1e6]),
    "y": RNG.integers(3, size=ROWS),
    "words": RNG.integers(3, size=(ROWS, 5)),
}
INPUTS = "input x: real[4]\ninput M: real[3, 4]\ninput s: real\ninput y: class(3)\ninput words: class(3)[5]\n"

# These mean in the language what they mean in Python, with NumPy's functions.
AS_IN_NUMPY = """
-x**2; 2**-x; 2**3**2 + x; 1 - x - x; 8 / x / 2; 1 + 2 * x**2; M + x; M * s; M / M[:, 0:1]; M @ x; x @ x
x[0:3] @ M; M @ transpose(M); 2 * M @ x + 1; x < 0; x >= x[0]; y != 1; x[-1]; x[1:3]; x[::-1]; x[::2]; x[-2:]
x[3:0:-2]; M[1, 2]; M[y]; M[y, 1]; M[:, y]; M[y, y]; M[words]; M[words, words]; M[1:, ::-1]; x[argmax(x)]
exp(x); log(abs(x)); log1p(abs(x)); sqrt(abs(x)); floor(x); sin(x); cos(x); tanh(x); maximum(M, x); minimum(x, 0)
clip(x, -0.5, 0.5); where(x > 0, M, s); sum(M); sum(M, axis = 0); mean(M, axis = -1); max(M, axis = 1, keepdims = True)
min(M); argmax(M); argmax(M, axis = 0); sum(x > 0); outer(x, M[0]); reshape(M, [2, 6]); reshape(M, [-1, 2]); size(M) + x
x[1:99]; x[-99:2]; x[99:-99:-1]; M[:7, 1::1000000000000]; s // 2; s % -2; -s % 3; 2 * s // 3 % 4; y % 2; y // 2; 7 // x
round(s); round(x, 1); round(1000 * x, -2); argmin(M); argmin(M, axis = 1, keepdims = True); where(x > 0, x, -inf)
cumsum(M); cumsum(M, axis = 0); cumsum(M, axis = -1); cumsum(x > 0); cumsum(words); identity(4) * s; identity(17)[y]
pad(M, [[1, 0], [2, 3]]); pad(M, 1); pad(M, [0, 2]); pad(x, [[0, 0]]); M[pad(words, 1)]; cumsum(where(x > 0, inf, x))
reshape(M, [3, 1, 2, 2]) @ reshape(M, [2, 2, 3]); reshape(M, [1, 3, 4]) @ reshape(M, [3, 4, 1])
x @ reshape(M, [3, 4, 1])
einsum("ij,j->i", M, x); einsum("ij,kj", M, M); einsum(" b A , A -> A b ", M, x); einsum("ba,C", M, x); einsum("ij", M)
einsum("ji", M); einsum("ij,k->k", M, x); einsum("ii", M[:, 1:]); einsum("ii,j->ij", M[:, 1:], x); einsum(",i", s, x)
einsum("iji,i->j", reshape(M, [2, 3, 2]), x[:2]); einsum("...j,j", M, x); einsum("i...,i...->...", M, M[:, :1])
einsum("ij,ij->ij", M, M[:1]); einsum("ij,jk->ik", M[:, :1], transpose(M)); einsum("i...j,...->j...", M, x)
einsum("ij,kj,kl,l,i->", M, M, M, x, x[1:]); einsum("i,j,k->kji", x, x[1:], x[2:])
einsum("i,i,i,i,i,i,ji->j", x, x, x, x, x, x, M)
"""
# The others, with their Python spellings.
CASES = {case.strip(): case.strip() for case in AS_IN_NUMPY.strip().replace("\n", ";").split(";")} | {
    "-x^2": "-(x**2)",
    "not s > 0 or y == 1 and s > 2": "not s > 0 or y == 1 and s > 2",
    "(x > 0) + (x > -1)": "1.0 * (x > 0) + (x > -1)",
    "y - 2": "y - 2",
    "y / 2": "y / 2",
    "x[floor(s)]": "x[int(clip(floor(s), 0, 3))]",
    "x[y + 2]": "x[minimum(y + 2, 3)]",
    "x * M[0:1, 0:1]": "x * M[0, 0]",
    "[[s, 2], [3, x[0]]]": "[[s, 2], [3, x[0]]]",
    "concat(M, M[0:1])": "concatenate([M, M[0:1]])",
    "concat(M, M, axis = 1)": "concatenate([M, M], 1)",
    "flatten(transpose(M))": "M.T.ravel()",
    "range(4) * x": "arange(4) * x",
    "onehot(words)": "eye(3)[words]",
    "shape(M)[1] * s": "4 * s",
    "sigmoid(x)": "1 / (1 + exp(-x))",
    "softplus(x)": "logaddexp(0, x)",
    "softmax(M)": "exp(M) / exp(M).sum(1, keepdims=True)",
    "softmax(M, axis = 0)": "exp(M) / exp(M).sum(0)",
    "logsumexp(M)": "log(exp(M).sum())",
    "argmax(0 * x)": "0",
    "training + x": "x",
    "sum(reshape(M, [3, 2, 2]), axis = [0, -1])": "M.reshape(3, 2, 2).sum((0, -1))",
    "mean(M, axis = [1], keepdims = true)": "M.mean(1, keepdims=True)",
    "max(M, axis = [])": "M",
    "log_softmax(M)": "M - log(exp(M).sum(1, keepdims=True))",
    "log_softmax(M, axis = [0, 1])": "M - log(exp(M).sum())",
    "broadcast(x, [2, 4])": "[x, x]",
    "broadcast(M[:, :1], shape(M))": "broadcast_to(M[:, :1], (3, 4))",
    "pad(M, [[1, 2]])": "pad(M, [[1, 2], [0, 0]])",
    "pad(M, [[1, 0], [0, 2]], value = -inf)": "pad(M, [[1, 0], [0, 2]], constant_values=-inf)",
    "pad(x, [[2, 1]], s)": "[s, s, *x, s]",
    "onehot(pad(words, [[1, 0]], value = 2))": "eye(3)[[2, *words]]",
    "scatter(x, words[1:], 3)": "bincount(words[1:], x, 3)",
    "scatter(1, words, 4)": "bincount(words, minlength=4)",
    "scatter(x, y, 3)": "outer(eye(3)[y], x)",
    "scatter(x, -1, 2, axis = 1)": "outer(x, [0, 1])",
    "scatter(M, [1, 1, 0, -1], 3, axis = -1)": "M @ eye(3)[[1, 1, 0, 2]]",
    "scatter(reshape(M, [2, 2, 3]), reshape(words[:4], [2, 2]), 3)": "eye(3)[words[:4]].T @ M.reshape(4, 3)",
}
LINES = [f"output o{i} = {case.replace('True', 'true')}" for i, case in enumerate(CASES)]


@pytest.fixture(scope="module")
def outputs(build):
    """In two models, since a kernel takes only so many arguments."""
    first, second = (build(INPUTS + "\n".join(lines)).predict(DATA) for lines in (LINES[:80], LINES[80:]))
    return dict(zip(CASES, (first | second).values(), strict=True))


def check(case, found):
    examples = [{name: rows[i] for name, rows in DATA.items()} for i in range(ROWS)]
    expected = np.array([eval(CASES[case], dict(vars(np)), example) for example in examples], float)
    assert found.shape == expected.shape, case
    assert_allclose(found, expected, rtol=1e-5, atol=1e-5 if "einsum" in case else 1e-6, err_msg=case)


@pytest.mark.parametrize("case", CASES)
def test_expression_means_what_numpy_means(outputs, case):
    check(case, outputs[case])


def test_each_means_the_same_in_an_onnx_file(build_reference, in_onnx_runtime):
    model = build_reference(INPUTS + "\n".join(LINES))
    for case, found in zip(CASES, in_onnx_runtime(model, DATA).values(), strict=True):
        check(case, found)
