"""Energies that read per-example values, the names of samples, and refusals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny_energies import RBM, two_groups

import backpass

INPAINTING = two_groups(
    "-(h @ W @ where(mask, x, v)) - a @ where(mask, x, v) - b @ h", preamble="input mask: binary[3]"
)
CONDITIONAL = two_groups("-(h @ W @ v) - a @ v - (b + u) @ h", preamble="input u: real[2]")


def test_a_conditional_energy_reads_each_rows_own_values(build):
    x, u = RBM.rows(6), np.random.default_rng(0).normal(size=(6, 2))
    found = CONDITIONAL.model(build, "output f = free_energy(m(v = x))").predict({"x": x, "u": u})
    expected = [RBM.free_energy(RBM.params | {"b": RBM.params["b"] + c}, v=v) for v, c in zip(x, u, strict=True)]
    assert_allclose(found["f"], expected)


def test_inpainting_draws_the_missing_units_given_the_known_ones(build):
    model = INPAINTING.model(build, "output filled = where(mask, x, gibbs(m(v = x), k = 20).v)")
    masks = np.tile([[1, 0, 0], [0, 1, 1]], (20_000, 1))
    filled = model.predict({"x": np.ones_like(masks), "mask": masks})["filled"]
    states = RBM.groups["v"].states()
    for row in range(2):
        p = RBM.joint().sum(1) * (states >= masks[row]).all(1)
        assert_allclose(filled[row::2].mean(0), p @ states / p.sum(), atol=0.015)


def test_what_needs_the_energy_alone_refuses_per_example_values(build_reference):
    model = CONDITIONAL.model(build_reference, "train { minimize cd(m(v = x)) }")
    for ask in (model.sample, model.log_partition, lambda: model.log_partition(method="ais")):
        with pytest.raises(backpass.CompileError, match="per-example"):
            ask()
    with pytest.raises(backpass.CompileError, match="pcd"):
        CONDITIONAL.model(build_reference, "train { minimize pcd(m(v = x)) }")


def test_samples_are_named_by_energy_where_there_are_several(build_reference):
    rest = "energy top(v: binary[2], y: class(4)) { return -sum(v) * onehot(y)[0] }\nz ~ normal(0, 1)\noutput z"
    model = RBM.model(build_reference, rest)
    drawn = model.sample(7, steps=2)
    shapes = {"z": (7,), "m.v": (7, 3), "m.h": (7, 2), "top.v": (7, 2), "top.y": (7,)}
    assert {name: values.shape for name, values in drawn.items()} == shapes
    assert (drawn["m.v"] == model.sample(7, steps=2, seed=0)["m.v"]).all()
    assert (drawn["m.v"] != model.sample(7, steps=2, seed=1)["m.v"]).any()
    for arguments, words in (((), "m, top"), (("tops",), "top"), (("m", "guess"), "'exact' or 'ais'")):
        with pytest.raises(backpass.CompileError, match=words):
            model.log_partition(*arguments)


@pytest.mark.parametrize("precision", [0, -1])
@pytest.mark.slow_on_opencl
def test_a_precision_that_is_not_positive_is_a_training_error(build, precision):
    model = build("""
        input x: real[2]
        param p: real[2] = 1
        energy m(v: real[2], h: binary[2]) { return sum(p * v^2) / 2 - h @ v }
        output back = infer(m(h = x)).v
        train { minimize cd(m(v = x)) }
    """)
    model.set_params({"p": [1, precision]})
    data = {"x": np.ones((4, 2))}
    for ask in (
        model.predict,
        model.gradients,
        lambda _: model.sample(2, 2),
        lambda _: model.log_partition(),
        model.fit,
    ):
        with pytest.raises(backpass.TrainingError, match="precision"):
            ask(data)
