"""The networks that are timed. Each has its source for Backpass, and one loss that serves both JAX and PyTorch."""

import math
import random
import re
from abc import abstractmethod
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from benchmarks.cases import UPDATE_FLOPS, WIDTHS_AND_BATCH, Arguments, ShapedWorkload
from benchmarks.images import classes, features

LEARNING_RATE = 0.001
CLIP = 1
DROPOUT = 0.3

ACTIVATIONS = ("relu", "leaky_relu", "elu", "gelu", "silu", "tanh", "sigmoid")
OPTIMIZERS = ("adam", "adamw", "sgd", "momentum", "nesterov", "adagrad", "rmsprop")
EXTRAS = ("own", "batch_norm", "clip")

# As a user would copy them from a textbook, and not as the prelude has them.
OWN_CODE = """\
def own_dense(x, n) {
  limit = sqrt(6 / (size(x) + n))
  param W: real[n, size(x)] ~ uniform(-limit, limit)
  param b: real[n] = 0
  return b + W @ x
}
def own_relu(a) { return maximum(a, 0) }
def own_cross_entropy(p, y) { return -sum(onehot(y) * log(p)) }
def own_adam(w, g, lr) {
  state m: real[shape(w)] = 0
  state v: real[shape(w)] = 0
  m := 0.9 * m + 0.1 * g
  v := 0.999 * v + 0.001 * g * g
  m_hat = m / (1 - 0.9^step)
  v_hat = v / (1 - 0.999^step)
  return w - lr * m_hat / (sqrt(v_hat) + 1e-8)
}
"""


class Network(ShapedWorkload):
    shape: tuple[int, ...]  # of a row of `x`
    inputs = ("x",)
    optimizer = "adam"
    noise = None  # its distribution, and how many values a row draws

    @property
    def input_type(self) -> str:
        return f"real{list(self.shape)}"

    @property
    def flattened(self) -> dict[str, tuple[int, ...]]:
        """The shape that each matrix reads, where that may be an image."""
        return {}

    @property
    @abstractmethod
    def products(self) -> list[int]:
        """A row's multiply-adds in each product of the forward pass, from the input's on."""

    @property
    def flops_per_step(self) -> int:
        """Each product has two more for its gradients, but the input needs none."""
        return 2 * (3 * sum(self.products) - sum(self.products[:1])) * self.batch

    @abstractmethod
    def statements(self) -> tuple[list[str], str]:
        """What stands between the input `x` and the `train` block, and the loss."""

    @abstractmethod
    def loss(self, net: Any, *batch: Any) -> Any:
        """The batch's mean loss. `net` is a peer's `Layers`, which holds the weights by their names in the source."""

    @property
    def source(self) -> str:
        lines, loss = self.statements()
        settings = [f"minimize {loss}", f"optimizer = {self.optimizer}(lr = {LEARNING_RATE})", f"batch = {self.batch}"]
        settings += [f"clip = {CLIP}"] * ("clip" in self.traits)
        return "\n".join([f"input x: {self.input_type}", *lines, "train {", *settings, "}\n"])


@dataclass(frozen=True)
class DenseNetwork(Network):
    widths: tuple[int, ...]
    batch: int

    def __str__(self) -> str:
        return "/".join([f"{'-'.join(map(str, self.widths))}@{self.batch}", *self.words])

    @property
    def traits(self) -> frozenset[str]:
        return frozenset(self.words)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.widths[:1]

    @property
    def step_cost(self) -> int:
        return self.flops_per_step + UPDATE_FLOPS * sum(self.products)

    def data(self, images: np.ndarray, labels: np.ndarray) -> Arguments:
        return (features(images, self.widths[0]),)


@dataclass(frozen=True)
class Mlp(DenseNetwork):
    """A classifier with a softmax output, trained on cross-entropy."""

    activation: str = "relu"
    optimizer: str = "adam"
    extras: tuple[str, ...] = ()

    inputs = ("x", "y")
    last_activation = "softmax"

    @property
    def words(self) -> list[str]:
        return [word for word in (self.activation, self.optimizer, *self.extras) if word not in ("relu", "adam")]

    @property
    def products(self) -> list[int]:
        return [inputs * outputs for inputs, outputs in pairwise(self.widths)]

    @property
    def source(self) -> str:
        if "own" in self.extras:
            return OWN_CODE + re.sub(r"\b(dense|relu|cross_entropy|adam)\(", r"own_\1(", super().source)
        return super().source

    def with_prelude(self) -> "Mlp":
        return replace(self, extras=tuple(word for word in self.extras if word != "own"))

    def statements(self) -> tuple[list[str], str]:
        lines, last = [f"input y: class({self.widths[-1]})", "h0 = x"], len(self.widths) - 1
        for depth, width in enumerate(self.widths[1:], 1):
            a = f"batch_norm(a{depth})" if "batch_norm" in self.extras else f"a{depth}"
            lines.append(f"a{depth} = dense(h{depth - 1}, {width})")
            lines.append(f"h{depth} = {self.activation}({a})" if depth < last else f"output p = softmax(a{depth})")
        return lines, "cross_entropy(p, y)"

    def logits(self, net: Any, x: Any) -> Any:
        for depth in range(1, last := len(self.widths) - 1):
            x = net.dense(f"a{depth}", x)
            x = net.activate(self.activation, net.batch_norm(f"h{depth}", x) if "batch_norm" in self.extras else x)
        return net.dense(f"a{last}", x)

    def loss(self, net: Any, x: Any, y: Any) -> Any:
        return net.cross_entropy(self.logits(net, x), y)

    def data(self, images: np.ndarray, labels: np.ndarray) -> Arguments:
        return features(images, self.widths[0]), classes(labels, self.widths[-1])


