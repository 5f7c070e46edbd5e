"""The calls of `predict` that are timed."""

from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from benchmarks.cases import Arguments, Workload
from benchmarks.contenders import Setup
from benchmarks.network_cases import Mlp, parse_network

ROWS_PER_FIT = 500  # at least; smaller batches take several calls


@dataclass(frozen=True)
class PredictCase(Workload):
    """A step is one call on a batch of the network's, from a host array to a host array of probabilities."""

    network: Mlp

    package = "predict"
    fits_per_turn = 2

    def __str__(self) -> str:
        return f"{self.network}/predict"

    @property
    def batch(self) -> int:
        return self.network.batch

    @property
    def steps_per_epoch(self) -> int:
        return max(ROWS_PER_FIT // self.batch, 1)

    steps_per_fit = steps_per_epoch

    def data(self, images: np.ndarray, labels: np.ndarray) -> Arguments:
        return self.network.data(images, labels)[:1]

    def new_fit(self, module: ModuleType, setup: Setup, variant: dict[str, object]) -> Callable:
        predict = module.predictor(self.network, setup, **variant)
        return lambda x: [predict(rows) for rows in x.reshape(-1, self.batch, x.shape[1])]

    def score(self, outcome: list[np.ndarray], x: np.ndarray) -> float:
        """All have the same weights, so they should agree."""
        return float(np.concatenate(outcome).max(axis=1).mean())


def parse_predict_case(text: str) -> PredictCase:
    """The inverse of `str(case)`."""
    network = parse_network(text.removesuffix("/predict"))
    if network.words:
        raise ValueError(f"{text!r} must be only widths and rows, such as 784-256-10@1000/predict")
    return PredictCase(network)
