"""Builds a routine's kernels, and enqueues the launches of a run."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import repeat
from typing import cast

import numpy as np
import pyopencl as cl

from backpass.base.errors import DeviceError
from backpass.runtime.core.clock import Clock
from backpass.runtime.opencl.drivers.discovery import OpenCLDevice
from backpass.runtime.opencl.kernels import Kernels
from backpass.runtime.opencl.queue import Queue
from backpass.runtime.opencl.team_size import TeamSize

C_TYPES = {"uint8": "uchar", "int32": "int", "float32": "float", "float64": "double"}
SCALAR_TYPES = [np.uint64] * 6 + [np.int32] * 4
FIXED_BUFFERS = 5
COUNTER_BYTES = 128  # each on a cache line of its own
# Far below the two seconds after which a display's watchdog resets the device.
SECONDS_PER_LAUNCH = 0.25
MOST_WAVES_PER_LAUNCH = 2**18  # workers count their tickets in 32 bits


@lru_cache(maxsize=64)
def _program(device: OpenCLDevice, source: str, input_types: tuple[str, ...], defines: tuple[str, ...]) -> cl.Program:
    inputs = [f"-DINPUT{number}={C_TYPES[name]}" for number, name in enumerate(input_types)]
    # Adam's averages decay into the subnormal range, where some CPUs are a hundred times slower.
    options = ["-cl-denorms-are-zero"]
    # Otherwise a GPU may multiply by a reciprocal, and floor(41 / 41) comes out as 0.
    if device.handle.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.append("-cl-fp32-correctly-rounded-divide-sqrt")
    return device.build(source, [*options, *defines, *inputs])


def _check_arguments(kernels: Kernels, device: OpenCLDevice) -> None:
    """Each input and output is a pointer among the arguments, of which OpenCL promises only 1,024 bytes."""
    room = device.argument_bytes - sum(np.dtype(scalar).itemsize for scalar in SCALAR_TYPES)
    most, ports = room // (device.handle.address_bits // 8) - FIXED_BUFFERS, len(kernels.inputs) + len(kernels.outputs)
    if ports > most:
        raise DeviceError(
            f"{device.description} takes at most {most} inputs and outputs, but the model needs {ports}; "
            "join some into one array, or use the device numpy"
        )


class Launcher:
    def __init__(
        self, kernels: Kernels, queue: Queue, input_types: tuple[str, ...], side_by_side: bool = False
    ) -> None:
        """With `side_by_side`, a launch trains several models, whose table follows the other ports."""
        self.kernels, self.queue, self.side_by_side, device = kernels, queue, side_by_side, queue.device
        _check_arguments(kernels, device)
        # Only PoCL's threads are known to share memory, and to keep running once they have started.
        self.is_team = device.is_cpu and device.is_pocl and kernels.items is None
        self.groups = {name: groups for run, _ in kernels.launches for name, groups in run}
        self._proven: set[str] = set()
        self.team = None
        if self.is_team and side_by_side:
            self.groups = {"run": 1}
        elif self.is_team:
            self.team = TeamSize(min(self.groups["run"], device.cores), kernels.seconds_per_step)
        self.waves = sum(len(run) * times for run, times in kernels.launches)
        self.counters = queue.zero(queue.buffer((self.groups.get("run", 0) + 1) * COUNTER_BYTES))
        self._build(input_types, min(kernels.items or 1, device.most_items))

    def _build(self, input_types: tuple[str, ...], most_items: int) -> None:
        """A kernel that needs many registers may allow fewer items than its device does."""
        device, self.items = self.queue.device, 2 ** (most_items.bit_length() - 1)
        defines = (f"-DTEAM={int(self.is_team)}", f"-DITEMS={self.items}", *["-DSIDE_BY_SIDE"] * self.side_by_side)
        defines += self.kernels.exchanges.defines() if self.kernels.exchanges else ()
        self.program = program = _program(device, self.kernels.source, input_types, defines)
        self.built = {name: cl.Kernel(program, name) for name in self.groups}
        info = cl.kernel_work_group_info.WORK_GROUP_SIZE
        allowed = min(cast(int, kernel.get_work_group_info(info, device.handle)) for kernel in self.built.values())
        if allowed < self.items:
            self._build(input_types, allowed)
        for kernel in self.built.values():
            kernel.set_scalar_arg_dtypes([None] * (kernel.num_args - len(SCALAR_TYPES)) + SCALAR_TYPES)

    def _waves_at_once(self, batch: int, lanes: int) -> int:
        """Without a way for workers to wait for each other, each wave is a launch."""
        if self.kernels.exchanges or (not self.is_team and self.groups != {"run": 1}):
            return 1
        # A GPU's item that plays several threads takes so many times as long.
        played = 1 if self.queue.device.is_cpu else (self.kernels.items or 1) / self.items
        seconds = self.kernels.seconds_per_step * max(1, batch / self.kernels.rows) * played
        seconds *= -(-lanes // self.queue.device.cores)
        steps = SECONDS_PER_LAUNCH / (seconds + 1e-7)
        return self.waves * max(1, min(int(steps), MOST_WAVES_PER_LAUNCH // self.waves))

    def _names(self, steps: int) -> Iterator[str]:
        for _ in range(steps):
            for run, times in self.kernels.launches:
                for _ in range(times):
                    yield from (name for name, _ in run)

    def hand_over(self, buffers: Sequence[cl.Buffer], clock: Clock, rows: range) -> None:
        """Has a team's kernel describe its first batch, in the buffer that takes the place of the counters."""
        self._set_arguments(buffers, clock, rows, 0)
        self._enqueue("run", 1, 0)

    def _set_arguments(self, buffers: Sequence[cl.Buffer], clock: Clock, rows: range, at_once: int) -> None:
        time = (clock.seed, clock.stream, clock.step, clock.epoch, clock.last_step, clock.first_row)
        for kernel in self.built.values():
            kernel.set_args(*buffers, *time, rows.start, rows.stop, rows.step, at_once)

    def launch(
        self, fixed: Sequence[cl.Buffer], ports: Sequence[cl.Buffer], clock: Clock, rows: range, lanes: int = 1
    ) -> None:
        """Enqueues the batches that start at `rows`, and waits for nothing."""
        at_once = self._waves_at_once(rows.step, lanes)
        self._set_arguments((*fixed, self.counters, *ports), clock, rows, at_once)
        firsts = self._first_waves(len(rows), at_once, scratch=fixed[2])
        if self.team:
            for first in firsts:
                workers = self.team.choose()
                event = self._enqueue("run", workers, first)
                self.team.started(event, workers, min(at_once, len(rows) * self.waves - first) // self.waves)
            return
        names = self._names(len(rows)) if at_once == 1 else repeat("run")
        for first, name in zip(firsts, names, strict=False):
            self._enqueue(name, self.groups[name], first, lanes)

    def _first_waves(self, steps: int, at_once: int, scratch: cl.Buffer) -> Iterator[int]:
        """Of each launch. Where the ranks must add something up before one, that is done first."""
        for first in range(0, steps * self.waves, at_once):
            if self.kernels.exchanges:
                self.kernels.exchanges.add_up_before(first % self.waves, self.queue, scratch, self.kernels.real)
            yield first

    def _enqueue(self, name: str, groups: int, first_wave: int, lanes: int = 1) -> cl.Event:
        # Counted from 1, since PoCL builds a kernel once more for an offset of 0.
        sizes = (groups * self.items, 1, lanes), (self.items, 1, 1), (0, first_wave + 1, 0)
        if not self._proven:
            self.queue.device.require_room_to_build(self.kernels.source)
        event = cl.enqueue_nd_range_kernel(self.queue.handle, self.built[name], *sizes)
        if name not in self._proven:
            try:
                event.wait()  # a driver may finish the build only now, and then only this event tells of a failure
            except cl.Error:
                self.queue.device.forget_trial()
                raise
            self._proven.add(name)
        return event
