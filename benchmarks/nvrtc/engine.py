"""An engine for Backpass's own training loop that launches through CuPy. It only trains."""

from functools import cache

import cupy
import numpy as np

from backpass.runtime.core.clock import Clock
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.spec import Routine
from benchmarks.nvrtc.source import OPTIONS, cuda_source


@cache
def _module(source: str) -> cupy.RawModule:
    return cupy.RawModule(code=source, options=tuple(each for each in OPTIONS if "ftz" not in each))  # CuPy adds it


class CudaEngine:
    """For one routine, whose variables go to the device at its first job and stay there."""

    def __init__(self, state: dict[str, np.ndarray]) -> None:
        self.state, self.kernels = state, None

    def job(self, routine: Routine, data: Dataset, batch: int, training: bool = False) -> "CudaJob":
        if self.kernels is None:
            self._load(routine.code, data)
        assert routine.code is self.kernels and batch <= self.kernels.rows
        return CudaJob(self, data, batch)

    def variable(self, name: str) -> np.ndarray:
        return self.kernels.variables[name].get(self.arena.get())

    def _load(self, kernels, data: Dataset) -> None:
        sizes, arena = kernels.sizes, np.zeros(kernels.sizes["state"] + 1, kernels.real)
        for slot, value in [
            *kernels.constants,
            *((slot, self.state[name]) for name, slot in kernels.variables.items()),
        ]:
            slot.put(arena, value)
        self.kernels, self.arena = kernels, cupy.asarray(arena)
        blocks = -(-kernels.rows // kernels.block_rows)
        self.scratch = cupy.zeros(sizes["shared"] + blocks * sizes["block"] + 1, kernels.real)
        module = _module(cuda_source(kernels, [data.array(key).dtype.name for key in kernels.inputs]))
        self.step = [
            (module.get_function(name), (groups,)) for run, times in kernels.launches for name, groups in run * times
        ]
        self.is_one_group = all(run == [("run", 1)] for run, _ in kernels.launches)


class CudaJob:
    def __init__(self, engine: CudaEngine, data: Dataset, batch: int) -> None:
        self.engine, self.kernels, self.rows, self.batch = engine, engine.kernels, data.rows, batch
        self.seconds_per_step = self.kernels.seconds_per_step
        self.inputs = [cupy.asarray(data.array(key)) for key in self.kernels.inputs]

    def begin(self, order: np.ndarray | None) -> None:
        self.order = cupy.asarray((np.arange(self.rows) if order is None else order).astype(np.int32))
        self.totals = cupy.zeros(self.kernels.sizes["sums"] + 1, self.kernels.real)

    def run(self, clock: Clock, start: int, stop: int) -> None:
        engine, items = self.engine, (self.kernels.items,)
        launches = engine.step * len(range(start, stop, self.batch))
        at_once = len(launches) if engine.is_one_group else 1
        before = (engine.arena, self.totals, engine.scratch, self.order)
        after = (
            *self.inputs,
            *map(np.uint64, (clock.seed, clock.stream, clock.step, clock.epoch, clock.last_step, clock.first_row)),
            *map(np.int32, (start, stop, self.batch, at_once)),
        )
        for offset, (kernel, groups) in enumerate(launches[::at_once], 1):
            kernel(groups, items, (*before, np.uint64(offset), *after))

    def sums(self):
        so_far = self.totals.copy()

        def wait() -> dict[str, np.ndarray]:
            precise = so_far.get().astype(np.float64)
            return {name: slot.get(precise) for name, slot in self.kernels.sums.items()}

        return wait
