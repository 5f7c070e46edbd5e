"""What kernels that split a batch need from the host."""

from typing import Any

import numpy as np
import pyopencl as cl

from backpass.runtime.ranks.world import world


def add_up_on_device(queue: cl.CommandQueue, buffer: cl.Buffer, elements: range, real: Any) -> None:
    """Waits for the kernels so far. On a CPU, mapping copies nothing."""
    offset, flags = elements.start * np.dtype(real).itemsize, cl.map_flags.READ | cl.map_flags.WRITE
    part, _ = cl.enqueue_map_buffer(queue, buffer, flags, offset, (len(elements),), real)
    with part.base:
        world().add_up(part)


def rank_defines() -> tuple[str, ...]:
    """What a kernel needs to pick its own rows of a batch."""
    return f"-DRANK={world().rank}", f"-DRANKS={world().size}"
