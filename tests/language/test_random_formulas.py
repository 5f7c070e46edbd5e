"""The stabilising rules may combine in any way, and must leave a formula's meaning as it was."""

import random

import numpy as np
import pytest
from exact import value_and_slopes
from numpy.testing import assert_allclose

VALUES = {"a": [0.75, -1.25, 0], "w": [0.5, 0, 1.5], "W": [[1, 0, 0.5], [-0.25, 0.5, 2], [0.25, 0.25, 0]]}
LEAVES = "exp(a); exp(-a); exp(a[1]); sigmoid(a); softmax(a); tanh(a); a; w; 1; 0.5; 2; softplus(a); softmax(W + a)[1]"
FORMS = """
{0} + {1}; {0} - {1}; {0} * {1}; {0} / {1}; 1 - {0}; 1 + {0}; {0} - 1; -{0}; {0}^2; {0}^0.5; {0}^-0.5; sqrt({0})
log({0}); log({0}); log1p({0}); sum({0} + 0 * w); sum({0} * a); mean({0} * w); (W @ ({0} * w)); (w @ ({0} * exp(a)))
exp({0} / 4)
({0} * exp(a))[::-1]; where(w > 0, {0}, {1}); sqrt({0}^2 + {1}^2); norm({0} * exp(a)); ({0} * softmax(a))[2]
""".strip().replace("\n", "; ")


def formula(chooser, depth):
    if not depth or chooser.random() < 0.15:
        return chooser.choice(LEAVES.split("; "))
    return f"({chooser.choice(FORMS.split('; ')).format(formula(chooser, depth - 1), formula(chooser, depth - 1))})"


@pytest.mark.parametrize("seed", range(3))
def test_a_formula_keeps_its_value_and_two_derivatives(build_reference, seed):
    chooser, cases = random.Random(seed), {}
    while len(cases) < 40:
        text = f"{chooser.choice(['log', 'log1p', 'sqrt', ''])}({formula(chooser, 3)}) + a"
        try:
            with np.errstate(all="ignore"):
                exact = value_and_slopes(text, VALUES)
        except (TypeError, ZeroDivisionError):  # it is complex, or has a pole
            continue
        if all(np.abs(part).max() < 1e6 for part in exact):
            cases[text] = exact
    lines = ["input a: real[3]", "input w: real[3]", "input W: real[3, 3]"]
    for n, text in enumerate(cases):
        lines += [f"output v{n} = {text}", f"output g{n} = grad(sum(v{n}), a)", f"output h{n} = grad(g{n}[0], a)"]
    found = build_reference("\n".join(lines), dtype="float64").predict({k: [v] for k, v in VALUES.items()})
    for n, (text, exact) in enumerate(cases.items()):
        for part, right in zip("vgh", exact, strict=True):
            assert_allclose(found[f"{part}{n}"][0], right, rtol=1e-7, atol=1e-7, err_msg=f"{part} of {text}")
