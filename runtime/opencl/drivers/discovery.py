"""OpenCL devices: listing them, building programs for them, and proving that they work."""

import ctypes
import math
import os
import re
import tempfile
import threading
import warnings
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
import pyopencl as cl

from backpass.base.disk_cache import forget_one, remembered
from backpass.base.errors import FORKED, DeviceError
from backpass.runtime.opencl.drivers.loader import all_drivers_visible
from backpass.runtime.streaming import memory

# It uses what generated kernels rely on: a global offset, and 64-bit integers.
TRIAL_KERNEL = """
__kernel void trial(__global float *values) {
    const size_t i = get_global_id(0);
    values[i] = fma(values[i], values[i], (float)mul_hi((ulong)get_global_offset(1), 1UL << 63));
}
"""
# What a driver's compiler takes, as measured with PoCL: once, by version, and then for each program.
COMPILER_BYTES, USUAL_COMPILER_BYTES = {"3.1": 120 * memory.MB}, 340 * memory.MB
PROGRAM_BYTES, BYTES_FOR_A_CHARACTER = 24 * memory.MB, 100
RAN_OUT = "the OpenCL driver ran out of memory while it built a kernel; free some, or use the device numpy"
# Threads start the driver and build one at a time: both change what the whole process shares.
_SETTING_UP = threading.RLock()


