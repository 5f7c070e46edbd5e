"""Trains many runs of one module in the same launches. Each has an engine of its own, for a task of `in_lock_step`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from backpass.base.functions import Array
from backpass.runtime.core.clock import Clock
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.engine import Job, Sums
from backpass.runtime.core.lazy import row_bytes
from backpass.runtime.core.order import Order
from backpass.runtime.core.spec import ModelSpec, Routine
from backpass.runtime.opencl.capacity import MOST_COUNTED, ORDER_BYTES, SHARE_FOR_DATA
from backpass.runtime.opencl.drivers.discovery import OpenCLDevice
from backpass.runtime.opencl.engine import OpenCLEngine
from backpass.runtime.opencl.kernels import Kernels
from backpass.runtime.opencl.launcher import Launcher
from backpass.runtime.opencl.queue import Queue, device_errors
from backpass.runtime.sweeps.lock_step import gathered
from backpass.runtime.sweeps.run_memory import SweepCopy, SweepMemory, line_length

MOST_LANES = 512
# The host holds several copies of the runs' weights too, so even a large device gives them only so much.
SHARE_FOR_LANES, MOST_BYTES = 0.1, 2**29


def lanes_that_fit(spec: ModelSpec, data: Sequence[Dataset], device: OpenCLDevice) -> int:
    """How many runs can train at once on these rows, which must all be on the device."""
    sizes = [part.stored_rows * row_bytes(part.stored(name)) for part in data for name in part.given]
    is_too_much = sum(sizes) > SHARE_FOR_DATA * device.memory or max(sizes, default=0) > device.largest_buffer
    if is_too_much or any(part.is_lazy for part in data) or (spec.real == np.float64 and not device.has_float64):
        return 1  # an ordinary engine streams the rows, or says what is wrong
    rows = sum(part.rows for part in data)
    each = ORDER_BYTES * rows
    for routine in (*spec.data_means, *(each for stage in spec.stages for each in (stage.step, stage.evaluate))):
        kernels: Kernels = routine.code
        batch = rows if routine.whole_batch else kernels.rows
        if batch * kernels.row_loop > MOST_COUNTED:
            return 1
        each += kernels.bytes_of("state") + kernels.scratch_bytes(batch)
    room = min(int(SHARE_FOR_LANES * device.memory), device.largest_buffer, MOST_BYTES)
    return max(min(room // each, MOST_LANES), 1)


class SideBySide:
    """What the runs share."""

    def __init__(self, device: OpenCLDevice, lanes: int) -> None:
        self.queue, self.lanes = Queue(device), lanes
        self._memories: dict[Kernels, SweepMemory] = {}
        self._ports: dict[int, tuple[Array, cl.Buffer]] = {}
        self._crews: dict[tuple[object, ...], Crew] = {}

    def close(self) -> None:
        """A CPU's kernels use the arrays in place, so those must outlive them, even after Ctrl-C."""
        self.queue.handle.finish()

    def memory(self, kernels: Kernels) -> SweepMemory:
        if kernels not in self._memories:
            self._memories[kernels] = SweepMemory(kernels, self.queue, self.lanes)
        return self._memories[kernels]

    def crew(self, kernels: Kernels, inputs: list[Array], batch: int) -> "Crew":
        key = (kernels, batch, *map(id, inputs))
        if key not in self._crews:
            for array in inputs:
                if id(array) not in self._ports:
                    self._ports[id(array)] = array, self.queue.over(array, writable=False)
            launcher = Launcher(kernels, self.queue, tuple(array.dtype.name for array in inputs), side_by_side=True)
            ports = [self._ports[id(array)][1] for array in inputs]
            self._crews[key] = Crew(self.memory(kernels), launcher, ports, batch)
        return self._crews[key]


class SweepEngine(OpenCLEngine):
    def __init__(self, state: dict[str, Array], shared: SideBySide, lane: int) -> None:
        super().__init__(state, shared.queue.device)
        self.shared, self.lane, self.queue = shared, lane, shared.queue
        self._copies: dict[Kernels, SweepCopy] = {}

    def job(self, routine: Routine, data: Dataset, batch: int | None, training: bool = False) -> Job:
        kernels: Kernels = routine.code
        if kernels.outputs:  # where persistent chains start, which each run asks only once
            return super().job(routine, data, batch, training)
        with device_errors():
            if kernels not in self._copies:
                self._copies[kernels] = SweepCopy(self.shared.memory(kernels), self.lane)
            crew = self.shared.crew(
                kernels, [np.asarray(data.stored(key)) for key in kernels.inputs], min(batch or kernels.rows, data.rows)
            )
        return SweepJob(crew, self, self._copies[kernels], data)


