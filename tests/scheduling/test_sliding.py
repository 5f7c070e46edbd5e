"""How kernels run windows. The elements are small whole numbers, so every result is exact."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from other_processors import builder_for, share_at_random
from test_products import H100, TWO_CORES, plans

from backpass.compiler.targets.opencl.cpu.code import task_lines
from backpass.compiler.targets.opencl.phases.expressions import ROWS

CLASSIFIER = """
input x: real[28, 28]
a = max_pool2d(relu(conv2d(x, 16, 5, padding = 2)))
b = max_pool2d(relu(conv2d(a, 32, 5)))
c = dense(b, 200)
train {{
  minimize sum(abs(c))
  optimizer = sgd(1)
  batch = {batch}
}}
"""


def random_layer(draw, name, height, width, channels):
    """Its source, and its twin for a batch with channels first."""
    kernel, stride, dilation = ([draw.choice(sizes) for _ in "hw"] for sizes in ([1, 2, 3, 5], [1, 1, 2, 3], [1, 1, 2]))
    lengths = [(k - 1) * d + 1 for k, d in zip(kernel, dilation, strict=True)]
    padding = [max(draw.randrange(3), (n - size + 1) // 2) for n, size in zip(lengths, (height, width), strict=True)]
    groups = draw.choice([n for n in (1, 1, 2, channels) if channels % n == 0])
    n = draw.choice([1, 3, 16, 17, 40] if groups == 1 else [1, 2]) * groups
    match draw.choice(["conv", "conv", "transpose", "windows"]):
        case "conv":
            return f"conv2d(h, {n}, {kernel}, {stride}, {padding}, {dilation}, {groups})", lambda h, w: F.conv2d(
                h, w[f"{name}.W"].permute(0, 3, 1, 2), w[f"{name}.b"], stride, padding, dilation, groups
            )
        case "transpose":
            crop, extra = [draw.randrange((k + 1) // 2) for k in kernel], [draw.randrange(s) for s in stride]
            return f"conv_transpose2d(h, {n}, {kernel}, {stride}, {crop}, {extra})", lambda h, w: F.conv_transpose2d(
                h, w[f"{name}.W"].permute(0, 3, 1, 2), w[f"{name}.b"], stride, crop, extra
            )

    def cells(h, _):
        columns = F.unfold(h, kernel, dilation, padding, stride).unflatten(1, (channels, -1))
        rows = (height + 2 * padding[0] - lengths[0]) // stride[0] + 1
        return columns.square().sum(2).unflatten(2, (rows, -1))

    return f"sum(windows(pad(h, {[[p, p] for p in padding]}), {kernel}, {stride}, {dilation})^2, axis = [2, 3])", cells


def check_step(model, x, loss_of):
    """One step of sgd(1) takes each weight's whole gradient off it."""
    numbers = np.random.default_rng(0)
    values = {name: numbers.integers(-1, 2, value.shape) for name, value in model.params.items()}
    model.set_params(values)
    weights = {name: torch.tensor(value, dtype=float, requires_grad=True) for name, value in values.items()}
    loss = loss_of(torch.tensor(x, dtype=float), weights) / len(x)
    loss.backward()
    assert model.fit({"x": x}, epochs=1)[0]["loss"] == pytest.approx(loss.item(), rel=1e-6)
    for name, weight in weights.items():
        np.testing.assert_allclose(model.params[name], (weight - weight.grad).detach(), 1e-6, 1e-3, err_msg=name)


def check_random_layers(build, seed):
    draw = random.Random(seed)
    shape, batch = (
        [draw.choice([1, 2, 7, 12]), draw.choice([3, 9, 37]), draw.choice([1, 3, 6, 16, 34])],
        2 ** (seed % 4),
    )
    layers = {f"v{number}": random_layer(draw, f"v{number}", *shape) for number in range(3)}
    lines = [f"input x: real{shape}", f"param p: real{shape} = 0", "h = x + p"]
    lines += [f"{name} = {text}" for name, (text, _) in layers.items()]
    lines += ["train {", f"minimize {' + '.join(f'sum(abs({name}))' for name in layers)}", "optimizer = sgd(1)"]
    print(source := "\n".join([*lines, f"batch = {batch + seed % 3}", "}"]))

    def loss_of(x, weights):
        return sum(twin((x + weights["p"]).permute(0, 3, 1, 2), weights).abs().sum() for _, twin in layers.values())

    check_step(build(source), np.random.default_rng(seed).integers(-1, 2, (batch, *shape)), loss_of)


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
def test_random_layers(build, seed):
    check_random_layers(build, seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10, 19))
def test_random_layers_shared_out_at_random(monkeypatch, seed):
    share_at_random(monkeypatch, seed)
    check_random_layers(builder_for(monkeypatch, [32, 64, 16][seed % 3], 2 + seed % 2), seed)


@pytest.mark.parametrize("rows", [16, pytest.param(1, marks=pytest.mark.slow)])
def test_a_block_that_is_taken_a_few_rows_at_a_time(monkeypatch, rows):
    """The batch is short, so that one part has a ragged piece and the other has nothing to add."""

    def pooled(h):
        return h.relu().unfold(2, 2, 2).unfold(3, 2, 2).amax((4, 5))

    def loss_of(x, w):
        a = pooled(F.conv2d(x[:, None], w["a.W"].permute(0, 3, 1, 2), w["a.b"], padding=2))
        b = pooled(F.conv2d(a, w["b.W"].permute(0, 3, 1, 2), w["b.b"]))
        return F.linear(b.permute(0, 2, 3, 1).flatten(1), w["c.W"], w["c.b"]).abs().sum()

    model = builder_for(monkeypatch, 64, 2)(CLASSIFIER.format(batch=48), dtype="float64")
    check_step(model, np.random.default_rng(0).integers(-1, 2, (rows + 1, 28, 28)), loss_of)


