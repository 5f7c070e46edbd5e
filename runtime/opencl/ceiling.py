"""Measures how fast a device multiplies and adds, when it does nothing else."""

import time

import numpy as np
import pyopencl as cl

from backpass.runtime.opencl.drivers.discovery import OpenCLDevice
from backpass.runtime.opencl.queue import Queue, device_errors

CHAINS = 12  # enough to hide each one's latency, and few enough for sixteen registers
SOURCE = """
#define UNROLLED _Pragma("unroll")
kernel void chains(global float *result, float factor, int rounds) {
    VEC sums[CHAINS], total = 0;
    UNROLLED for (int chain = 0; chain < CHAINS; chain++) sums[chain] = (VEC)(factor * (chain + get_global_id(0)));
    for (int done = 0; done < rounds; done++)
        UNROLLED for (int chain = 0; chain < CHAINS; chain++) sums[chain] = fma(sums[chain], (VEC)(factor), (VEC)(1));
    UNROLLED for (int chain = 0; chain < CHAINS; chain++) total += sums[chain];
    if (factor < 0) *(global VEC *)result += total;
}
"""
SECONDS_PER_TRIAL, TRIALS = 0.02, 8


@device_errors()
def measure_ceiling(device: OpenCLDevice) -> float:
    """Floating-point operations a second, in float32: the best of a few trials."""
    lanes = min(16, device.vector_bytes // 4) if device.is_cpu else 1
    group = min(256, device.most_items)
    items = device.cores * (1 if device.is_cpu else 8 * group)
    program = device.build(SOURCE, [f"-DVEC=float{lanes if lanes > 1 else ''}", f"-DCHAINS={CHAINS}"])
    kernel, queue = cl.Kernel(program, "chains"), Queue(device)
    result = queue.buffer(0)

    def seconds(rounds: int) -> float:
        started = time.perf_counter()
        kernel(queue.handle, (items,), (group,), result, np.float32(0.5), np.int32(rounds)).wait()
        return time.perf_counter() - started

    rounds = 1024
    seconds(rounds)  # a first launch may finish the build
    while seconds(rounds) < SECONDS_PER_TRIAL and rounds < 2**30:
        rounds *= 2
    return 2 * CHAINS * lanes * items * rounds / min(seconds(rounds) for _ in range(TRIALS))
