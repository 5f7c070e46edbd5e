"""Free groups that interact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny_energies import DEEP, MIXED, slopes


def sigmoid(a):
    return 1 / (1 + np.exp(-a))


def deep(params, v, steps):
    weights, links, a, b, c = (params[name] for name in "WUabc")
    g = np.full((len(v), 2), 0.5)
    for _ in range(steps):
        h = sigmoid(v @ weights.T + 3 * g @ links + b)
        g = sigmoid(3 * h @ links.T + c)
    energy = -(h * (v @ weights.T + 3 * g @ links + b)).sum(1) - v @ a - g @ c
    return {"h": h, "g": g, "f": energy + sum((p * np.log(p) + (1 - p) * np.log(1 - p)).sum(1) for p in (h, g))}


def mixed(params, v, steps):
    weights, links, a, b = (params[name] for name in "WUab")
    g, precision = np.full((len(v), 4), 0.5), 1 + v[:, :1]
    for _ in range(steps):
        h = (v @ weights.T + g @ links + b) / precision
        odds = np.exp(h @ links.T).reshape(-1, 2, 2)
        g = (odds / odds.sum(2, keepdims=True)).reshape(-1, 4)
    energy = ((h**2 * precision + 1) / 2 - h * (v @ weights.T + g @ links + b)).sum(1) - v @ a
    entropy = np.log(2 * np.pi * np.e / precision[:, 0]) / 2 - (g * np.log(g)).sum(1)
    return {"h": h, "g": g.reshape(-1, 2, 2), "f": energy - entropy}


@pytest.mark.parametrize(("tiny", "reference", "steps"), [(DEEP, deep, 1), (DEEP, deep, 10), (MIXED, mixed, 3)])
@pytest.mark.slow_on_opencl
def test_means_bound_and_gradients(build, tiny, reference, steps):
    query = "(m(v = x))" if steps == 10 else f"(m(v = x), steps = {steps})"
    rest = f"output h = infer{query}.h\noutput g = infer{query}.g\noutput f = free_energy{query}"
    model, x = tiny.model(build, rest + "\ntrain { minimize f + sum(g^2) }"), tiny.groups["v"].states()
    found = model.predict({"x": x})
    for name, expected in reference(tiny.params, x, steps).items():
        assert_allclose(found[name], expected)
    assert (found["f"] > [tiny.free_energy(v=v) for v in x]).all()

    def loss(params):
        values = reference(params, x, steps)
        return (values["f"].sum() + (values["g"] ** 2).sum()) / len(x)

    gradients = model.gradients({"x": x})
    for name, slope in slopes(loss, tiny.params).items():
        assert_allclose(gradients[name], slope, atol=1e-7)


def test_cd_holds_the_means_constant_and_scores_the_whole_state(build):
    x = np.tile([1, 0, 1], (40_000, 1))
    found = DEEP.model(build, "train { minimize cd(m(v = x), k = 30, steps = 2) }").gradients({"x": x})
    means, (states, _) = deep(DEEP.params, x[:1], 2), DEEP.table()
    model_term = (states["g"].T * DEEP.joint().ravel()) @ states["h"]
    assert_allclose(found["U"], 3 * (model_term - means["g"].T @ means["h"]), atol=0.03)
