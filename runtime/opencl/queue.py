"""A device's command queue, and the buffers that go through it."""

from contextlib import ContextDecorator
from typing import Any

import numpy as np
import pyopencl as cl

from backpass.base.errors import DeviceError
from backpass.base.functions import Array
from backpass.runtime.opencl.drivers.discovery import OpenCLDevice
from backpass.runtime.streaming import memory

SMALLEST_BUFFER = 128  # OpenCL has no empty ones
SPARE_BYTES = 2**24  # for the driver's own small allocations
COPIED = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
ZERO = np.zeros(1, np.uint32)


class device_errors(ContextDecorator):
    """A class, since one made from a generator costs microseconds at every use."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, cl.MemoryError):
            advice = "close other programs that use it, or try a smaller batch"
            raise DeviceError(f"the OpenCL device ran out of memory ({error}); {advice}") from error
        if isinstance(error, cl.Error):
            raise DeviceError(f"the OpenCL driver failed: {error}") from error


class Queue:
    def __init__(self, device: OpenCLDevice, timed: bool = False) -> None:
        self.device = device
        # A CPU's team is sized by how long its launches take.
        properties: Any = cl.command_queue_properties.PROFILING_ENABLE if timed or device.is_cpu else 0
        self.handle = cl.CommandQueue(device.context, properties=properties)

    def buffer(self, size: int, contents: Array | None = None, flags: int = COPIED) -> cl.Buffer:
        if size > memory.MB and self.device.is_cpu and not flags & cl.mem_flags.USE_HOST_PTR:
            memory.require(size + SPARE_BYTES, f"a buffer of {size // memory.MB:,} MB")
        if contents is None:
            return cl.Buffer(self.device.context, cl.mem_flags.READ_WRITE, max(size, SMALLEST_BUFFER))
        return cl.Buffer(self.device.context, flags, hostbuf=contents)

    def holding(self, contents: Array) -> cl.Buffer:
        """A small buffer that starts with a copy. It needs no command, each of which may wake a driver's thread."""
        return self.buffer(contents.nbytes, contents)

    def over(self, array: Array, writable: bool) -> cl.Buffer:
        """A CPU works on the host's array itself; any other device gets a copy."""
        access = cl.mem_flags.READ_WRITE if writable else cl.mem_flags.READ_ONLY
        if writable and not self.device.is_cpu:
            return self.buffer(array.nbytes)
        return self.buffer(
            array.nbytes,
            array,
            access | (cl.mem_flags.USE_HOST_PTR if self.device.is_cpu else cl.mem_flags.COPY_HOST_PTR),
        )

    def zero(self, buffer: cl.Buffer) -> cl.Buffer:
        cl.enqueue_fill_buffer(self.handle, buffer, ZERO, 0, buffer.size)
        return buffer