@dataclass(eq=False)
class Pass:
    """The row orders and the sums of the runs that began a pass together."""

    orders: cl.Buffer
    sums: cl.Buffer
    shape: tuple[int, int]


@dataclass
class Totals:
    """The sums of a pass after one launch, on their way to the host."""

    kernels: Kernels
    lines: Array
    copied: cl.Event
    by_name: dict[str, Array] = field(default_factory=dict)

    def of(self, position: int) -> dict[str, Array]:
        if not self.by_name:
            with device_errors():
                self.copied.wait()
            precise, places = self.lines.astype(np.float64), np.arange(self.lines.shape[1])
            self.by_name = {name: precise[:, slot.get(places)] for name, slot in self.kernels.sums.items()}
        return {name: totals[position] for name, totals in self.by_name.items()}


class Terms(NamedTuple):
    """What runs must have in common to share a launch."""

    under_way: Pass | None
    rows: int
    stream: int
    first_row: int
    start: int
    stop: int


class Crew:
    """One routine with its data, for all the runs."""

    def __init__(self, memory: SweepMemory, launcher: Launcher, ports: list[cl.Buffer], batch: int) -> None:
        self.memory, self.launcher, self.ports, self.batch = memory, launcher, ports, batch
        self.kernels, self.queue, lanes = memory.kernels, memory.queue, len(memory.mirror)
        self.seconds_per_step = self.kernels.seconds_per_step * -(-lanes // self.queue.device.cores)
        self.scratch_length = line_length(self.kernels, self.kernels.scratch_bytes(batch))
        self.scratch = self.queue.zero(self.queue.buffer(lanes * self.scratch_length * memory.mirror.itemsize))

    @device_errors()
    def serve(self, terms: Terms, jobs: list["SweepJob"]) -> None:
        shared = terms.under_way or self._begin(jobs, terms.rows)
        table = self.queue.holding(np.array([self._line(job, shared) for job in jobs], np.uint64))
        fixed = (self.memory.for_launch(), shared.sums, self.scratch, shared.orders)
        clock, rows = Clock(0, terms.stream, 0, 0, terms.first_row), range(terms.start, terms.stop, self.batch)
        self.launcher.launch(fixed, [*self.ports, table], clock, rows, len(jobs))
        lines = np.empty(shared.shape, self.kernels.real)
        totals = Totals(self.kernels, lines, cl.enqueue_copy(self.queue.handle, lines, shared.sums, is_blocking=False))
        for job in jobs:
            job.under_way, job.totals = shared, totals

    def _begin(self, jobs: list["SweepJob"], rows: int) -> Pass:
        orders = np.empty((len(jobs), rows), np.int32)
        for position, job in enumerate(jobs):
            job.position, orders[position] = position, job.places()
        shape = (len(jobs), line_length(self.kernels, self.kernels.bytes_of("sums")))
        return Pass(self.queue.holding(orders), self.queue.holding(np.zeros(shape, self.kernels.real)), shape)

    def _line(self, job: "SweepJob", shared: Pass) -> Iterable[int]:
        """The columns that the kernels' `OWN` reads."""
        lane, position, clock = job.copy.lane, job.position, job.clock
        memory = (lane * len(self.memory.blank), position * shared.shape[1], lane * self.scratch_length)
        return (*memory, clock.seed, clock.epoch, position * job.data.rows, clock.step, clock.last_step)


class SweepJob:
    clock: Clock
    position: int  # among the runs of its pass
    totals: Totals

    def __init__(self, crew: Crew, engine: SweepEngine, copy: SweepCopy, data: Dataset) -> None:
        self.crew, self.state, self.copy, self.data = crew, engine.resident, copy, data
        self.seconds_per_step = crew.seconds_per_step

    def begin(self, order: Order | None) -> None:
        self.order = order
        self.under_way: Pass | None = None

    def places(self) -> Array:
        return np.asarray(self.data.places(np.arange(self.data.rows) if self.order is None else self.order[:]))

    def run(self, clock: Clock, start: int, stop: int) -> None:
        self.state.prepare(self.copy)
        self.clock = clock
        terms = Terms(self.under_way, self.data.rows, clock.stream, clock.first_row, start, stop)
        gathered(self.crew.serve, terms, self)

    def sums(self) -> Sums:
        totals, position = self.totals, self.position
        return lambda: totals.of(position)

    def outputs(self) -> dict[str, Array]:
        return {}
