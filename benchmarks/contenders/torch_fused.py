"""PyTorch with a fused optimizer, and without the overhead of a DataLoader."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks.cases import EPOCHS
from benchmarks.contenders import Fit, Setup
from benchmarks.contenders.torch_graph import GraphedTraining
from benchmarks.contenders.torch_layers import new_layers
from benchmarks.contenders.torch_setup import compiled, device_of, prepare, wait
from benchmarks.contenders.weights import layout_choices
from benchmarks.network_cases import LEARNING_RATE, Network

__all__ = ["choices", "prepare", "trainer"]


def choices(case: Network, setup: Setup) -> dict[str, list]:
    noise = {"generator": ["torch", "numpy"]} if case.noise and setup.style == "cpu" else {}
    # A stack takes long to compile, and on a CPU the compiler puts the channels last in any case.
    layouts = {"outputs_first": [True]} if setup.compiled and "stack" in case.traits else layout_choices(case)
    return noise | layouts | {"permute_once": [False, True]}


def optimizer_class(name: str, setup: Setup) -> Callable[..., torch.optim.Optimizer]:
    capturable = setup.graph and setup.on_gpu
    return {
        "adam": partial(torch.optim.Adam, fused=True, capturable=capturable),
        "adamw": partial(torch.optim.AdamW, fused=True, capturable=capturable),
        "sgd": partial(torch.optim.SGD, fused=True),
        "momentum": partial(torch.optim.SGD, momentum=0.9, fused=True),
        "nesterov": partial(torch.optim.SGD, momentum=0.9, nesterov=True, fused=True),
        "adagrad": partial(torch.optim.Adagrad, **{"foreach" if setup.on_gpu else "fused": True}),
        "rmsprop": partial(torch.optim.RMSprop, foreach=True, capturable=capturable),  # it has no fused form
    }[name]


def noise_maker(case: Network, device: str, generator: str) -> Callable[[], torch.Tensor]:
    (distribution, count), random = case.noise, np.random.default_rng(0)
    if generator == "torch":
        return partial({"uniform": torch.rand, "normal": torch.randn}[distribution], case.batch, count, device=device)
    draw = {"uniform": random.random, "normal": random.standard_normal}[distribution]
    return lambda: torch.from_numpy(draw((case.batch, count), np.float32))


def trainer(
    case: Network,
    setup: Setup,
    outputs_first: bool,
    permute_once: bool,
    generator: str = "torch",
    channels_last: bool = True,
) -> Fit:
    device = device_of(setup)
    net = new_layers(case, device, outputs_first, channels_last, training=True)
    optimizer = optimizer_class(case.optimizer, setup)(net.weights.values(), lr=LEARNING_RATE)
    draw = case.noise and noise_maker(case, device, generator)
    loss_of = compiled(case.loss, setup, whole="recurrent" not in case.traits)
    torch.manual_seed(0)

    def shuffled_batches(data):
        order = torch.randperm(case.rows, device=device)
        if permute_once:
            return zip(*(tensor.index_select(0, order).split(case.batch) for tensor in data), strict=True)
        return ([tensor.index_select(0, rows) for tensor in data] for rows in order.split(case.batch))

    def step(*batch):
        net.noise = draw and draw()
        loss = loss_of(net, *batch)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.detach()

    def eager_fit(*data):
        data = [tensor.to(device) for tensor in data]
        for _ in range(EPOCHS):
            losses = [step(*batch) for batch in shuffled_batches(data)]
        wait(setup)
        return torch.stack(losses).mean().item()

    fit = GraphedTraining(case, setup, step).fit if setup.graph else eager_fit
    return lambda x, *labels: fit(torch.from_numpy(x), *(torch.from_numpy(y).long() for y in labels))
