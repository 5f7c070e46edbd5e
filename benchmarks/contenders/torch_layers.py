"""What a network's `loss` is written with, in PyTorch, without the overhead of modules."""

from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

ACTIVATIONS = {
    "relu": torch.relu_,
    "leaky_relu": functional.leaky_relu_,
    "elu": functional.elu_,
    "gelu": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh_,
    "sigmoid": torch.sigmoid_,
}


@dataclass
class Layers:
    weights: dict[str, torch.Tensor]
    outputs_first: bool
    noise: torch.Tensor | None = None

    exp = staticmethod(torch.exp)
    cross_entropy = staticmethod(functional.cross_entropy)

    def dense(self, name, x):
        W = self.weights[name + ".W"]
        return torch.addmm(self.weights[name + ".b"], x, W.T if self.outputs_first else W)

    def tied(self, name, x, bias):
        W = self.weights[name + ".W"]
        return torch.addmm(self.weights[bias], x, W if self.outputs_first else W.T)

    def activate(self, name, x):
        return ACTIVATIONS[name](x)

    def dropout(self, x, rate):
        return self.noise.lt_(1 - rate).mul_(x).mul_(1 / (1 - rate))

    def binary_cross_entropy(self, logits, target):
        return functional.binary_cross_entropy_with_logits(logits, target, reduction="sum") / len(target)
