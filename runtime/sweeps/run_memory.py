"""One routine's variables for many runs: a line of one buffer for each, which the host reads and writes all at once."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pyopencl as cl

from backpass.base.functions import Array
from backpass.runtime.opencl.kernels import Kernels
from backpass.runtime.opencl.queue import SMALLEST_BUFFER, Queue, device_errors
from backpass.runtime.opencl.residence import DeviceCopy


def line_length(kernels: Kernels, size: int) -> int:
    """In elements, for so many bytes. No two runs share a line of the cache."""
    return (size // SMALLEST_BUFFER + 1) * SMALLEST_BUFFER // int(np.dtype(kernels.real).itemsize)


class SweepMemory:
    def __init__(self, kernels: Kernels, queue: Queue, lanes: int) -> None:
        self.kernels, self.queue = kernels, queue
        self.blank = np.zeros(line_length(kernels, kernels.bytes_of("state")), kernels.real)
        for slot, value in kernels.constants:
            slot.put(self.blank, value)
        # Worked out once, since a sweep moves every run's weights between layouts in every validated epoch.
        positions = np.arange(len(self.blank))
        self.places = {name: slot.get(positions) for name, slot in kernels.variables.items()}
        self.mirror = np.zeros((lanes, len(self.blank)), kernels.real)
        self.buffer = queue.buffer(self.mirror.nbytes)
        self.host_is_ahead = self.device_is_ahead = False

    def on_host(self) -> Array:
        if self.device_is_ahead:
            with device_errors():
                cl.enqueue_copy(self.queue.handle, self.mirror, self.buffer)
            self.device_is_ahead = False
        return self.mirror

    def for_launch(self) -> cl.Buffer:
        if self.host_is_ahead:
            cl.enqueue_copy(self.queue.handle, self.buffer, self.mirror)
        self.host_is_ahead, self.device_is_ahead = False, bool(self.kernels.writes)
        return self.buffer


class SweepCopy(DeviceCopy):
    """One run's line."""

    def __init__(self, memory: SweepMemory, lane: int) -> None:
        super().__init__(memory.kernels, memory.queue.handle, memory.buffer)
        self.memory, self.lane = memory, lane

    def upload(self, arrays: dict[str, Array]) -> None:
        memory = self.memory
        line = memory.on_host()[self.lane]
        line[:] = memory.blank
        for name, places in memory.places.items():
            line[places] = arrays[name]
        memory.host_is_ahead, self.made_from = True, {name: arrays[name] for name in memory.places}

    def written(self, arena: Array) -> dict[str, Array]:
        return {name: np.asarray(arena[self.memory.places[name]]) for name in self.kernels.writes}

    def back_up(self) -> Callable[[], dict[str, Array]]:
        return self.written(self.memory.on_host()[self.lane]).copy

    @contextmanager
    def _mapped(self) -> Iterator[Array]:
        yield self.memory.on_host()[self.lane]