class OpenCLDevice:
    def __init__(self, handle: cl.Device) -> None:
        self.handle = handle
        self.is_gpu = bool(handle.type & cl.device_type.GPU)
        # A simulator such as Oclgrind claims every type at once.
        self.is_cpu = bool(handle.type & cl.device_type.CPU) and not self.is_gpu
        self.is_pocl = handle.platform.name == "Portable Computing Language"
        self.pocl_version = handle.driver_version.partition("+")[0] if self.is_pocl else None  # as in "3.1+debian"
        self.cores: int = handle.max_compute_units
        if self.is_cpu and hasattr(os, "sched_getaffinity"):
            self.cores = min(self.cores, len(os.sched_getaffinity(0)))
        # This is how joblib, Dask and job schedulers give each of their processes a share of the cores.
        if self.is_cpu and (share := re.match(r"[1-9][0-9]{0,8}", os.environ.get("OMP_NUM_THREADS", ""))):
            self.cores = min(self.cores, int(share[0]))
        # A CPU runs a group's items one after another anyway, and PoCL can take minutes over a kernel's barriers.
        self.most_items: int = 1 if self.is_cpu else handle.max_work_group_size
        self.vector_bytes: int = 4 * handle.native_vector_width_float
        self.memory: int = handle.global_mem_size
        self.largest_buffer: int = handle.max_mem_alloc_size
        self.argument_bytes: int = handle.max_parameter_size
        self.gpu_maker: int | None = handle.vendor_id if self.is_gpu else None  # its PCI number
        self.has_float64 = "cl_khr_fp64" in handle.extensions.split()
        self._process = os.getpid()
        self._context: cl.Context | None = None
        self._has_run_out = False
        self._compiler_bytes = COMPILER_BYTES.get(self.pocl_version or "", USUAL_COMPILER_BYTES)  # yet to be taken

    @property
    def is_forked(self) -> bool:
        return os.getpid() != self._process

    @property
    def context(self) -> cl.Context:
        if self.is_forked:
            raise DeviceError(FORKED)
        return self._context or self._new_context()

    def _new_context(self) -> cl.Context:
        with _SETTING_UP:
            self._context = self._context or cl.Context([self.handle])
            self._set_aside(taken=0)
            return self._context

    @property
    def description(self) -> str:
        name, driver = self.handle.name.strip(), self.handle.platform.name.strip()
        if self.is_pocl:
            name = re.sub(r"^(?:[a-z0-9_]+-)+", "", name)  # as in "cpu-haswell-AMD EPYC"
            driver = f"PoCL {self.pocl_version}"
        unit = "core" if self.is_cpu else "compute unit"
        return f"{name}, {driver}, {self.cores} {unit}{'' if self.cores == 1 else 's'}"

    @property
    def identity(self) -> tuple[str, ...]:
        """The same in every process, until the device or its driver changes."""
        return self.handle.name, self.handle.platform.name, self.handle.platform.version, self.handle.driver_version

    @property
    def rank(self) -> tuple[bool, bool, int]:
        """Greater for the device that is likely to be faster."""
        is_discrete = self.is_gpu and not self.handle.host_unified_memory
        return self.is_gpu, is_discrete, self.cores

    def _set_aside(self, taken: int) -> None:
        """A build that comes from the driver's cache takes nothing, and leaves it all for a later one."""
        self._compiler_bytes = max(self._compiler_bytes - taken, 0)
        memory.set_aside["building kernels"] = self._compiler_bytes + 2 * PROGRAM_BYTES

    def require_room_to_build(self, source: str) -> None:
        """PoCL hangs or aborts if it runs out, both in a build and in a kernel's first launch, which finishes it."""
        if self._has_run_out:
            raise DeviceError(RAN_OUT)
        memory.require(self._compiler_bytes + PROGRAM_BYTES + BYTES_FOR_A_CHARACTER * len(source), "building a kernel")

    def build(self, source: str, options: list[str]) -> cl.Program:
        try:
            # -w stops what the compiler prints by itself; the filter stops pyopencl's report of a build log.
            program = cl.Program(self.context, source)
            with _SETTING_UP, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
                self.require_room_to_build(source)
                before = memory.under_caps()
                try:
                    program.build(["-w", *options])
                except MemoryError:
                    # PoCL still holds its locks, so freeing this program, or building another, would never end.
                    ctypes.pythonapi.Py_IncRef(ctypes.py_object(program))
                    self._has_run_out = True
                    raise DeviceError(RAN_OUT) from None
                self._set_aside(taken=int(before - memory.under_caps()) if before < math.inf else 0)
                return program
        except cl.Error as error:
            self.forget_trial()
            with tempfile.NamedTemporaryFile(
                "w", encoding="utf-8", prefix="backpass-build-", suffix=".log", delete=False
            ) as log:
                # The source comes first, so that the compiler's line numbers are the log's.
                log.write(f"{source}\n\n---- build log: {self.description} ----\n{error}\n")
            raise DeviceError(
                f"the OpenCL driver could not build a kernel; the source and the build log are in {log.name}"
            ) from error

    @cached_property
    def fault(self) -> str | None:
        """Why the device cannot be used, or None."""
        try:
            self._try()
        except (cl.Error, DeviceError) as error:
            return " ".join(str(error).split())
        return None

    def forget_trial(self) -> None:
        """Called when the driver fails, since it may have broken since it passed."""

    def _try(self) -> None:
        """Some drivers list a device and then fail every build, and some run nothing and report no error."""
        values = np.arange(64, dtype=np.float32)
        expected = values * values + 1
        kernel = cl.Kernel(self.build(TRIAL_KERNEL, []), "trial")
        queue = cl.CommandQueue(self.context)
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (len(values), 1), (1, 1), (0, 2))
        cl.enqueue_copy(queue, values, buffer)
        if not np.array_equal(values, expected):
            raise DeviceError("a trial kernel gave a wrong result")


class RememberedDevice(OpenCLDevice):
    """A driver that has passed its trial, in any process, is tried again only after a failed build."""

    def _try(self) -> None:
        remembered("trials", (self.identity, TRIAL_KERNEL), super()._try)

    def forget_trial(self) -> None:
        forget_one("trials", (self.identity, TRIAL_KERNEL))


def list_devices() -> tuple[OpenCLDevice, ...]:
    return devices_of_all_drivers(RememberedDevice)


def devices_of_all_drivers(kind: Callable[[cl.Device], OpenCLDevice]) -> tuple[OpenCLDevice, ...]:
    """Not yet proven."""
    with _SETTING_UP:
        return _devices(kind)


@cache
def _devices(kind: Callable[[cl.Device], OpenCLDevice]) -> tuple[OpenCLDevice, ...]:
    with all_drivers_visible():
        try:
            platforms = cl.get_platforms()
        except cl.Error:  # how the loader says that there is no driver
            return ()
    devices: list[OpenCLDevice] = []
    for platform in platforms:
        try:
            devices += [kind(handle) for handle in platform.get_devices()]
        except cl.Error:  # a driver left behind by absent hardware must not hide the others
            continue
    return tuple(devices)
