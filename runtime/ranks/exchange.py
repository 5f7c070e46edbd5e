"""What kernels that split a batch need from the host."""

from typing import Any, cast

import numpy as np
import pyopencl as cl

from backpass.runtime.opencl.queue import Queue
from backpass.runtime.ranks.world import world


def buffer_to_add_up(queue: Queue, size: int) -> cl.Buffer:
    """A CPU's kernels can work in memory that the other ranks see."""
    shared = world().shared_memory(size) if all(world().gather(queue.device.is_cpu)) else None
    return queue.buffer(size) if shared is None else queue.over(shared, writable=True)


def add_up_on_device(queue: cl.CommandQueue, buffer: cl.Buffer, elements: range, real: Any) -> None:
    """Waits for the kernels so far. On a CPU, mapping copies nothing."""
    offset, flags = elements.start * np.dtype(real).itemsize, cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
    part, _ = cl.enqueue_map_buffer(queue, buffer, flags, offset, (len(elements),), real)
    with part.base:
        world().add_up(part)


def rank_defines() -> tuple[str, ...]:
    """What a kernel needs to pick its own rows of a batch."""
    return f"-DRANK={world().rank}", f"-DRANKS={world().size}"
