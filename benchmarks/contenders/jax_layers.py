"""What a network's `loss` is written with, in JAX."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.contenders.weights import initial_weights, layout_choices
from benchmarks.network_cases import Network


def _gru(given, fed_back, h):
    (r, z, new), (r_h, z_h, new_h) = jnp.split(given, 3, -1), jnp.split(fed_back, 3, -1)
    new = jnp.tanh(new + jax.nn.sigmoid(r + r_h) * new_h)
    return (new + jax.nn.sigmoid(z + z_h) * (h - new),)


def _lstm(given, fed_back, h, c):
    i, f, g, o = jnp.split(given + fed_back, 4, -1)
    c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
    return jax.nn.sigmoid(o) * jnp.tanh(c), c


CELLS = {"rnn": lambda given, fed_back, h: (jnp.tanh(given + fed_back),), "gru": _gru, "lstm": _lstm}


def layer_choices(case: Network) -> dict[str, list]:
    pools = {"pool_by": ["reshape", "reduce_window"]} if "pooled" in case.traits else {}
    return layout_choices(case) | pools | ({"unroll_cells": [1, 4]} if "recurrent" in case.traits else {})


def new_weights(case: Network, outputs_first: bool, channels_last: bool) -> dict[str, np.ndarray]:
    """With the channels last, XLA has a filter's outputs last too."""
    weights = initial_weights(case, outputs_first, channels_last)
    return {name: np.moveaxis(w, 0, -1).copy() if channels_last and w.ndim == 4 else w for name, w in weights.items()}


@dataclass
class Layers:
    weights: dict[str, jax.Array]
    outputs_first: bool
    channels_last: bool = True
    noise: jax.Array | None = None
    training: bool = True
    unroll_cells: int = 1
    pool_by: str = "reshape"
    moments: dict[str, jax.Array] = field(default_factory=dict)  # what each batch norm has seen, by its `gamma`

    exp = staticmethod(jnp.exp)

    def _matrix(self, name):
        return self.weights[name].T if self.outputs_first else self.weights[name]

    def dense(self, name, x, n=None, part=""):
        return x @ self._matrix(f"{name}.W{part}") + self.weights[f"{name}.b{part}"]

    def linear(self, name, x, n=None, part=""):
        return self.dense(name, x.reshape(-1, x.shape[-1]), part=part).reshape(*x.shape[:-1], -1)

    def tied(self, name, x, bias):
        return x @ self._matrix(f"{name}.W").T + self.weights[bias]

    def image(self, x):
        x = x if x.ndim == 4 else x[:, None]
        return x if self.channels_last else jnp.moveaxis(x, -1, 1)

    def flatten(self, x):
        return x.reshape(len(x), -1)

    @property
    def _places(self):
        return (1, 2) if self.channels_last else (2, 3)

    def _by_channel(self, x, name):
        return self.weights[name] if self.channels_last else self.weights[name].reshape(-1, *[1] * (x.ndim - 2))

    def _convolved(self, name, x, W, filter_axes, stride, padding, **options):
        axes = "NHWC" if self.channels_last else "NCHW"
        pads, numbers = [(each, each) for each in padding], (axes, filter_axes, axes)
        sums = jax.lax.conv_general_dilated(x, W, stride, pads, dimension_numbers=numbers, **options)
        return sums + self._by_channel(sums, f"{name}.b")

    def conv(self, name, x, n, window):
        _, stride, padding, dilation = window.pairs()
        options = {"rhs_dilation": dilation, "feature_group_count": window.groups}
        return self._convolved(
            name, x, self.weights[f"{name}.W"], "HWIO" if self.channels_last else "OIHW", stride, padding, **options
        )

    def deconv(self, name, x, n, window):
        places, axes = ((0, 1), "HWOI") if self.channels_last else ((2, 3), "IOHW")
        W, padding = jnp.flip(self.weights[f"{name}.W"], places), [window.kernel - 1 - window.padding] * 2
        return self._convolved(name, x, W, axes, (1, 1), padding, lhs_dilation=window.pairs()[1])

    def pool(self, kind, x, window):
        first, (kernel, *_) = self._places[0], window.pairs()
        if self.pool_by == "reduce_window":
            sizes = (1, *kernel, 1) if self.channels_last else (1, 1, *kernel)
            if kind == "max":
                return jax.lax.reduce_window(x, -np.inf, jax.lax.max, sizes, sizes, "VALID")
            return jax.lax.reduce_window(x, 0.0, jax.lax.add, sizes, sizes, "VALID") / np.prod(kernel)
        for axis, size in reversed(list(zip(self._places, kernel, strict=True))):
            x = jax.lax.slice_in_dim(x, 0, x.shape[axis] // size * size, axis=axis)
            x = x.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :])
        return (jnp.max if kind == "max" else jnp.mean)(x, (first + 1, first + 3))

    def mean(self, x):
        return x.mean(self._places)

    def embed(self, name, x, n):
        return self.weights[f"{name}.E"].at[x].get(mode="promise_in_bounds")

    def positions(self, name, x):
        return x + self.weights[name]

    def layer_norm(self, name, x):
        return jax.nn.standardize(x) * self.weights[f"{name}.gamma"] + self.weights[f"{name}.beta"]

    def recurrent(self, kind, name, x, n):
        """The inputs of all rounds are multiplied at once, before the loop."""
        W, b, zeros = self._matrix(f"{name}.W_h"), self.weights[f"{name}.b_h"], jnp.zeros((len(x), n))

        def one_round(state, given):
            state = CELLS[kind](given, state[0] @ W + b, *state)
            return state, state[0]

        start, given = (zeros,) * (2 if kind == "lstm" else 1), self.linear(name, x.swapaxes(0, 1), part="_x")
        return jax.lax.scan(one_round, start, given, unroll=self.unroll_cells)[1].swapaxes(0, 1)

    def causal_attention(self, name, x, heads):
        q, k, v = jnp.moveaxis(self.linear(name, x, part="_qkv").reshape(*x.shape[:2], 3, heads, -1), 2, 0)
        return self.linear(name, jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape), part="_out")

    def last(self, x):
        return x[:, -1]

    def activate(self, name, x):
        return getattr(jax.nn, name)(x)

    def batch_norm(self, name, x):
        centre, variance, axes = 0.0, 1.0, (0, *self._places) if x.ndim == 4 else 0
        if self.training:
            centre, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
            self.moments[f"{name}.gamma"] = jnp.stack([centre.ravel(), variance.ravel()])
        scale = self._by_channel(x, f"{name}.gamma") * jax.lax.rsqrt(variance + 1e-5)
        return (x - centre) * scale + self._by_channel(x, f"{name}.beta")

    def dropout(self, x, rate):
        return jnp.where(self.noise < 1 - rate, x * (1 / (1 - rate)), 0)

    def cross_entropy(self, logits, y):
        return -jnp.sum(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, logits.shape[1])) / len(y)

    def binary_cross_entropy(self, logits, target):
        return jnp.sum(jax.nn.softplus(logits) - target * logits) / len(target)
