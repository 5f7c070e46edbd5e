"""The calls of `predict` that are timed."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Self

import numpy as np

from benchmarks.cases import Arguments, Workload
from benchmarks.contenders import Setup
from benchmarks.network_cases import Mlp, parse_network
from benchmarks.stacks.cases import Stack, is_stack, parse_stack

ROWS_PER_FIT = 500  # at least; smaller batches take several calls
IMAGES_PER_FIT = 200


@dataclass(frozen=True)
class PredictCase(Workload):
    """A step is one call on a batch of the network's, from a host array to a host array of probabilities."""

    network: Mlp | Stack

    package = "predict"
    fits_per_turn = 2

    def __str__(self) -> str:
        return f"{self.network}/predict"

    @property
    def takes_images(self) -> bool:
        return "images" in self.network.traits

    @property
    def batch(self) -> int:
        return self.network.batch

    @property
    def steps_per_epoch(self) -> int:
        return max((IMAGES_PER_FIT if self.takes_images else ROWS_PER_FIT) // self.batch, 1)

    steps_per_fit = steps_per_epoch

    def shortened(self) -> Self:
        rows = min(self.batch, IMAGES_PER_FIT) if self.takes_images else self.batch
        return replace(self, network=replace(self.network, batch=rows))

    def data(self, images: np.ndarray, labels: np.ndarray) -> Arguments:
        return self.network.data(images, labels)[:1]

    def new_fit(self, module: ModuleType, setup: Setup, variant: dict[str, object]) -> Callable:
        predict = module.predictor(self.network, setup, **variant)
        return lambda x: [predict(rows) for rows in x.reshape(-1, self.batch, *x.shape[1:])]

    def score(self, outcome: list[np.ndarray], x: np.ndarray) -> float:
        """All have the same weights, so they should agree."""
        return float(np.concatenate(outcome).reshape(self.rows, -1).max(axis=1).mean())


def parse_predict_case(text: str) -> PredictCase:
    """The inverse of `str(case)`."""
    name = text.removesuffix("/predict")
    network = parse_stack(name) if is_stack(name) else parse_network(name)
    if network.traits and "images" not in network.traits:
        raise ValueError(f"{text!r} must be only widths or image layers, and rows, such as 784-256-10@1000/predict")
    return PredictCase(network)
