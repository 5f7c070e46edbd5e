"""`grad` is the total derivative, unless `fixed` holds other values still."""

import numpy as np
import pytest

import backpass

LEAPFROG = """
input q0: real
def H(q, p) { return (q^2 + p^2) / 2 }
def dHdq(q, p) { return grad(H(q, p), qFIXED) }
q = q0
p = 0 * q0
for i in range(5) {
  p = p - 0.1 * dHdq(q, p)
  q = q + 0.2 * p
  p = p - 0.1 * dHdq(q, p)
}
output end = [q, p]
output slope = grad(q, q0)
"""


def test_leapfrog_with_partial_derivatives(build):
    model = build(LEAPFROG.replace("FIXED", ", fixed = [p]"))
    kick, drift = np.array([[1, 0], [-0.1, 1]]), np.array([[1, 0.2], [0, 1]])
    expected, found = np.linalg.matrix_power(kick @ drift @ kick, 5)[:, 0], model.predict({"q0": [2.0]})
    np.testing.assert_allclose(found["end"][0], 2 * expected, rtol=1e-5)
    np.testing.assert_allclose(found["slope"], expected[0], rtol=1e-5)
    assert model.warnings == []


def test_a_fixed_value_is_held_for_that_grad_alone(build):
    source = """
        input x: real
        param w: real = 3
        p = w * x^2
        twin = w * x^2
        v = [x, 2 * x]
        unused = 5 * x
        u = x * p + twin + sum(v)
        partial = grad(u, x, fixed = [p, v, unused])
        output all = [partial, grad(u, x, fixed = []), grad(partial, x),
                      grad(partial, x, fixed = p), grad(p, x, fixed = [p])]
        train { minimize partial }
    """
    model, data = build(source), {"x": [2.0]}
    np.testing.assert_allclose(model.predict(data)["all"][0], [24, 51, 18, 6, 0], rtol=1e-6)
    assert model.gradients(data)["w"] == pytest.approx(8)


def test_a_def_that_may_mean_either_is_shown_both_spellings(build_reference):
    unsaid, total = (build_reference(LEAPFROG.replace("FIXED", words)) for words in ("", ", fixed = []"))
    [warning] = unsaid.warnings
    assert "grad(H(q, p), q, fixed = [p])" in warning
    assert "grad(H(q, p), q, fixed = [])" in warning
    assert total.warnings == []
    np.testing.assert_array_equal(unsaid.predict({"q0": [1]})["end"], total.predict({"q0": [1]})["end"])


def test_a_def_that_reaches_x_one_way_is_not_warned_of(build_reference):
    source = """
        input x: real
        def d(u, x) { return grad(u, x) }
        def second(u, x) { return grad(grad(u^2, x), x) }
        def force(q, p) { return grad(q * p, q) }
        output y = d(d(x^3, x), x) + second(x^2, x) + force(2 * x, x)
    """
    model = build_reference(source)
    assert model.warnings == []
    assert model.predict({"x": [2]})["y"] == [12 + 48 + 2]


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("fixed = [x]", "cannot be fixed too"),
        ("fixed = [2 * x]", "names of values"),
        ("fixed = both", "names of values"),
        ("[p]", "by name"),
        ("fixd = [p]", "did you mean 'fixed'"),
        ("fixed = [relu]", "a function"),
    ],
)
def test_what_cannot_be_fixed(build_reference, rest, message):
    with pytest.raises(backpass.CompileError, match=message):
        build_reference(f"input x: real\np = 2 * x\nboth = [p, p]\noutput y = grad(x * p, x, {rest})")
