"""Keeps a run's arrays on the device, and fetches them only when the host asks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyopencl as cl

from backpass.base.functions import Array
from backpass.runtime.opencl.kernels import Kernels

READ_AHEAD_BYTES = 2**18
READS_IN_FLIGHT = 64


class DeviceCopy:
    """The variables of one routine, in the layout that suits it."""

    def __init__(self, kernels: Kernels, queue: cl.CommandQueue, buffer: cl.Buffer) -> None:
        self.kernels, self.queue, self.buffer = kernels, queue, buffer
        self.writes = set(kernels.writes)
        self.made_from: dict[str, Array] | None = None
        self.spare: Array | None = None
        self.reading: Callable[[], Array] | None = None  # the buffer as it is, if `read_ahead` asked for it
        self.earlier: deque[object] = deque(maxlen=READS_IN_FLIGHT)  # dropping one that is under way would wait for it

    def upload(self, arrays: dict[str, Array]) -> None:
        arena = np.zeros(self.buffer.size // np.dtype(self.kernels.real).itemsize, self.kernels.real)
        for slot, value in self.kernels.constants:
            slot.put(arena, value)
        for name, slot in self.kernels.variables.items():
            slot.put(arena, arrays[name])
        cl.enqueue_copy(self.queue, self.buffer, arena)
        self.made_from = {name: arrays[name] for name in self.kernels.variables}

    def _start_reading(self, arena: Array) -> Callable[[], Array]:
        copied = cl.enqueue_copy(self.queue, arena, self.buffer, is_blocking=False)

        def wait() -> Array:
            copied.wait()
            return arena

        return wait

    def read_ahead(self) -> None:
        """A small state comes back with the results, which costs less than waking the device again to ask for it."""
        if self.writes and self.buffer.size <= READ_AHEAD_BYTES:
            self.reading = self._start_reading(np.empty(self.kernels.sizes["state"], self.kernels.real))
            self.earlier.append(self.reading)

    def back_up(self) -> Callable[[], dict[str, Array]]:
        """Starts a copy to the host, in place of the one before. The function waits for it, and gives the arrays."""
        if self.spare is None:
            self.spare = np.empty(self.kernels.sizes["state"], self.kernels.real)
        arena = self.reading or self._start_reading(self.spare)
        return lambda: self.written(arena())

    def written(self, arena: Array) -> dict[str, Array]:
        return {name: self.kernels.variables[name].get(arena) for name in self.kernels.writes}

    @contextmanager
    def _mapped(self) -> Iterator[Array]:
        if self.reading:
            yield self.reading()
            return
        shape, real = (self.kernels.sizes["state"],), self.kernels.real
        arena, _ = cl.enqueue_map_buffer(self.queue, self.buffer, cl.map_flags.READ, 0, shape, real)
        with arena.base:
            yield arena

    def download(self) -> dict[str, Array]:
        with self._mapped() as arena:
            arrays = self.written(arena)
        self.made_from = (self.made_from or {}) | arrays
        return arrays

    def is_finite(self, names: Iterable[str]) -> bool:
        """Looks at the arrays where they lie, without turning them back into the user's layout."""
        with self._mapped() as arena:
            if self.reading and np.isfinite(arena).all():  # quicker for a small one; but padding may hold anything
                return True
            return all(
                np.isfinite(piece).all() for name in names for piece in self.kernels.variables[name].stored(arena)
            )

    def is_from(self, arrays: dict[str, Array]) -> bool:
        return self.made_from is not None and all(arrays[name] is array for name, array in self.made_from.items())


class ResidentState(MutableMapping[str, Array]):
    """At most one copy is ahead of the host: the one that trained last."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self.arrays = dict(arrays)
        self.ahead: DeviceCopy | None = None
        self.changes = 0

    def prepare(self, copy: DeviceCopy) -> None:
        """Brings a copy up to date, just before its routine runs."""
        if self.ahead is not copy or not copy.is_from(self.arrays):
            self._catch_up()
            if not copy.is_from(self.arrays):
                copy.upload(self.arrays)
        if copy.writes:
            self.ahead, copy.reading = copy, None
            self.changes += 1

    def snapshot(self) -> Callable[[], None]:
        arrays, newer = dict(self.arrays), self.ahead.back_up() if self.ahead else dict

        def restore() -> None:
            if self.ahead:
                self.ahead.made_from = None
            self.arrays, self.ahead = arrays | newer(), None
            self.changes += 1

        return restore

    def is_finite(self, names: Iterable[str]) -> bool:
        on_device = {name for name in names if self.ahead and name in self.ahead.writes}
        on_host = all(np.isfinite(self.arrays[name]).all() for name in names if name not in on_device)
        return on_host and (self.ahead is None or not on_device or self.ahead.is_finite(on_device))

    def _catch_up(self, name: str | None = None) -> None:
        if self.ahead and (name is None or name in self.ahead.writes):
            self.arrays |= self.ahead.download()
            self.ahead = None

    def __getitem__(self, name: str) -> Array:
        self._catch_up(name)
        return self.arrays[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self.arrays else default

    def __setitem__(self, name: str, value: Array) -> None:
        self._catch_up(name)
        self.arrays[name] = value
        self.changes += 1

    def __delitem__(self, name: str) -> None:
        self._catch_up(name)
        del self.arrays[name]
        self.changes += 1

    def __contains__(self, name: object) -> bool:
        return name in self.arrays

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.arrays))

    def __len__(self) -> int:
        return len(self.arrays)
