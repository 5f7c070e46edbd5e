"""What runs inside a contender's process, and the networks that it keeps between turns."""

import gc
import importlib
import statistics
import time
from types import ModuleType

import numpy as np

from benchmarks.cases import Arguments, Workload
from benchmarks.contenders import Contender, Fit, Ready

CACHE_LINE = 64

Variant = dict[str, object]


class Training:
    """One case's data, and a network for each variant that has trained on it."""

    def __init__(self, contender: Contender, case: Workload, data: Arguments) -> None:
        self.module = _module(case.module(contender))
        self.case, self.setup = case, contender.setup
        self.data = tuple(_aligned(each, case.rows) for each in data)
        self.fits: dict[str, Fit] = {}

    def warm_fit(self, variant: Variant) -> Fit:
        key = repr(variant)
        if key not in self.fits:
            self.fits[key] = self.case.new_fit(self.module, self.setup, variant)
            self.fits[key](*self.data)
            gc.collect()
        return self.fits[key]


_training: Training


def prepare(contender: Contender) -> Ready:
    return _module(contender.modules[0]).prepare(contender.setup)


def choices(contender: Contender, case: Workload) -> dict[str, list[object]]:
    module = _module(case.module(contender))
    return module.choices(case, contender.setup) if hasattr(module, "choices") else module.CHOICES


def start_case(contender: Contender, case: Workload, data: Arguments) -> None:
    global _training
    _training = Training(contender, case, data)


def warm_up(variant: Variant) -> None:
    _training.warm_fit(variant)


def take_turn(variant: Variant) -> tuple[float, float | None]:
    """Train on, and return the seconds that a step took and the score reached."""
    fit, case = _training.warm_fit(variant), _training.case
    seconds = []
    for _ in range(case.fits_per_turn):
        start = time.perf_counter()
        outcome = fit(*_training.data)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds) / case.steps_per_fit, case.score(outcome, _training.data[0])


def ceiling() -> float | None:
    """The most floating-point operations a second that the contender's device can do, if it has a way to tell."""
    module = _training.module
    return module.ceiling(_training.setup) if hasattr(module, "ceiling") else None


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"benchmarks.contenders.{name}")


def _aligned(array: np.ndarray | dict, rows: int) -> np.ndarray | dict:
    """A copy that is cut or repeated to so many rows. It starts on a cache line, or JAX on a CPU would copy it."""
    if isinstance(array, dict):
        return {name: _aligned(each, rows) for name, each in array.items()}
    size = rows * array[0].nbytes
    memory = np.empty(size + CACHE_LINE, np.uint8)
    start = -memory.ctypes.data % CACHE_LINE
    copy = memory[start : start + size].view(array.dtype).reshape(rows, *array.shape[1:])
    return array.take(np.arange(rows), axis=0, out=copy, mode="wrap")
