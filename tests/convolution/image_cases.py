"""Layers at given and at seeded random shapes, each with its twin in PyTorch, packed many to a model."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.testing import assert_allclose
from torch.nn import functional as F

ROWS = 5


class Case(NamedTuple):
    call: str  # of x
    shape: tuple
    twin: Callable  # of x and the call's parameters, with channels last


def written(layer, *args, **settings):
    return f"{layer}({', '.join(['x', *map(str, args), *(f'{key} = {value}' for key, value in settings.items())])})"


def channels_first(function, axes, keeps_rank=False):
    def twin(x, **parameters):
        has_channels = x.ndim == axes + 2
        y = function(x.movedim(-1, 1) if has_channels else x[:, None], **parameters).movedim(1, -1)
        return y[..., 0] if keeps_rank and not has_channels else y

    return twin


def conv(shape, n, kernel=3, axes=2, **settings):
    function = getattr(F, f"conv{axes}d")
    twin = channels_first(lambda x, W, b: function(x, W.movedim(-1, 1), b, **settings), axes)
    return Case(written(f"conv{axes}d", n, kernel, **settings), shape, twin)


def conv_transpose(shape, n, kernel=3, **settings):
    twin = channels_first(lambda x, W, b: F.conv_transpose2d(x, W.movedim(-1, 1), b, **settings), 2)
    return Case(written("conv_transpose2d", n, kernel, **settings), shape, twin)


def pool(how, shape, kernel=2, axes=2, **settings):
    layer, own = f"{how}_pool{axes}d", {"count_include_pad": False} if how == "avg" else {}
    twin = channels_first(lambda x: getattr(F, layer)(x, kernel, **settings, **own), axes, keeps_rank=True)
    return Case(written(layer, kernel, **settings), shape, twin)


def upsample(shape, factor):
    scale = tuple(map(float, np.broadcast_to(factor, 2)))
    twin = channels_first(lambda x: F.interpolate(x, scale_factor=scale), 2, keeps_rank=True)
    return Case(written("upsample2d", factor), shape, twin)


def layer_norm(shape, axis):
    def twin(x, gamma, beta):
        along = axis % len(shape) + 1
        return F.layer_norm(x.movedim(along, -1), gamma.shape, gamma, beta).movedim(-1, along)

    return Case(written("layer_norm", axis=axis), shape, twin)


KNOWN_TRAPS = [
    conv((7, 6), 17, padding=1),
    conv((8, 7, 17), 1, 4, stride=3, padding=2),
    conv((9, 8, 6), 4, [2, 3], stride=[2, 1], padding=[0, 2], dilation=[3, 2], groups=2),
    conv((6, 6, 5), 5, padding=1, groups=5),
    conv((5, 4, 3), 2, [5, 4]),
    conv((7, 7, 4), 3, 1, stride=2),
    conv((11,), 3, 4, axes=1, stride=2, padding=3),
    conv((12, 6), 9, axes=1, dilation=2, groups=3),
    conv_transpose((3, 4, 5), 2, 4, stride=2, padding=1),
    conv_transpose((4, 3), 3, [2, 3], stride=[3, 2], padding=[0, 1], output_padding=[2, 1]),
    pool("max", (7, 6, 3)),
    pool("max", (7, 6), 3, stride=2, padding=1),
    pool("max", (9, 2), 3, axes=1, stride=2, padding=1),
    pool("avg", (7, 6, 17)),
    pool("avg", (6, 5, 2), [3, 2], stride=[2, 1], padding=1),
    pool("avg", (10,), 4, axes=1, stride=3, padding=2),
    upsample((3, 4, 2), [2, 3]),
    upsample((2, 3), 2),
    layer_norm((4, 6), -1),
    layer_norm((4, 3, 2), 0),
]


def random_case(rng):
    axes, layer = int(rng.choice([1, 2, 2])), rng.choice(["conv", "conv", "conv", "transpose", "max", "avg"])
    axes = 2 if layer == "transpose" else axes
    kernel, stride, dilation = (rng.integers(1, most + 1, axes) for most in (5, 3, 2))
    groups, padding = int(rng.choice([1, 1, 2, 3])), rng.integers(kernel // 2 + 1)
    channels, n = (groups * int(rng.choice([1, 2, 3, 8, 17])) for _ in range(2))
    shape = (*((kernel - 1) * dilation + rng.integers(1, 9, axes)).tolist(), channels)
    settings = {"stride": stride.tolist(), "padding": padding.tolist()}
    if layer == "conv":
        return conv(shape, n, kernel.tolist(), axes, **settings, dilation=dilation.tolist(), groups=groups)
    if layer == "transpose":
        return conv_transpose(shape, n, kernel.tolist(), **settings, output_padding=rng.integers(stride).tolist())
    return pool(layer, shape, kernel.tolist(), axes, **settings)


def random_cases(seed, count):
    rng = np.random.default_rng(seed)
    return [random_case(rng) for _ in range(count)]


def source_of(cases):
    """The gradient of each `shift` is that of the layer's input."""
    lines = []
    for i, case in enumerate(cases):
        lines += [f"input x{i}: real{list(case.shape)}", f"param shift{i}: real{list(case.shape)} = 0"]
        lines += [f"x = x{i} + shift{i}", f"output y{i} = {case.call}"]
    return "\n".join([*lines, f"train {{ minimize {' + '.join(f'sum(sin(y{i}))' for i in range(len(cases)))} }}"])


def prepared(build, cases, seed=0):
    """A model with random parameters, and data that is mostly negative, which padding with 0 would beat."""
    rng, model = np.random.default_rng(seed), build(source_of(cases))
    model.set_params({name: rng.normal(0, 0.2, value.shape) for name, value in model.params.items()})
    return model, {f"x{i}": rng.normal(-1, 1, (ROWS, *case.shape)).astype("f") for i, case in enumerate(cases)}


def in_pytorch(cases, parameters, data):
    """The outputs and the gradients."""
    tensors = {name: torch.tensor(value, dtype=torch.float64, requires_grad=True) for name, value in parameters.items()}
    outputs = {}
    for i, case in enumerate(cases):
        own = {name.partition(".")[2]: value for name, value in tensors.items() if name.startswith(f"y{i}.")}
        outputs[f"y{i}"] = case.twin(torch.tensor(data[f"x{i}"]) + tensors[f"shift{i}"], **own)
    (sum(y.sin().sum() for y in outputs.values()) / ROWS).backward()
    return {name: y.detach().numpy() for name, y in outputs.items()}, {name: t.grad for name, t in tensors.items()}


def assert_same(cases, found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        case = cases[int("".join(filter(str.isdigit, name)))]
        assert found[name].shape == value.shape, case[:2]
        assert_allclose(found[name], value, rtol=2e-4, atol=2e-4, err_msg=f"{name}: {case[:2]}")


def check_against_pytorch(build, cases):
    model, data = prepared(build, cases)
    outputs, gradients = in_pytorch(cases, model.params, data)
    assert_same(cases, model.predict(data), outputs)
    assert_same(cases, model.gradients(data), gradients)
