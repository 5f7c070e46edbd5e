"""What a network's `loss` is written with, in JAX."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp


@dataclass
class Layers:
    weights: dict[str, jax.Array]
    outputs_first: bool
    noise: jax.Array | None = None
    moments: dict[str, jax.Array] = field(default_factory=dict)  # what each batch norm has seen, by its `gamma`

    exp = staticmethod(jnp.exp)

    def _matrix(self, name):
        return self.weights[f"{name}.W"].T if self.outputs_first else self.weights[f"{name}.W"]

    def dense(self, name, x):
        return x @ self._matrix(name) + self.weights[f"{name}.b"]

    def tied(self, name, x, bias):
        return x @ self._matrix(name).T + self.weights[bias]

    def activate(self, name, x):
        return getattr(jax.nn, name)(x)

    def batch_norm(self, name, x):
        centre, variance = x.mean(0), x.var(0)
        self.moments[f"{name}.gamma"] = jnp.stack([centre, variance])
        scale = self.weights[f"{name}.gamma"] * jax.lax.rsqrt(variance + 1e-5)
        return (x - centre) * scale + self.weights[f"{name}.beta"]

    def dropout(self, x, rate):
        return jnp.where(self.noise < 1 - rate, x * (1 / (1 - rate)), 0)

    def cross_entropy(self, logits, y):
        return -jnp.sum(jax.nn.log_softmax(logits) * jax.nn.one_hot(y, logits.shape[1])) / len(y)

    def binary_cross_entropy(self, logits, target):
        return jnp.sum(jax.nn.softplus(logits) - target * logits) / len(target)