@dataclass(frozen=True)
class DenoisingAutoencoder(DenseNetwork):
    """Its decoder's weights are its encoder's."""

    words = ("dae",)

    @property
    def noise(self) -> tuple[str, int]:
        return "uniform", self.widths[0]

    @property
    def products(self) -> list[int]:
        return [math.prod(self.widths)] * 2

    def statements(self) -> tuple[list[str], str]:
        pixels, hidden = self.widths
        return [
            f"param c: real[{pixels}] = 0",
            f"code = sigmoid(dense(dropout(x, {DROPOUT}), {hidden}))",
            "output reconstruction = sigmoid(code @ code.W + c)",
        ], "binary_cross_entropy(reconstruction, x)"

    def loss(self, net: Any, x: Any) -> Any:
        code = net.activate("sigmoid", net.dense("code", net.dropout(x, DROPOUT)))
        return net.binary_cross_entropy(net.tied("code", code, "c"), x)


@dataclass(frozen=True)
class VariationalAutoencoder(DenseNetwork):
    words = ("vae",)

    @property
    def noise(self) -> tuple[str, int]:
        return "normal", self.widths[2]

    @property
    def products(self) -> list[int]:
        pixels, hidden, latent = self.widths
        return [pixels * hidden, *[hidden * latent] * 3, hidden * pixels]

    def statements(self) -> tuple[list[str], str]:
        pixels, hidden, latent = self.widths
        return [
            f"h = relu(dense(x, {hidden}))",
            f"mu = dense(h, {latent})",
            f"logvar = dense(h, {latent})",
            "z ~ normal(mu, exp(logvar / 2))",
            f"g = relu(dense(z, {hidden}))",
            f"output reconstruction = sigmoid(dense(g, {pixels}))",
        ], "binary_cross_entropy(reconstruction, x) + kl_normal(mu, logvar)"

    def loss(self, net: Any, x: Any) -> Any:
        h = net.activate("relu", net.dense("h", x))
        mu, logvar = net.dense("mu", h), net.dense("logvar", h)
        sigma = net.exp(0.5 * logvar)
        g = net.activate("relu", net.dense("g", mu + sigma * net.noise))
        kl = (mu * mu + sigma * sigma - 1 - logvar).sum() * (0.5 / self.batch)
        return net.binary_cross_entropy(net.dense("reconstruction", g), x) + kl


def parse_network(text: str) -> DenseNetwork:
    """The inverse of `str(case)`."""
    shape, *words = text.split("/")
    if not (found := re.fullmatch(WIDTHS_AND_BATCH, shape)):
        raise ValueError(f"{text!r} is not a family, nor two or more widths and a batch size, such as 784-256-10@32")
    widths, batch = tuple(map(int, found[1].split("-"))), int(found[2])
    if (words, len(widths)) == (["dae"], 2):
        return DenoisingAutoencoder(widths, batch)
    if (words, len(widths)) == (["vae"], 3):
        return VariationalAutoencoder(widths, batch)
    activation, optimizer = (next((w for w in words if w in known), known[0]) for known in (ACTIVATIONS, OPTIMIZERS))
    extras = tuple(word for word in EXTRAS if word in words)
    if set(words) - {activation, optimizer, *extras}:
        raise ValueError(
            f"after its batch size, {text!r} may have one of /{' /'.join(ACTIVATIONS)}, one of "
            f"/{' /'.join(OPTIMIZERS)} and any of /{' /'.join(EXTRAS)}; or /dae for two widths, or /vae for three"
        )
    if widths[-1] < 2:
        raise ValueError(f"the last width of {text!r} counts the classes, so it must be at least 2")
    if "batch_norm" in extras and batch < 2:
        raise ValueError(f"{text!r} normalises over a batch, so that must have at least 2 rows")
    return Mlp(widths, batch, activation, optimizer, extras)


def log_uniform(generator: random.Random, low: float, high: float) -> int:
    return round(math.exp(generator.uniform(math.log(low), math.log(high))))


def random_cases(count: int, seed: int) -> list[Mlp]:
    """Networks that no kernel was tuned for, with one to six hidden layers."""
    generator = random.Random(seed)

    def draw() -> Mlp:
        widths = tuple(log_uniform(generator, 3, 2000) for _ in range(2 + log_uniform(generator, 1, 6)))
        batch = log_uniform(generator, 1, 1024)
        return Mlp(widths, batch, generator.choice(ACTIVATIONS), generator.choice(OPTIMIZERS))

    return [draw() for _ in range(count)]
