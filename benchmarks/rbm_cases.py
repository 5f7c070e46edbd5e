"""The restricted Boltzmann machines that are timed."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from benchmarks.cases import Arguments, ShapedWorkload
from benchmarks.images import features

LEARNING_RATE = 0.05
INITIAL_SCALE = 0.01
SCORED_ROWS = 1000

# The weights (hidden by visible), the visible biases and the hidden biases.
Weights = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class RbmCase(ShapedWorkload):
    """Binary units, trained by CD-k with plain gradient descent."""

    visible: int
    hidden: int
    batch: int
    k: int
    images: str = ""

    package = "rbm"

    def __str__(self) -> str:
        return f"{self.visible}-{self.hidden}@{self.batch}/cd{self.k} {self.images}".rstrip()

    @property
    def step_cost(self) -> int:
        # Two products a round, one to start, and one for each phase's statistics.
        return 2 * (2 * self.k + 3) * self.visible * self.hidden * self.batch

    @property
    def traits(self) -> frozenset[str]:
        return frozenset({"long chain"} if self.k > 1 else ())

    def data(self, images: np.ndarray, labels: np.ndarray) -> Arguments:
        return ((features(images, self.visible) > 0.5).astype(np.uint8),)

    def initial_weights(self) -> Weights:
        W = np.random.default_rng(0).normal(0, INITIAL_SCALE, (self.hidden, self.visible))
        return W.astype(np.float32), np.zeros(self.visible, np.float32), np.zeros(self.hidden, np.float32)

    def score(self, outcome: Callable[[], Weights], x: np.ndarray) -> float:
        """One formula for all contenders. It avoids BLAS, whose idle threads would spin into the next turn."""
        (W, a, b), v = outcome(), x[:SCORED_ROWS].astype(np.float32)
        h = _sigmoid(np.einsum("nv,hv->nh", v, W) + b)
        return float(((_sigmoid(np.einsum("nh,hv->nv", h, W) + a) - v) ** 2).sum(axis=1).mean())


def parse_rbm_case(text: str) -> RbmCase:
    """The inverse of `str(case)`."""
    if not (found := re.fullmatch(r"([1-9]\d*)-([1-9]\d*)@([1-9]\d*)/cd([1-9]\d*)", text)):
        raise ValueError(f"{text!r} is not an RBM's two widths, batch size and rounds, such as 784-500@100/cd10")
    return RbmCase(*map(int, found.groups()))


def _sigmoid(a: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(a / 2)) / 2
