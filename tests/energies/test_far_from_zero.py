"""Real units far from 0, in float32. Moving a model and its data together must change nothing."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from backpass.building.build import generate

LOG_ROOT = np.log(2 * np.pi) / 2
COUPLED = """
input x: real[20]
input z: binary[3]
param a: real[20] = 0
param s: real[20] ~ normal(0, 0.3)
param W: real[3, 20] ~ normal(0, 0.2)
energy m(v: real[20], h: binary[3]) { return sum((v - a)^2 / exp(s)) / 2 - h @ W @ (v - a) }
output f = free_energy(m(h = z))
output mean = infer(m(h = z)).v - a
train { minimize cd(m(h = z)) + pcd(m(v = x)) }
"""


@pytest.mark.parametrize(
    "energy", ["sum((v - a)^2) / 2", "(v - a) @ (v - a) / 2", "sum(v^2) / 2 - a @ v"], ids=["square", "dot", "expanded"]
)
def test_the_likelihood_at_the_mean(build, energy):
    model = build(f"""
        input x: real[100]
        param a: real[100] = 1013
        energy m(v: real[100]) {{ return {energy} }}
        train {{ minimize cd(m(v = x)) }}
    """)
    for centre in (1013, -70_001):
        model.set_params({"a": np.full(100, centre)})
        [found] = model.likelihood({"x": np.full((2, 100), centre)})
        assert (found.value, found.kind) == (pytest.approx(-100 * LOG_ROOT, abs=1e-3), "exact")


@pytest.mark.slow_on_opencl
def test_free_energies_log_z_and_contrastive_divergence(build):
    model, z = build(COUPLED), np.indices((2, 2, 2)).reshape(3, -1).T
    fields, variances = z @ model.params["W"].astype(float), np.exp(model.params["s"].astype(float))
    free = -(fields**2 * variances / 2 + np.log(variances) / 2 + LOG_ROOT).sum(1)
    noise, found = np.round(np.random.default_rng(0).normal(size=(8, 20)) * 64) / 64, []
    for centre in (0, 1013):
        model.set_params({"a": np.full(20, centre)})
        data = {"x": centre + noise, "z": z}
        outputs = model.predict(data)
        assert_allclose(outputs["f"], free, atol=1e-4)
        assert_allclose(outputs["mean"], fields * variances, atol=3e-4)
        assert model.log_partition().value == pytest.approx(np.logaddexp.reduce(-free), abs=1e-5)
        found.append(model.evaluate(data, seed=1) | model.gradients(data, seed=1))
    estimate = model.log_partition(method="ais", steps=100)
    assert estimate.low < np.logaddexp.reduce(-free) < estimate.high < estimate.low + 0.2
    for name, near in found[0].items():
        assert_allclose(found[1][name], near, atol=2e-3, err_msg=name)


def test_mixtures_and_second_derivatives(build):
    model = build("""
        input x: real[4]
        param M: real[2, 4] = [[1013, 1013, 1013, 1013], [-2000, -2000, -2000, -2000]]
        energy classes(v: real[4], y: class(2)) { return onehot(y) @ sum((v - M)^2, axis = 1) / 2 }
        energy switch(v: real[4], h: binary) { return (h * sum((v - M[0])^2) + (1 - h) * sum((v - M[1])^2)) / 2 }
        energy noisy(v: real[4], u: real[4]) { return sum((v - u)^2 + (u - M[0])^2) / 2 }
        output by_class = free_energy(classes(v = x))
        output by_switch = free_energy(switch(v = x))
        output whole = free_energy(classes())
        output blurred = free_energy(noisy(v = x))
        output curvature = grad(sum(grad(blurred, x)), x)
    """)
    noise = np.array([0.5, -0.25, 1, 0.125])
    found = model.predict({"x": [1013 + noise, -2000 + noise]})
    assert_allclose([found["by_class"], found["by_switch"]], noise @ noise / 2, atol=1e-5)
    assert_allclose(found["whole"], -np.log(2) - 4 * LOG_ROOT, atol=1e-5)
    assert found["blurred"][0] == pytest.approx(noise @ noise / 4 - 2 * np.log(np.pi), abs=1e-5)
    assert_allclose(found["curvature"], 0.5, atol=1e-5)
    assert model.log_partition("classes").value == pytest.approx(np.log(2) + 4 * LOG_ROOT)


@pytest.mark.slow_on_opencl
def test_mean_field_chains_and_annealing_start_where_the_units_are(build):
    model = build("""
        input x: real
        param a: real = 0
        energy m(u: real[2], v: real[2], h: binary[2]) {
          return sum(4 * (u - v)^2 + (v - a)^2) / 2 - 0.5 * h @ (v - a)
        }
        output u = infer(m(), steps = 3).u - a
        output f = free_energy(m(), steps = 3)
    """)
    found = []
    for centre in (0, 1013):
        model.set_params({"a": centre})
        drawn = model.sample(500, steps=3, seed=0)
        found.append(model.predict({"x": [0]}) | {"drawn": drawn["m.v"].mean() - centre})
    for name, near in found[0].items():
        assert_allclose(found[1][name], near, atol=2e-3, err_msg=name)
    estimate = model.log_partition(method="ais", steps=200)
    truth = 2 * (np.logaddexp(0, 0.125) + 2 * LOG_ROOT - np.log(2))
    assert estimate.low < truth < estimate.high < estimate.low + 0.6


def test_units_that_are_squared_about_0_need_no_further_product():
    source = """
        input x: binary[8]
        param W: real[4, 8] = 0
        energy m(v: binary[8], h: real[4]) { return sum(h^2) / 2 - h @ W @ v }
        output f = free_energy(m(v = x))
    """
    assert generate(source, "m", target="numpy", emit="simplify").text.count("Contract") == 1
