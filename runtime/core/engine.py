"""What the training loop asks of a back end, and NumPy's answer."""

import os
from collections.abc import Callable, Iterable, Mapping, MutableMapping
from typing import Any, Protocol

import numpy as np

from backpass.base.errors import DeviceError
from backpass.base.functions import Array, SomeRows
from backpass.runtime.core.clock import Clock
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.order import Order
from backpass.runtime.core.spec import Routine

State = MutableMapping[str, Array]
#: Waits for the device, and gives sums by name.
Sums = Callable[[], dict[str, Array]]


ELEMENTS_AT_ONCE = 2**24


def require_memory(size: int, what: str) -> None:
    """An operating system may hand out more memory than it has, and then kill the process that uses it."""
    if hasattr(os, "sysconf") and size > (memory := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise DeviceError(f"{what} need {size / 1e9:,.1f} GB, and this machine has {memory / 1e9:,.1f} GB of memory")


class Job(Protocol):
    """One routine with its data."""

    seconds_per_step: float  # a cautious guess, before any has been timed

    def begin(self, order: Order | None) -> None:
        """Starts a pass over the rows, in this order, with the sums at zero."""

    def run(self, clock: Clock, start: int, stop: int) -> None:
        """Runs these rows, batch by batch. In training, each batch is one step."""

    def sums(self) -> Sums:
        """Each mean that the routine reports, summed over the rows of this pass so far."""

    def outputs(self) -> dict[str, Array]: ...


class Engine(Protocol):
    state: State  # an array that is put here is never changed in place

    def job(self, routine: Routine, data: Dataset, batch: int | None, training: bool = False) -> Job:
        """With no `batch`, the engine takes as many rows at a time as suits it."""

    def snapshot(self) -> Callable[[], None]:
        """A function that puts the state back to what it is now, any number of times until the next snapshot."""

    def is_finite(self, names: Iterable[str]) -> bool: ...


class StoredRows:
    """Takes batches from where the data lies."""

    def __init__(self, data: Dataset, keys: list[str]) -> None:
        self.data, self.arrays = data, [data.stored(key) for key in keys]

    def begin(self, order: Order | None) -> None:
        self.order = order

    def batch(self, place: slice) -> list[Array]:
        rows = self.data.places(place if self.order is None else self.order[place])
        return [array[rows] for array in self.arrays]


class NumPyEngine:
    def __init__(self, state: dict[str, Array]) -> None:
        self.state: State = dict(state)
        self.tables: dict[str, Array] = {}  # copies that are ours alone, and so may be changed in place

    def snapshot(self) -> Callable[[], None]:
        kept = dict(self.state)
        self.tables.clear()

        def restore() -> None:
            self.state.clear()
            self.state.update(kept)

        return restore

    def is_finite(self, names: Iterable[str]) -> bool:
        return all(np.isfinite(self.state[name]).all() for name in names)

    def job(self, routine: Routine, data: Dataset, batch: int | None, training: bool = False) -> Job:
        batch = batch or min(max(ELEMENTS_AT_ONCE // (routine.row_elements + 1), 1), 1024)
        size = min(batch, data.rows) * routine.row_elements * np.dtype(data.spec.real).itemsize
        require_memory(size, f"the values of a batch of {batch:,} rows")
        return NumPyJob(self, routine, data, batch, training)

    def feed(self, data: Dataset, keys: list[str], batch: int) -> StoredRows:
        return StoredRows(data, keys)


class NumPyJob:
    seconds_per_step = 1.0

    def __init__(self, engine: NumPyEngine, routine: Routine, data: Dataset, batch: int, training: bool) -> None:
        self.state, self.tables, self.code = engine.state, engine.tables, routine.code
        self.batch, self.training, self.rows = batch, training, data.rows
        classes = [name for name, port in data.spec.inputs.items() if port.classes]
        self.types = {key: int if key in classes else data.spec.real for key in routine.reads}
        self.feed = engine.feed(data, list(self.types), batch)

    def begin(self, order: Order | None) -> None:
        self.feed.begin(order)
        self.totals: dict[str, Any] = {}
        self.results: dict[str, Array] = {}

    @np.errstate(all="ignore")
    def run(self, clock: Clock, start: int, stop: int) -> None:
        for steps_done, first in enumerate(range(start, stop, self.batch)):
            rows = min(self.batch, stop - first)
            place = slice(first, first + rows)
            arrays = zip(self.types.items(), self.feed.batch(place), strict=True)
            batch = {key: array.astype(dtype, copy=False) for (key, dtype), array in arrays}
            step, first_row = (clock.step + steps_done, 0) if self.training else (clock.step, first)
            now = Clock(clock.seed, clock.stream, step, clock.epoch, clock.first_row + first_row, rows, clock.last_step)
            outputs, means, writes = self.code(self.state, batch, now)
            self._store(writes)
            for name, mean in means.items():
                self.totals[name] = self.totals.get(name, 0) + np.float64(rows) * mean
            for name, output in outputs.items():
                if name not in self.results:
                    self.results[name] = np.empty((self.rows, *output.shape[1:]), output.dtype)
                self.results[name][place] = output

    def _store(self, writes: Mapping[str, Any]) -> None:
        """Whole values go first, since one may be a view of a table that is about to change in place."""
        for name, value in writes.items():
            if not isinstance(value, SomeRows):
                is_view = any(np.may_share_memory(value, table) for table in self.tables.values())
                self.state[name] = np.array(value) if is_view else value
        for name, value in writes.items():
            if isinstance(value, SomeRows):
                if self.state[name] is not self.tables.get(name):
                    self.state[name] = self.tables[name] = np.array(self.state[name])
                self.tables[name][value.at] = value.values

    def sums(self) -> Sums:
        so_far = dict(self.totals)
        return lambda: so_far

    def outputs(self) -> dict[str, Array]:
        return self.results
