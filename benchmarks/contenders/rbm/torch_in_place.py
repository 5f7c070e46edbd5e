"""CD-k by hand in PyTorch: no autograd, and each update in place."""

import numpy as np
import torch

from benchmarks.cases import EPOCHS
from benchmarks.contenders import Setup
from benchmarks.contenders.rbm import Fit
from benchmarks.contenders.torch_graph import GraphedTraining
from benchmarks.contenders.torch_setup import compiled, device_of, wait
from benchmarks.rbm_cases import LEARNING_RATE, RbmCase


def choices(case: RbmCase, setup: Setup) -> dict[str, list]:
    return {
        "generator": [*["numpy"] * (setup.style == "cpu" and not setup.compiled), "rand", "bernoulli"],
        "hidden_first": [False, True],
    }


def trainer(case: RbmCase, setup: Setup, generator: str, hidden_first: bool) -> Fit:
    device = device_of(setup)
    W, a, b = (torch.from_numpy(array).to(device) for array in case.initial_weights())
    W = W if hidden_first else W.T.contiguous().T
    up, rate, random = W.T, LEARNING_RATE / case.batch, np.random.default_rng(0)
    torch.manual_seed(0)
    draw = {
        "numpy": lambda p: torch.from_numpy(random.random(p.shape, np.float32)).lt_(p),
        "rand": lambda p: torch.rand_like(p).lt_(p),
        "bernoulli": torch.bernoulli,
    }[generator]

    def step(rows):
        v0 = rows.float()
        hk = h0 = torch.addmm(b, v0, up).sigmoid_()
        for _ in range(case.k):
            vk = draw(torch.addmm(a, draw(hk), W).sigmoid_())
            hk = torch.addmm(b, vk, up).sigmoid_()
        W.addmm_(h0.T, v0, alpha=rate).addmm_(hk.T, vk, alpha=-rate)
        a.add_(v0.sub_(vk).sum(0), alpha=rate)
        b.add_(h0.sub_(hk).sum(0), alpha=rate)

    step = compiled(step, setup)

    @torch.inference_mode()
    def eager_fit(x):
        x = x.to(device)
        for _ in range(EPOCHS):
            for batch in x.index_select(0, torch.randperm(len(x), device=device)).split(case.batch):
                step(batch)
        wait(setup)

    train = GraphedTraining(case, setup, step).fit if setup.graph else eager_fit

    def fit(x: np.ndarray):
        train(torch.from_numpy(x))
        return lambda: tuple(tensor.cpu().numpy() for tensor in (W, a, b))

    return fit
