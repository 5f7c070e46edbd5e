"""Times the pieces of a routine's step, while it runs as it always does."""

import platform
from dataclasses import replace

import numpy as np
import pyopencl as cl

from backpass.base.functions import Array
from backpass.runtime.opencl.job import Loaded
from backpass.runtime.opencl.kernels import Kernels
from backpass.runtime.opencl.launcher import Launcher
from backpass.runtime.opencl.queue import Queue


class Stopwatch(Launcher):
    """Where kernels can read the processor's clock, each phase is timed. Elsewhere each wave is a launch, and is."""

    def __init__(self, kernels: Kernels, queue: Queue, input_types: tuple[str, ...], phases: int) -> None:
        super().__init__(replace(kernels, source=f"#define WATCHED {phases}\n{kernels.source}"), queue, input_types)
        self.times_phases = self.is_team and platform.machine() == "x86_64"
        self._ticks, self._ticks_at = np.zeros(phases + 1, np.int64), self.counters.size
        self.counters = queue.buffer(self._ticks_at + self._ticks.nbytes)
        self.reset()

    def reset(self) -> None:
        self.queue.zero(self.counters)
        self._launches: list[tuple[int, cl.Event]] = []

    def seconds(self) -> Array:
        """Since the reset: for each phase and then for waiting, or else for each wave of a step."""
        cl.enqueue_copy(self.queue.handle, self._ticks, self.counters, src_offset=self._ticks_at)
        waves = np.zeros(self.waves)
        for wave, event in self._launches:
            waves[wave] += (event.profile.end - event.profile.start) / 1e9
        if not self.times_phases:
            return waves
        *phases, total = self._ticks
        return np.array([*phases, total - sum(phases)]) * (waves.sum() / total)

    def _waves_at_once(self, batch: int, lanes: int) -> int:
        return super()._waves_at_once(batch, lanes) if self.times_phases else 1

    def _enqueue(self, name: str, groups: int, first_wave: int, lanes: int = 1) -> cl.Event:
        event = super()._enqueue(name, groups, first_wave, lanes)
        self._launches.append((first_wave % self.waves, event))
        return event


class Watched(Loaded):
    stopwatch: Stopwatch | None = None

    def __init__(self, kernels: Kernels, queue: Queue, phases: int) -> None:
        super().__init__(kernels, queue)
        self.phases = phases

    def launcher(self, input_types: tuple[str, ...]) -> Launcher:
        self.stopwatch = self.stopwatch or Stopwatch(self.kernels, self.queue, input_types, self.phases)
        return self.stopwatch
