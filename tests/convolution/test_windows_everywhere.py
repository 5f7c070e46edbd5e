"""Windows in second derivatives, energies, sweeps and optional inputs."""

import itertools

import numpy as np
import pytest
import torch
from conftest import BACK_ENDS
from numpy.testing import assert_allclose, assert_array_equal
from torch.nn import functional as F

import backpass

RNG = np.random.default_rng(0)
on_numpy_and_slowly_elsewhere = pytest.mark.parametrize(
    "on", [pytest.param(name, marks=[pytest.mark.slow] * (name != "numpy")) for name in BACK_ENDS]
)


@on_numpy_and_slowly_elsewhere
def test_a_gradient_penalty_has_pytorchs_gradient(on):
    source = """
        input x: real[7, 6, 2]
        h = max_pool2d(tanh(conv2d(x, 4, stride = [2, 1], padding = 1, groups = 2)))
        g = avg_pool2d(sin(conv_transpose2d(h, 3, stride = 2)), 3, 2, 1)
        train { minimize sum(grad(sum(g^2), x)^2) }"""
    model, data = backpass.compile(source, **BACK_ENDS[on]), RNG.normal(size=(3, 7, 6, 2))
    w = {name: torch.tensor(value, dtype=torch.float64, requires_grad=True) for name, value in model.params.items()}
    x = torch.tensor(data).movedim(-1, 1).requires_grad_()
    h = F.max_pool2d(F.conv2d(x, w["h.W"].movedim(-1, 1), w["h.b"], (2, 1), 1, groups=2).tanh(), 2)
    g = F.conv_transpose2d(h, w["g.W"].movedim(-1, 1), w["g.b"], 2).sin()
    [slope] = torch.autograd.grad(
        F.avg_pool2d(g, 3, 2, 1, count_include_pad=False).square().sum(), x, create_graph=True
    )
    (slope.square().sum() / 3).backward()
    found = model.gradients({"x": data})
    for name, weight in w.items():
        assert_allclose(found[name], weight.grad, rtol=1e-3, atol=1e-6, err_msg=name)


@on_numpy_and_slowly_elsewhere
def test_a_convolutional_rbm_learns_stripes(on):
    source = """
        input x: binary[3, 3]
        energy m(v: binary[3, 3], h: binary[2, 2, 4]) {
          param a: real[3, 3] = 0
          return -sum(h * conv2d(v, 4, 2)) - sum(a * v)
        }
        train {
          minimize cd(m(v = x), k = 3)
          optimizer = adam(lr = 0.03)
          batch = 64
        }"""
    rows = np.array(list(itertools.product((0, 1), repeat=3)))
    model, data = backpass.compile(source, **BACK_ENDS[on]), {"x": np.tile(rows[:, :, None], (64, 1, 3))}
    model.fit(data, epochs=30)
    # Noise has the log-probability -9 log 2, and the best model -3 log 2.
    assert model.likelihood(data)[0].value > -4.5 * np.log(2)
    exact = model.log_partition().value
    assert model.log_partition(method="ais", steps=300).value == pytest.approx(exact, abs=0.2)


def test_windows_that_couple_a_groups_units_are_refused(build_reference):
    for term in ("sum(v[1:] * windows(v, 2)[:, 0])", "sum(overlap_add(windows(v, 2), 4)^2)", "sum(max_pool1d(v))"):
        with pytest.raises(backpass.CompileError, match="multiplies two units of 'v'|takes its max"):
            build_reference(
                f"param w: real = 1\nenergy m(v: binary[4]) {{ return w * {term} }}\noutput y = infer(m()).v"
            )


@on_numpy_and_slowly_elsewhere
def test_each_run_of_a_sweep_is_that_run_alone(on):
    source = """
        const lr = 0.1
        input x: real[6, 5]
        h = max_pool2d(tanh(batch_norm(conv2d(x, 3, padding = 1), axis = -1)))
        train {
          minimize mean((conv_transpose2d(h, 1, [2, 3], stride = 2)[:, :, 0] - x)^2)
          optimizer = sgd(lr = lr)
          batch = 4
          epochs = 2
        }"""
    data = {"x": RNG.normal(size=(10, 6, 5))}
    for row in backpass.sweep(source, data, {"lr": [0.02, 0.1]}, [1, 2], **BACK_ENDS[on]).table:
        for run in row.runs:
            alone = backpass.compile(source, device="numpy", seed=run.seed, consts=run.consts)
            alone.fit(data)
            assert run.values == pytest.approx(alone.evaluate(data), rel=1e-4)


def test_known_follows_an_input_into_its_windows(build_reference):
    model = build_reference("input x: real[4] optional\noutput seen = known(windows(pad(x, [[1, 0]]), 2, stride = 2))")
    assert_array_equal(model.predict({"x": np.array([[1, np.nan, 3, 4]])})["seen"], [[[1, 1], [0, 1]]])
