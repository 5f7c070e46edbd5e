"""Initial weights for the peers whose networks are written by hand."""

from functools import lru_cache

import numpy as np

import backpass
from benchmarks.network_cases import Network


def initial_weights(case: Network, outputs_first: bool) -> dict[str, np.ndarray]:
    """Backpass's, by name, so that all train the same network."""
    return {name: np.array(w if outputs_first else w.T, order="C") for name, w in _parameters(case.source).items()}


@lru_cache(maxsize=1)
def _parameters(source: str) -> dict[str, np.ndarray]:
    return backpass.compile(source, device="numpy").params
