"""Initial weights for the peers whose networks are written by hand."""

from functools import lru_cache

import numpy as np

import backpass
from benchmarks.network_cases import Network


def initial_weights(case: Network, outputs_first: bool, channels_last: bool = True) -> dict[str, np.ndarray]:
    """Backpass's, by name, so that all train the same network. Every filter has four axes, even a signal's."""

    def laid_out(name: str, w: np.ndarray) -> np.ndarray:
        if ".W" not in name:
            return w
        if w.ndim > 2:
            w = w.reshape(len(w), -1, *w.shape[-2:])
            return w if channels_last else np.moveaxis(w, -1, 1)
        if name in case.flattened and not channels_last:
            w = np.moveaxis(w.reshape(len(w), *case.flattened[name]), -1, 1).reshape(w.shape)
        return w if outputs_first else w.T

    return {name: np.array(laid_out(name, w), order="C") for name, w in _parameters(case.source).items()}


def layout_choices(case: Network) -> dict[str, list]:
    return ({"channels_last": [True, False]} if "images" in case.traits else {}) | {"outputs_first": [False, True]}


@lru_cache(maxsize=1)
def _parameters(source: str) -> dict[str, np.ndarray]:
    return backpass.compile(source, device="numpy").params