@pytest.mark.parametrize("profile", [TWO_CORES, H100], ids=["cpu", "gpu"])
def test_no_windows_are_stored_and_no_gradient_is_a_scatter(profile):
    step, _ = plans(CLASSIFIER.format(batch=64), profile)
    assert max(node.size for task in step.waves.tasks for node in task.phase.writes if node.batched) == 28 * 28 * 16
    assert not any(task.phase.is_scatter for task in step.waves.tasks)


FLATTENED = """
input x: real[12, 11, 3]
param p: real[12, 11, 3] = 0
param K: real[36, 2] = 0
param L: real[5, 12] = 0
a = reshape(windows(x + p, [3, 4]), [10, 8, 36]) @ K
b = reshape(windows((x + p)[:, :, :1], [4, 3], stride = [2, 1]), [45, 12]) @ transpose(L)
train {
  minimize sum(abs(a)) + sum(abs(b))
  optimizer = sgd(1)
  batch = 4
}
"""


@pytest.mark.parametrize("profile", [TWO_CORES, H100], ids=["cpu", "gpu"])
def test_the_gradient_of_flattened_windows_is_not_stored(profile):
    step, _ = plans(FLATTENED, profile)
    assert max(node.size for task in step.waves.tasks for node in task.phase.writes if node.batched) < 45 * 12


def test_windows_that_are_flattened_for_a_matrix_product(build):
    def loss_of(x, w):
        a = (x + w["p"]).unfold(1, 3, 1).unfold(2, 4, 1).movedim(3, -1).flatten(3) @ w["K"]
        b = (x + w["p"])[..., 0].unfold(1, 4, 2).unfold(2, 3, 1).flatten(3) @ w["L"].T
        return a.abs().sum() + b.abs().sum()

    check_step(build(FLATTENED), np.random.default_rng(0).integers(-1, 2, (3, 12, 11, 3)), loss_of)


def test_images_pass_through_the_cache_a_few_at_a_time():
    step, _ = plans(CLASSIFIER.format(batch=64), TWO_CORES)
    convolutions = [task for task in step.waves.tasks if task.phase.is_product and len(task.phase.extents) > 3]
    assert len(convolutions) == 5
    assert all(task.strip_axis == ROWS and task.strip.length <= 4 for task in convolutions)
    assert step.memory.sizes["block"] < 32 * 800 * 2  # only what the dense layer's gradient needs outlives its block


def test_a_sum_over_very_many_blocks_does_not_drift(build):
    stage = "train {\n minimize sum(windows(x, 2) @ w)\n optimizer = sgd(1)\n batch = 200000\n}"
    model = build(f"input x: real[40]\nparam w: real[2] = 0\n{stage}")
    model.fit({"x": np.full((200_000, 40), 0.1, np.float32)}, epochs=1)
    np.testing.assert_allclose(model.params["w"], -3.9, rtol=1e-5)


def product_code(source, extents):
    step, _ = plans(source, TWO_CORES)
    [task] = [task for task in step.waves.tasks if task.phase.is_product and task.phase.extents == extents]
    return step.tilings[task], "\n".join(task_lines(step.tilings[task], step.memory))


def test_a_strided_gradient_multiplies_none_of_the_zeros_that_fill_up_its_phases():
    source = "input x: real[16, 16, 16]\nh = conv2d(conv2d(x, 16, 1), 32, 3, 2, 1)\ntrain { minimize sum(h^2) }"
    tiling, code = product_code(source, (8, 2, 8, 2, 16, 2, 2, 32))
    assert tiling.tile[1] == 4 and code.count("fma(") == 3 * 3 * tiling.tile[0]


def test_the_gradient_through_a_pool_is_skipped_over_across_the_lines_of_an_image():
    tiling, _ = product_code(CLASSIFIER.format(batch=64), (32, 5, 5, 16, 10, 10))
    assert tiling.skipping.loops.k[-1].most == 100


@pytest.mark.parametrize(("width", "fetches"), [(64, False), (1024, True)])
def test_weights_beyond_the_cache_are_fetched_ahead(width, fetches):
    source = f"input x: real[64, 256]\ntrain {{ minimize sum(linear(tanh(x), {2 * width})^2) }}"
    assert ("PREFETCH_FAR" in product_code(source, (64, 2 * width, 256))[1]) == fetches


def test_what_no_window_reaches_is_not_computed(build, build_reference):
    source = """
    input x: real[14, 12, 3]
    param shift: real[12, 1, 4] ~ normal(0, 1)
    a = relu(conv2d(x, 4) + shift)
    output b = max_pool2d(tanh(conv2d(a, 5, 2)))
    output edge = a[-1]
    train { minimize sum(b) }
    """
    _, predict = plans(source, TWO_CORES)
    assert [task.phase.shape for task in predict.waves.tasks if task.phase.is_product] == [(12, 10, 4), (10, 8, 5)]
    data = {"x": np.random.default_rng(0).normal(size=(3, 14, 12, 3))}
    found, expected = (make(source).predict(data) for make in (build, build_reference))
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=1e-5)
