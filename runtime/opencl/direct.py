"""Runs one batch of a routine on the calling thread. Waking the driver's threads takes longer than a few rows do.

This goes beyond OpenCL. PoCL loads a CPU's kernel into the process as a shared library, whose work-group function takes
an array of pointers to the arguments, a context and the group's three numbers. No other driver gets such a call.
"""

import ctypes
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np
import pyopencl as cl

from backpass.runtime.core.clock import Clock
from backpass.runtime.opencl.job import OpenCLJob
from backpass.runtime.opencl.queue import device_errors

KERNEL = "run_directly"
TESTED_VERSIONS = ("3.1", "5.0", "6.0", "7.1")  # of PoCL; any other might call its kernels in another way
SPARE_WORDS = 32  # in the kernel's description of a batch, beside one for each input and output
CONTEXT_WORDS = 64  # sizes and offsets, none of which this kernel asks for
MARK = 0x5EED_5EED_5EED_5EED  # no address or count, so it shows where the seed lies


@device_errors()
def direct_call(job: OpenCLJob, clock: Clock) -> tuple[Callable[[], None], memoryview] | None:
    """A function that runs the job's only batch again, and the word that it takes the seed from.

    It keeps the job's memory, and needs the state unchanged.
    """
    kernels, program = job.loaded.kernels, job.launcher.program
    if not (
        job.queue.device.pocl_version in TESTED_VERSIONS
        and KERNEL in str(program.get_info(cl.program_info.KERNEL_NAMES)).split(";")
    ):
        return None
    handover = np.zeros(SPARE_WORDS + len(kernels.inputs) + len(kernels.outputs), np.uint64)
    buffer = job.queue.over(handover, writable=True)
    job.hand_over(replace(clock, seed=MARK), buffer)
    job.queue.device.require_room_to_build(kernels.source)
    cl.Kernel(program, KERNEL)(job.queue.handle, (1,), (1,), buffer).wait()
    function = getattr(_pinned(_library_of(int(handover[0]))), f"_pocl_kernel_{KERNEL}_workgroup", None)
    if function is None or MARK not in handover.tolist():
        return None
    function.restype = None
    argument, context = ctypes.c_void_p(handover.ctypes.data), (ctypes.c_uint64 * CONTEXT_WORDS)(*[1] * CONTEXT_WORDS)
    call = partial(function, (ctypes.c_void_p * 1)(ctypes.addressof(argument)), context, *[ctypes.c_uint64(0)] * 3)
    vars(call)["memory"] = job, handover, argument
    return call, handover[handover.tolist().index(MARK) :].data


def _library_of(address: int) -> bytes | None:
    info = (ctypes.c_char_p * 4)()  # dladdr's four pointers, of which the first is the file's name
    found: bytes | None = info[0] if ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info) else None
    return found


@cache
def _pinned(library: bytes | None) -> ctypes.CDLL | None:
    """PoCL unloads the kernels that it has not run for longest."""
    try:
        return ctypes.CDLL(os.fsdecode(library), os.RTLD_NOLOAD) if library else None
    except OSError:
        return None
