"""One routine with its data, on an OpenCL device."""

from dataclasses import replace

import numpy as np
import pyopencl as cl

from backpass.base.functions import Array
from backpass.runtime.core.clock import Clock
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.engine import Sums
from backpass.runtime.core.order import Order
from backpass.runtime.opencl.feeds import PieceFeed, WholeFeed
from backpass.runtime.opencl.kernels import Kernels
from backpass.runtime.opencl.launcher import Launcher
from backpass.runtime.opencl.queue import Queue, device_errors
from backpass.runtime.opencl.residence import DeviceCopy, ResidentState


class Loaded:
    """What a routine keeps on the device from one job to the next."""

    def __init__(self, kernels: Kernels, queue: Queue) -> None:
        self.kernels, self.queue = kernels, queue
        self.copy = DeviceCopy(kernels, queue.handle, queue.buffer(kernels.bytes_of("state")))
        self._scratch: cl.Buffer | None = None
        self._launchers: dict[tuple[str, ...], Launcher] = {}

    def scratch(self, rows: int) -> cl.Buffer:
        """Only the usual batch's is kept: a far larger one may be needed just once."""
        size = self.kernels.scratch_bytes(rows)
        if self._scratch and size <= self._scratch.size:
            return self._scratch
        exchanges = self.kernels.exchanges
        scratch = self.queue.zero(exchanges.scratch(self.queue, size) if exchanges else self.queue.buffer(size))
        self._scratch = scratch if rows <= self.kernels.rows else self._scratch
        return scratch

    def launcher(self, input_types: tuple[str, ...]) -> Launcher:
        if input_types not in self._launchers:
            self._launchers[input_types] = Launcher(self.kernels, self.queue, input_types)
        return self._launchers[input_types]


class OpenCLJob:
    def __init__(self, loaded: Loaded, state: ResidentState, data: Dataset, batch: int, piece_rows: int | None) -> None:
        """With `piece_rows`, the data goes to the device in pieces of at most so many rows."""
        queue, kernels = loaded.queue, loaded.kernels
        self.loaded, self.state, self.queue, self.batch = loaded, state, queue, batch
        self.seconds_per_step = kernels.seconds_per_step
        self.launcher = loaded.launcher(tuple(data.stored(key).dtype.name for key in kernels.inputs))
        self.results = {name: np.empty((data.rows, *shape), kernels.real) for name, shape in kernels.outputs.items()}
        outputs = list(self.results.values())
        self.feed = (
            WholeFeed(queue, data, kernels.inputs, outputs)
            if piece_rows is None
            else PieceFeed(queue, data, kernels.inputs, outputs, batch, piece_rows)
        )
        self.scratch = loaded.scratch(batch)
        self.zeros = np.zeros(kernels.sizes["sums"] + 1, kernels.real)

    def __del__(self) -> None:
        # A CPU's kernels use the arrays in place, so those must outlive them, even after Ctrl-C.
        if not self.queue.device.is_forked:
            self.queue.handle.finish()

    @device_errors()
    def begin(self, order: Order | None) -> None:
        self.feed.begin(order)
        self.sums_buffer = self.queue.holding(self.zeros)

    @device_errors()
    def run(self, clock: Clock, start: int, stop: int) -> None:
        self.state.prepare(self.loaded.copy)
        fixed, takes_steps = (self.loaded.copy.buffer, self.sums_buffer, self.scratch), bool(self.loaded.kernels.writes)
        done = 0
        for some in self.feed.batches(clock, range(start, stop, self.batch)):
            now = replace(some.clock, step=clock.step + done) if takes_steps and done else some.clock
            self.launcher.launch((*fixed, some.order), some.ports, now, some.rows)
            done += len(some.rows)

    @device_errors()
    def hand_over(self, clock: Clock, into: cl.Buffer) -> None:
        """For a job of one batch, which from now on has a scratch of its own."""
        self.state.prepare(self.loaded.copy)
        self.begin(None)
        self.scratch = self.queue.zero(self.queue.buffer(self.loaded.kernels.scratch_bytes(self.batch)))
        [some] = self.feed.batches(clock, range(0, self.batch, self.batch))
        fixed = (self.loaded.copy.buffer, self.sums_buffer, self.scratch, some.order)
        self.launcher.hand_over((*fixed, into, *some.ports), some.clock, some.rows)

    @device_errors()
    def sums(self) -> Sums:
        self.loaded.copy.read_ahead()
        totals = np.empty_like(self.zeros)
        copied = cl.enqueue_copy(self.queue.handle, totals, self.sums_buffer, is_blocking=False)

        @device_errors()
        def wait() -> dict[str, Array]:
            copied.wait()
            precise = totals.astype(np.float64)
            return {name: slot.get(precise) for name, slot in self.loaded.kernels.sums.items()}

        return wait

    @device_errors()
    def outputs(self) -> dict[str, Array]:
        self.feed.fetch()
        return self.results
