"""The prelude's optimizers in JAX, for one array of weights."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp

BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8


class Optimizer(NamedTuple):
    slots: int  # arrays that it keeps for each one of weights
    update: Callable  # (rate, step, weights, gradient, *slots) -> (weights, *slots)


def _momentum(rate, step, w, g, velocity):
    velocity = 0.9 * velocity + g
    return w - rate * velocity, velocity


def _nesterov(rate, step, w, g, velocity):
    velocity = 0.9 * velocity + g
    return w - rate * (g + 0.9 * velocity), velocity


def _adagrad(rate, step, w, g, total):
    total = total + g * g
    return w - rate * g / (jnp.sqrt(total) + 1e-10), total


def _rmsprop(rate, step, w, g, square):
    square = 0.99 * square + 0.01 * g * g
    return w - rate * g / (jnp.sqrt(square) + EPSILON), square


def _adam(rate, step, w, g, mean, square):
    mean, square = BETA1 * mean + (1 - BETA1) * g, BETA2 * square + (1 - BETA2) * g * g
    # Both bias corrections fold into scalars, which leaves one division for each weight.
    correction = jnp.sqrt(1 - BETA2**step)
    rate, epsilon = rate * correction / (1 - BETA1**step), EPSILON * correction
    return w - rate * mean / (jnp.sqrt(square) + epsilon), mean, square


SGD = Optimizer(0, lambda rate, step, w, g: (w - rate * g,))
MOMENTUM = Optimizer(1, _momentum)
ADAM = Optimizer(2, _adam)
OPTIMIZERS = {
    "adam": ADAM,
    "adamw": Optimizer(2, lambda rate, step, w, *rest: _adam(rate, step, w * (1 - rate * 0.01), *rest)),
    "sgd": SGD,
    "momentum": MOMENTUM,
    "nesterov": Optimizer(1, _nesterov),
    "adagrad": Optimizer(1, _adagrad),
    "rmsprop": Optimizer(1, _rmsprop),
}
