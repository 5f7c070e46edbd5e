"""Each built-in gives NumPy's value in every lane of a vector, whatever its neighbours hold."""

import math

import numpy as np
import pytest
from other_processors import builder_for

EDGES = [0, -0.0, 1, -1, 4, 0.5, -0.5, 2, -2, 3, -3, 1.5, 1e-30, -1e-30, 1e-8, 20, -20, 88, -88, 710, -750, 1e5, 3e38]
EDGES += [-3e38, np.inf, -np.inf, np.nan, 2.5, -1.5, 0.1, 0.49999997, 8388609, 5.9]
FUNCTIONS = {
    **{
        f"{name}(a)": getattr(np, name)
        for name in ["exp", "expm1", "log", "log1p", "sqrt", "abs", "sign", "floor", "sin", "cos", "tanh"]
    },
    "round(a)": np.round,
    "erf(a)": np.vectorize(math.erf),
    "sigmoid(a)": lambda a: 1 / (1 + np.exp(-a)),
    "softplus(a)": lambda a: np.logaddexp(a, 0),
    **{f"a^{n}": lambda a, n=n: np.power(a, np.full_like(a, n)) for n in (1.5, -1.5, 0.25, 3, -2, 20, 21)},
    "2^a": lambda a: 2**a,
    "0^a": lambda a: 0**a,
}
PAIRS = {"a^b": np.power, "a / b": np.divide, "maximum(a, b)": np.maximum, "minimum(a, b)": np.minimum}
PAIRS |= {"a < b": np.less, "a != b": np.not_equal, "where(a, b, 7)": lambda a, b: np.where(a != 0, b, 7)}
# Past 2^24 a quotient is rounded, so NumPy is asked in the model's own type.
WHOLE = {"a // b": np.floor_divide, "a % b": np.remainder}
ZERO_SIGNS = {"8 / (a // b) > 0": lambda a, b: 8 / (a // b) > 0, "8 / (a % b) > 0": lambda a, b: 8 / (a % b) > 0}
WHOLE |= ZERO_SIGNS
# Inputs are finite, so the other values are made by a division.
SOURCE = "input top: real[2, 64]\ninput bottom: real[2, 64]\na = top[0] / bottom[0]\nb = top[1] / bottom[1]\n"
SOURCE += "\n".join(f"output v{number} = {text}" for number, text in enumerate(FUNCTIONS | PAIRS | WHOLE))


def check(predict, dtype, excused=()):
    random = np.random.default_rng(0)
    # In half of the rows, the edges are few among ordinary values, which is when a driver takes its short cuts.
    values = random.choice(EDGES, (400, 2, 64))
    values = np.where(random.random(values.shape) < np.arange(400)[:, None, None] % 2 * 0.85, 4, values).astype(dtype)
    finite = np.isfinite(values)
    found = predict({"top": np.where(finite, values, np.nan_to_num(np.sign(values))), "bottom": finite})
    a, b = np.moveaxis(values.astype(float), 1, 0)
    with np.errstate(all="ignore"):
        expected = [f(a) for f in FUNCTIONS.values()] + [f(a, b) for f in PAIRS.values()]
        expected += [f(a.astype(dtype), b.astype(dtype)) for f in WHOLE.values()]
        rtol, atol = (3e-6, 1e-37) if dtype == "float32" else (1e-14, 1e-307)
        wrong = {}
        for text, right, got in zip(FUNCTIONS | PAIRS | WHOLE, expected, found.values(), strict=True):
            if text not in excused and (bad := ~np.isclose(got, right.astype(dtype), rtol, atol, equal_nan=True)).any():
                wrong[text] = {"a": a[bad][:3], "b": b[bad][:3], "got": got[bad][:3], "right": right[bad][:3]}
    assert not wrong, "\n".join(map(str, wrong.items()))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_on_each_back_end(build, dtype):
    check(build(SOURCE, dtype=dtype).predict, dtype)


def test_in_an_onnx_file(build_reference, in_onnx_runtime):
    """ONNX Runtime's Where drops the sign of a zero."""
    check(lambda data: in_onnx_runtime(build_reference(SOURCE), data), "float32", ZERO_SIGNS)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("vector_bytes", [16, 32, 64])
def test_at_each_width(monkeypatch, vector_bytes, dtype):
    check(builder_for(monkeypatch, vector_bytes, 2)(SOURCE, dtype=dtype).predict, dtype)
