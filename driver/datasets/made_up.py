"""Small problems that need no file."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from backpass.data.files import Arrays

BITS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
TWO_POINTS = {"x": np.array([0.5, 2.5]), "y": np.array([0.2, 0.9])}
TIMES = {"t": np.linspace(0, 2 * np.pi, 256)}
MEANS, SHARES, SPREAD = np.array([[-1.2, -0.7], [1.2, -0.7], [0, 1.3]]), np.array([0.5, 0.3, 0.2]), 0.5


def separable_points(rows: int) -> Arrays:
    """Whole numbers keep the perceptron's arithmetic exact, and a margin bounds the mistakes that it makes."""
    x = np.random.default_rng(0).integers(-9, 10, (3 * rows, 3))
    side = x @ [2, -3, 1] + 4
    kept = np.flatnonzero(np.abs(side) >= 3)[:rows]
    return {"x": x[kept], "y": side[kept] > 0}


def long_clusters(seed: int = 0) -> tuple[Arrays, NDArray[Any]]:
    """Three bars, labelled at alternate ends so that the nearest label often misleads; and every point's class."""
    random, truth = np.random.default_rng(seed), np.arange(600) % 3
    x = np.c_[random.uniform(-2, 2, 600), random.normal(1.5 * (truth - 1), 0.12)]
    x[:3, 0] = [-1.5, 1.5, -1.5]
    return {"x": x, "y": np.where(np.arange(600) < 3, truth, -1)}, truth


def mixture_draws(rows: int) -> Arrays:
    random = np.random.default_rng(0)
    return {"x": random.normal(MEANS[random.choice(len(MEANS), rows, p=SHARES)], SPREAD)}
