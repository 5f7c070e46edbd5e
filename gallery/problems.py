"""Small made-up problems, and answers that owe nothing to Backpass. The gallery and the tests share them."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale

from backpass.datasets.made_up import (  # noqa: F401
    BITS,
    MEANS,
    SHARES,
    SPREAD,
    TIMES,
    TWO_POINTS,
    long_clusters,
    mixture_draws,
    separable_points,
)
from backpass.datasets.tasks import balanced_pairs  # noqa: F401

TRUTH_TABLES = {
    "mcculloch_pitts": {
        "both": [0, 0, 0, 1],
        "either": [0, 1, 1, 1],
        "neither": [1, 0, 0, 0],
        "only_first": [0, 0, 1, 0],
    },
    "xor": {"y": [0, 1, 1, 0]},
}

PLANE = np.stack(np.meshgrid(*[np.linspace(-3.5, 3.5, 71)] * 2), axis=-1).reshape(-1, 2)


def rosenblatt(x: np.ndarray, y: np.ndarray, epochs: int) -> np.ndarray:
    """The weights, with the bias last, after each example in turn."""
    weights, steps = np.zeros(x.shape[1] + 1), []
    for point, positive in list(zip(np.c_[x, np.ones(len(x))], y, strict=True)) * epochs:
        if positive and weights @ point < 0:
            weights = weights + point
        elif not positive and weights @ point >= 0:
            weights = weights - point
        steps.append(weights)
    return np.array(steps)


def coefficients(model) -> np.ndarray:
    return np.append(model.params["w"], model.params["b"])


def through_logits(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.polyfit(x, np.log(y / (1 - y)), 1)


def least_squares(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return np.linalg.lstsq(np.c_[scale(x), np.ones(len(x))], y)[0]


def penalised_logistic(x: np.ndarray, y: np.ndarray, decay: float = 0.01) -> np.ndarray:
    fitted = LogisticRegression(C=1 / (decay * len(x)), solver="newton-cholesky", tol=1e-10).fit(scale(x), y)
    return np.append(fitted.coef_, fitted.intercept_)


def mixture_masses() -> np.ndarray:
    """The probability of each cell of PLANE."""
    density = np.exp(-((PLANE[:, None] - MEANS) ** 2).sum(-1) / (2 * SPREAD**2)) @ SHARES
    return density / density.sum()


def learned_masses(model) -> np.ndarray:
    energy = model.predict({"x": PLANE})["E"].astype(float)
    density = np.exp(energy.min() - energy)
    return density / density.sum()


def distance_from_mixture(masses: np.ndarray) -> float:
    """Total variation: the share of the probability that is in the wrong place."""
    return np.abs(masses - mixture_masses()).sum() / 2
