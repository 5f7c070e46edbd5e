"""Tiny energies, each written in the language and in NumPy, and their distributions by brute force."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

# The trapezoid rule on this grid is exact to rounding for Gaussians as wide as these.
SPACING = 0.4
GRID = np.arange(-30, 31) * SPACING


@dataclass(frozen=True)
class Units:
    kind: str
    shape: tuple = ()
    classes: int = 0

    def __str__(self):
        return (f"class({self.classes})" if self.classes else self.kind) + (str(list(self.shape)) if self.shape else "")

    def states(self):
        values = GRID if self.kind == "real" else range(self.classes or 2)
        return np.array(list(itertools.product(values, repeat=math.prod(self.shape)))).reshape(-1, *self.shape)

    def encoded(self, values):
        return np.eye(self.classes)[values] if self.classes else np.asarray(values, float)

    @property
    def log_volume(self):
        return math.prod(self.shape) * math.log(SPACING) if self.kind == "real" else 0


def binary(*shape):
    return Units("binary", shape)


def real(*shape):
    return Units("real", shape)


def classes(count, *shape):
    return Units("class", shape, count)


def log_sum_exp(values):
    return np.logaddexp.reduce(values, axis=None)


@dataclass
class Tiny:
    groups: dict  # the first, v, is the one that data clamps
    shapes: dict
    text: str
    energy: Callable  # of the parameters and each group's states, one a row, with classes one-hot
    preamble: str = ""

    def source(self, rest=""):
        lines = [f"input x: {self.groups['v']}", *(f"param {n}: {real(*s)} = 0" for n, s in self.shapes.items())]
        units = ", ".join(f"{name}: {group}" for name, group in self.groups.items())
        return "\n".join([*lines, self.preamble, f"energy m({units}) {{\nreturn {self.text}\n}}", rest, ""])

    @property
    def params(self):
        random = np.random.default_rng(1)
        return {name: random.uniform(-0.7, 0.7, shape) for name, shape in self.shapes.items()}

    def model(self, build, rest="", **keywords):
        model = build(self.source(rest), dtype="float64", **keywords)
        model.set_params(self.params)
        return model

    def rows(self, count, name="v"):
        units, random = self.groups[name], np.random.default_rng(2)
        shape = (count, *units.shape)
        return random.normal(size=shape) if units.kind == "real" else random.integers(units.classes or 2, size=shape)

    def table(self, params=None, **clamped):
        """Every state that agrees with the clamped groups, the last group changing fastest, and its log weight."""
        each = {n: np.array([clamped[n]]) if n in clamped else g.states() for n, g in self.groups.items()}
        picks = np.indices([len(states) for states in each.values()]).reshape(len(each), -1)
        states = {n: self.groups[n].encoded(each[n][pick]) for n, pick in zip(each, picks, strict=True)}
        volume = sum(group.log_volume for name, group in self.groups.items() if name not in clamped)
        return states, volume - self.energy(SimpleNamespace(**(params or self.params)), **states)

    def free_energy(self, params=None, **clamped):
        return -log_sum_exp(self.table(params, **clamped)[1])

    def means(self, **clamped):
        states, scores = self.table(**clamped)
        return {name: np.tensordot(np.exp(scores - log_sum_exp(scores)), s, 1) for name, s in states.items()}

    def joint(self):
        """The probability of each state, with an axis for each group."""
        scores = self.table()[1]
        return np.exp(scores - log_sum_exp(scores)).reshape([len(group.states()) for group in self.groups.values()])


def slopes(function, params):
    """Central differences of a function of the parameters."""
    found = {name: np.zeros(value.shape) for name, value in params.items()}
    for name, slope in found.items():
        for index in np.ndindex(slope.shape):
            step = np.zeros(slope.shape)
            step[index] = 1e-5
            up, down = (function(params | {name: params[name] + sign * step}) for sign in (1, -1))
            slope[index] = (up - down) / 2e-5
    return found


def flat(states):
    return states.reshape(len(states), -1)


def pair(h, weights, v):
    return ((flat(h) @ weights) * flat(v)).sum(1)


def bilinear(p, v, h):
    return -pair(h, p.W, v) - flat(v) @ p.a - flat(h) @ p.b


def two_groups(text, v=None, h=None, preamble="", energy=bilinear):
    v, h = v or binary(3), h or binary(2)
    n, m = (math.prod(group.shape) * (group.classes or 1) for group in (v, h))
    return Tiny({"v": v, "h": h}, {"W": (m, n), "a": (n,), "b": (m,)}, text, energy, preamble)


RBM = two_groups("-(h @ W @ v) - a @ v - b @ h")
GAUSSIAN = Tiny(
    {"v": real(2), "h": binary(2)},
    {"W": (2, 2), "a": (2,), "b": (2,), "s": (2,)},
    "sum((v - a)^2 / (2 * exp(s))) - h @ W @ (v / exp(s)) - b @ h",
    lambda p, v, h: ((v - p.a) ** 2 / (2 * np.exp(p.s))).sum(1) - pair(h, p.W, v / np.exp(p.s)) - h @ p.b,
)
SOFTMAX = two_groups("-(h @ W @ flatten(onehot(v))) - a @ flatten(onehot(v)) - b @ h", classes(3, 2))
CLASSIFIER = Tiny(
    {"v": binary(3), "y": classes(3), "h": binary(2)},
    {"W": (2, 3), "U": (2, 3), "a": (3,), "b": (2,), "d": (3,)},
    "-(h @ W @ v) - h @ U @ onehot(y) - a @ v - b @ h - d @ onehot(y)",
    lambda p, v, y, h: bilinear(p, v, h) - pair(h, p.U, y) - y @ p.d,
)
DEEP = Tiny(
    {"v": binary(3), "h": binary(2), "g": binary(2)},
    {"W": (2, 3), "U": (2, 2), "a": (3,), "b": (2,), "c": (2,)},
    "-(h @ W @ v) - 3 * (g @ U @ h) - a @ v - b @ h - c @ g",
    lambda p, v, h, g: bilinear(p, v, h) - 3 * pair(g, p.U, h) - g @ p.c,
)
MIXED = Tiny(
    {"v": binary(2), "h": real(1), "g": classes(2, 2)},
    {"W": (1, 2), "U": (4, 1), "a": (2,), "b": (1,)},
    "sum(h^2) * (1 + v[0]) / 2 - h @ W @ v - flatten(onehot(g)) @ U @ h - a @ v - b @ h",
    lambda p, v, h, g: (h**2).sum(1) * (1 + v[:, 0]) / 2 + bilinear(p, v, h) - pair(g, p.U, h),
)


def convolutional(p, v, h):
    """Filters of 2 x 2, which go down in strides of 2, on an image with a border of zeros."""
    padded, energy = np.pad(v, [(0, 0), (1, 1), (1, 1)]), -p.a * v.sum((1, 2)) - h.sum((1, 2)) @ p.b
    for i, j, n in np.ndindex(h.shape[1:]):
        energy -= h[:, i, j, n] * (padded[:, 2 * i : 2 * i + 2, j : j + 2] * p.W[n]).sum((1, 2))
    return energy


def convolutional_rbm(coupling):
    groups, shapes = {"v": binary(2, 1), "h": binary(2, 2, 2)}, {"W": (2, 2, 2), "a": (), "b": (2,)}
    return Tiny(groups, shapes, f"-sum({coupling}) - a * sum(v) - sum(h * b)", convolutional)


CONVOLUTIONAL = convolutional_rbm('h * einsum("ijuv,nuv->ijn", windows(pad(v, 1), [2, 2], [2, 1]), W)')

# One for each kind of unit and of exact inference.
KINDS = {"binary": RBM, "gaussian": GAUSSIAN, "softmax": SOFTMAX, "classifier": CLASSIFIER}
SPELLINGS = {
    "outer": two_groups("-sum(W * outer(h, v)) - sum(a * v) - sum(h * b)"),
    "transposed": two_groups("-(v @ (transpose(W) @ h + a) + b @ h)"),
    "slices": two_groups("-(h @ W[:, 0:2] @ v[0:2]) - (h @ W[:, 2]) * v[2] - a[::-1] @ v[::-1] - b @ h"),
    "gathered": two_groups("-(h @ W @ v[[2, 0, 1]][[1, 2, 0]]) - a @ v - b[0] * h[0] - b[1] * h[1]"),
    "concat": two_groups("-(h @ W @ v) - concat(a, b) @ concat(v, h)"),
    "bias unit": two_groups("-(h @ concat(W, reshape(b, [2, 1]), axis = 1) @ concat(v, [1])) - a @ v"),
    "defs": two_groups("link(h, W @ v + b) + link(v, a)", preamble="def link(s, t) { return -sum(s * t) }"),
    "mean": two_groups("-2 * mean(h * (W @ v + b)) - 3 * mean(a * v)"),
    "centred": two_groups(
        "-((h - 0.5) @ W @ (v - 0.2)) - a @ (v - 0.2) - b @ (h - 0.5)",
        energy=lambda p, v, h: bilinear(p, v - 0.2, h - 0.5),
    ),
    "spins": two_groups(
        "-((2 * h - 1) @ W @ (2 * v - 1)) - a @ (2 * v - 1) - b @ (2 * h - 1)",
        energy=lambda p, v, h: bilinear(p, 2 * v - 1, 2 * h - 1),
    ),
    "matrices": two_groups(
        "-(flatten(h) @ W @ flatten(v)) - sum(reshape(a, [2, 2]) * v) - sum(reshape(b, [1, 2]) * transpose(h))",
        binary(2, 2),
        binary(2, 1),
    ),
    "windows": CONVOLUTIONAL,
    "overlap_add": convolutional_rbm('pad(v, 1) * overlap_add(einsum("ijn,nuv->ijuv", h, W), [4, 3], [2, 1])'),
    "scalars": two_groups("-h * W[0, 0] * v - a[0] * v - b[0] * h", binary(), binary()),
    "no biases": two_groups("-(h @ W @ v) + 0 * sum(a) * sum(b)", energy=lambda p, v, h: -pair(h, p.W, v)),
    "unread group": two_groups("-(a @ v) + sum(W) + sum(b)", energy=lambda p, v, h: p.W.sum() + p.b.sum() - v @ p.a),
    "one class": two_groups("-(onehot(h) @ W @ v) - a @ v - b @ onehot(h)", h=classes(3)),
    "hidden classes": two_groups("-sum(reshape(W @ v + b, [2, 3]) * onehot(h)) - a @ v", h=classes(3, 2)),
    "dot square": two_groups(
        "v @ v / 2 - h @ W @ v - a @ v - b @ h", real(2), energy=lambda p, v, h: (v**2).sum(1) / 2 + bilinear(p, v, h)
    ),
    "real hidden": two_groups(
        "sum(0.7 * h * h) - h @ W @ v - a @ v - b @ h",
        h=real(2),
        energy=lambda p, v, h: 0.7 * (h**2).sum(1) + bilinear(p, v, h),
    ),
    "gated precision": two_groups(
        "sum(v^2 * (1 + h @ exp(W))) / 2 - a @ v - b @ h",
        real(2),
        energy=lambda p, v, h: (v**2 * (1 + h @ np.exp(p.W))).sum(1) / 2 - v @ p.a - h @ p.b,
    ),
}
