"""Products through views, over groups of axes. The elements are small whole numbers, so every result is exact."""

import numpy as np
import pytest
import torch
from other_processors import builder_for, share_at_random

import backpass
from backpass.compiler import pipeline
from backpass.compiler.targets.opencl.profile import Machine, Profile
from backpass.compiler.targets.opencl.schedule import schedule

H100 = Profile(workers=132, style="gpu", local_bytes=49152)
TWO_CORES = Profile(vector_bytes=64, workers=2)
SHAPES = {"x": (150, 45), "W": (45, 70), "V": (4, 70, 9), "U": (64, 45)}
HEAD = """
input x: real[150, 45]
param W: real[45, 70] = 0
param V: real[4, 70, 9] = 0
param U: real[64, 45] = 0
h = maximum(x @ W, 0)
"""
PRODUCTS = {
    "h[3:, 5:50] @ W[:, 1:68]": lambda h, W, **_: h[3:, 5:50] @ W[:, 1:68],
    "h[::-2, 16:61] @ transpose(U)[:, 16:]": lambda h, U, **_: h.flip(0)[::2, 16:61] @ U.T[:, 16:],
    "transpose(h[:, 1:]) @ h[:, 33:]": lambda h, **_: h[:, 1:].T @ h[:, 33:],
    "concat(h[:, :7], x[:, 2:40], axis = 1) @ W": lambda h, x, W, **_: torch.cat([h[:, :7], x[:, 2:40]], 1) @ W,
    "x @ concat(W[:, :21], transpose(U), axis = 1)": lambda x, W, U, **_: x @ torch.cat([W[:, :21], U.T], 1),
    "reshape(h, [5, 30, 70]) @ V[1]": lambda h, V, **_: h.reshape(5, 30, 70) @ V[1],
    "reshape(h[:64, 1:65], [4, 16, 64]) @ transpose(reshape(h[5:69, :64], [4, 16, 64]), [0, 2, 1])": (
        lambda h, **_: h[:64, 1:65].reshape(4, 16, 64) @ h[5:69, :64].reshape(4, 16, 64).mT
    ),
    "transpose(reshape(h[:, :68], [150, 4, 17]), [1, 0, 2]) @ V[:, 3:20]": (
        lambda h, V, **_: h[:, :68].reshape(150, 4, 17).transpose(0, 1) @ V[:, 3:20]
    ),
}


def check_products(build, batch):
    random = np.random.default_rng(batch)
    values = {name: random.integers(-1, 2, (batch,) * (name == "x") + shape) for name, shape in SHAPES.items()}
    lines = [f"output v{number} = {text}" for number, text in enumerate(PRODUCTS)]
    loss = " + ".join(f"sum(abs(v{number}))" for number in range(len(PRODUCTS)))
    model = build(HEAD + "\n".join(lines) + f"\ntrain {{\n minimize {loss}\n optimizer = sgd(1)\n batch = {batch}\n}}")
    x = values.pop("x")
    model.set_params(values)
    found = model.predict({"x": x})
    weights = {name: torch.tensor(value, dtype=float, requires_grad=True) for name, value in values.items()}
    for row, one in enumerate(torch.tensor(x, dtype=float)):
        h = torch.maximum(one @ weights["W"], torch.tensor(0.0))
        for number, (text, product) in enumerate(PRODUCTS.items()):
            expected = product(h=h, x=one, **weights)
            np.testing.assert_array_equal(found[f"v{number}"][row], expected.detach(), err_msg=text)
            (expected.abs().sum() / batch).backward(retain_graph=True)
    model.fit({"x": x}, epochs=1)
    for name, weight in weights.items():
        np.testing.assert_array_equal(model.params[name], (weight - weight.grad).detach(), err_msg=name)


@pytest.mark.parametrize("batch", [pytest.param(1, marks=pytest.mark.slow), 4])
def test_products_through_views(build, batch):
    check_products(build, batch)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 9))])
def test_products_through_views_shared_out_at_random(monkeypatch, seed):
    share_at_random(monkeypatch, seed)
    check_products(builder_for(monkeypatch, [32, 64, 16][seed % 3], 2 + seed % 2), [2, 1, 8, 1][seed % 4])


def plans(source, profile):
    derived = pipeline.differentiated(pipeline.elaborated(pipeline.Request(source)))
    routines = [*(stage.step for stage in derived.stages), derived.predict]
    return [schedule(pipeline.simplified(routine), Machine(profile, "float32")) for routine in routines]


ATTENTION = """
input x: real[128, 128]
def heads(t) {{
  param W: real[128, 128] ~ normal(0, 0.1)
  return transpose(reshape(t @ W, [128, 4, 32]), [1, 0, 2])
}}
param O: real[128, 128] ~ normal(0, 0.1)
weights = softmax(heads(x) @ transpose(heads(x), [0, 2, 1]) / 6)
output y = reshape(transpose(weights @ heads(x), [1, 0, 2]), [128, 128]) @ O
train {{
  minimize mean((y - x)^2)
  batch = {batch}
}}"""


@pytest.mark.parametrize("batch", [1, 16])
def test_every_product_of_an_attention_block_is_tiled(batch):
    cpu, gpu = (plans(ATTENTION.format(batch=batch), profile)[0] for profile in (TWO_CORES, H100))
    for plan, is_tiled in ((cpu, lambda tiling: min(tiling.tile) > 1), (gpu, lambda tile: tile.staged)):
        products = [task for task in plan.waves.tasks if task.phase.is_product]
        assert len(products) == 15 and all(is_tiled(plan.tilings[task]) for task in products)


@pytest.mark.parametrize("profile", [TWO_CORES, H100], ids=["cpu", "gpu"])
def test_a_softmax_over_heads_and_queries_stays_in_one_block(profile, monkeypatch, build_reference):
    source = ATTENTION.format(batch=2)
    plan = plans(source, profile)[0]
    [wave] = [
        wave
        for wave in plan.waves.waves
        if any(task.phase.reduction and task.phase.reduction.how == "max" for task in wave)
    ]
    reductions = [task for task in wave if task.phase.shape == (4, 128)]
    assert len(reductions) >= 2 and reductions[0].strip and reductions[0].strip is reductions[1].strip
    reference, data = build_reference(source), {"x": np.random.default_rng(0).normal(size=(3, 128, 128))}
    monkeypatch.setattr("backpass.building.build.profile_of", lambda *_: profile)
    losses = [each.fit(data, epochs=2)[-1]["loss"] for each in (backpass.compile(source, device="opencl"), reference)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


@pytest.mark.parametrize("profile", [TWO_CORES, H100], ids=["cpu", "gpu"])
@pytest.mark.parametrize("shape", ["200", "512, 200"])
def test_a_long_chain_predicts_in_the_memory_of_a_short_one(profile, shape):
    def scratch(layers):
        layer = "def layer(h) {\n param W: real[200, 200] = 0\n return tanh(h @ W)\n}\n"
        source = f"input x: real[{shape}]\n{layer}h = x\nfor i in range({layers}) {{ h = layer(h) }}\noutput h"
        sizes = plans(source, profile)[0].memory.sizes
        return sizes["block"] + sizes["shared"]

    assert scratch(50) <= 2 * scratch(3)
