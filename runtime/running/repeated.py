"""Answers a call of `predict` on a few rows, when it differs from the one before only in its values."""

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from backpass.base.functions import Array
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.run import Run
from backpass.runtime.core.spec import Port

if TYPE_CHECKING:
    from backpass.runtime.opencl.engine import OpenCLEngine

# Longer work gains more from every core than it loses in waking them. This is in the scheduler's cautious guess.
MOST_SECONDS = 5e-4
MOST_SQUARES = 1e37  # so that no value overflows a float32


class _Input(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: Any
    is_valid: Callable[[Array], Any]
    stored: Array


class _Prepared(NamedTuple):
    inputs: list[_Input]
    call: Callable[[], None]
    seed: memoryview  # one word, which the call reads
    outputs: list[tuple[str, Array, Any]]

    def outputs_for(self, data: dict[str, Any], seed: int) -> dict[str, Array] | None:
        for name, shape, dtype, is_valid, stored in self.inputs:
            given = data[name]
            if not (type(given) is np.ndarray and given.shape == shape and given.dtype is dtype and is_valid(given)):
                return None
            stored[...] = given
        self.seed[0] = seed
        self.call()
        return {name: values.astype(dtype) for name, values, dtype in self.outputs}


class RepeatedPrediction:
    """It never refuses anything: what it is not sure of goes the usual way, which has the checks and the messages."""

    def __init__(self, run: Run, engine: "OpenCLEngine") -> None:
        self.run, self.engine, self.resident = run, engine, engine.resident
        self._lock = threading.Lock()
        self._occasion: object = None
        self._forms: object = None
        self._prepared: _Prepared | None = None
        self._calls = 0

    def answer(self, data: Any, seed: int) -> dict[str, Array] | None:
        """This needs no turn at the model: an answer is dropped if the state changed while it was worked out."""
        with self._lock:
            prepared, changes = self._prepared, self.resident.changes
            if not prepared or type(data) is not dict or (changes, *data) != self._occasion:
                return None
            outputs = prepared.outputs_for(data, seed)
            return outputs if self.resident.changes == changes else None

    def notice(self, data: Any, seed: int, outputs: Mapping[str, Array]) -> None:
        """Takes note of a call that went the usual way. The second of a kind prepares for a third."""
        if type(data) is not dict or not all(type(array) is np.ndarray for array in data.values()):
            return
        with self._lock:
            occasion, forms = (self.resident.changes, *data), [(each.shape, each.dtype) for each in data.values()]
            if (occasion, forms) != (self._occasion, self._forms):
                self._occasion, self._forms, self._prepared, self._calls = occasion, forms, None, 0
            self._calls += 1
            if self._calls == 2:
                self._prepared = self._prepare(data, seed, outputs)

    def _prepare(self, data: dict[str, Array], seed: int, expected: Mapping[str, Array]) -> _Prepared | None:
        from backpass.runtime.opencl.direct import direct_call
        from backpass.runtime.opencl.job import OpenCLJob

        spec, routine, rows = self.run.spec, self.run.spec.predict, len(next(iter(expected.values()), ()))
        assert routine
        kernels, cores = routine.code, self.engine.device.cores
        if spec.precisions or not 0 < rows <= min(
            kernels.rows, MOST_SECONDS / cores / (kernels.seconds_per_step + 1e-9) * kernels.rows
        ):
            return None
        own = Dataset(spec, {name: np.zeros_like(array) for name, array in data.items()})
        if not all(name in data for name in own.given):
            return None
        job = self.engine.job(routine, own, rows)
        assert isinstance(job, OpenCLJob)
        if not (direct := direct_call(job, self.run.outside_training(None))):
            return None
        inputs = [_input(name, data[name], own) for name in own.given]
        outputs = [(name, job.results[name], each.dtype) for name, each in expected.items()]
        prepared = _Prepared(inputs, *direct, outputs)
        # This would fail on a driver that works on copies of the arrays.
        found = prepared.outputs_for(data, seed)
        return prepared if found and all(np.array_equal(found[name], expected[name]) for name in expected) else None


def _input(name: str, given: Array, own: Dataset) -> _Input:
    stored = np.asarray(own.stored(name)).reshape(given.shape)
    return _Input(name, given.shape, given.dtype, _check_for(given, own.spec.inputs[name]), stored)


def _check_for(given: Array, port: Port) -> Callable[[Array], Any]:
    """A quick test that only valid and known values pass."""
    is_float = given.dtype.kind == "f"
    if port.kind == "real":
        return (lambda values: float(np.vdot(values, values)) < MOST_SQUARES) if is_float else lambda values: True
    limit = port.classes or 2
    return lambda values: values.min() >= 0 and values.max() < limit and not (is_float and (values % 1).any())
