"""What a network's `loss` is written with, in PyTorch, without the overhead of modules."""

from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

from benchmarks.contenders.weights import initial_weights
from benchmarks.network_cases import Network

ACTIVATIONS = {
    "relu": torch.relu_,
    "leaky_relu": functional.leaky_relu_,
    "elu": functional.elu_,
    "gelu": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "tanh": torch.tanh_,
    "sigmoid": torch.sigmoid_,
    "softmax": partial(torch.softmax, dim=-1),
}


@dataclass
class Layers:
    weights: dict[str, torch.Tensor]
    outputs_first: bool
    channels_last: bool  # in memory: an image's axes are always rows, channels, height and width
    training: bool
    running: dict[str, list[torch.Tensor]]  # each batch norm's mean and variance, by its `gamma`
    noise: torch.Tensor | None = None

    exp = staticmethod(torch.exp)
    cross_entropy = staticmethod(functional.cross_entropy)

    def _matrix(self, name):
        return self.weights[name].T if self.outputs_first else self.weights[name]

    def dense(self, name, x, n=None, part=""):
        return torch.addmm(self.weights[name + ".b" + part], x, self._matrix(name + ".W" + part))

    def tied(self, name, x, bias):
        W = self.weights[name + ".W"]
        return torch.addmm(self.weights[bias], x, W if self.outputs_first else W.T)

    def image(self, x):
        x = (x if x.ndim == 4 else x.unsqueeze(1)).permute(0, 3, 1, 2)
        # With one channel, `contiguous` would leave strides that PyTorch reads as channels last.
        return x if self.channels_last else x.clone(memory_format=torch.contiguous_format)

    def flatten(self, x):
        return (x.permute(0, 2, 3, 1) if self.channels_last and x.ndim == 4 else x).flatten(1)

    def conv(self, name, x, n, window):
        return functional.conv2d(
            x, self.weights[name + ".W"], self.weights[name + ".b"], *window.pairs()[1:], window.groups
        )

    def deconv(self, name, x, n, window):
        return functional.conv_transpose2d(
            x, self.weights[name + ".W"], self.weights[name + ".b"], *window.pairs()[1:3]
        )

    def pool(self, kind, x, window):
        return (functional.max_pool2d if kind == "max" else functional.avg_pool2d)(x, *window.pairs()[:2])

    def mean(self, x):
        return functional.adaptive_avg_pool2d(x, 1).flatten(1)

    def batch_norm(self, name, x):
        gamma, beta = self.weights[name + ".gamma"], self.weights[name + ".beta"]
        return functional.batch_norm(x, *self.running[name + ".gamma"], gamma, beta, self.training)

    def layer_norm(self, name, x):
        return functional.layer_norm(x, x.shape[-1:], self.weights[name + ".gamma"], self.weights[name + ".beta"])

    def embed(self, name, x, n):
        return functional.embedding(x, self.weights[name + ".E"])

    def positions(self, name, x):
        return x + self.weights[name]

    def linear(self, name, x, n=None, part=""):
        return self.dense(name, x.flatten(0, -2), part=part).unflatten(0, x.shape[:-1])

    def recurrent(self, kind, name, x, n):
        """What `nn.RNN`, `nn.GRU` and `nn.LSTM` call. Like them, it stays out of a compiled graph."""
        weights = [self._matrix(f"{name}.W_{part}").T for part in "xh"] + [
            self.weights[f"{name}.b_{part}"] for part in "xh"
        ]
        start = x.new_zeros(1, len(x), n)
        layer = {"rnn": torch.rnn_tanh, "gru": torch.gru, "lstm": torch.lstm}[kind]
        layer = torch.compiler.disable(layer) if torch.compiler.is_compiling() else layer
        # With biases, one layer, no dropout, one direction, and the rows first.
        return layer(x, (start, start) if kind == "lstm" else start, weights, True, 1, 0.0, self.training, False, True)[
            0
        ]

    def causal_attention(self, name, x, heads):
        q, k, v = self.linear(name, x, part="_qkv").unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.linear(name, mixed.transpose(1, 2).flatten(2), part="_out")

    def last(self, x):
        return x[:, -1]

    def activate(self, name, x):
        return ACTIVATIONS[name](x)

    def dropout(self, x, rate):
        return self.noise.lt_(1 - rate).mul_(x).mul_(1 / (1 - rate))

    def binary_cross_entropy(self, logits, target):
        return functional.binary_cross_entropy_with_logits(logits, target, reduction="sum") / len(target)


def new_layers(case: Network, device: str, outputs_first: bool, channels_last: bool, training: bool) -> Layers:
    arrays = initial_weights(case, outputs_first, channels_last)
    tensors = {name: torch.tensor(w, device=device) for name, w in arrays.items()}
    weights = {
        name: (w.permute(0, 3, 1, 2) if channels_last and w.ndim == 4 else w).requires_grad_(training)
        for name, w in tensors.items()
    }
    running = {
        name: [torch.zeros_like(w), torch.ones_like(w)] for name, w in weights.items() if name.endswith(".gamma")
    }
    return Layers(weights, outputs_first, channels_last, training, running)
