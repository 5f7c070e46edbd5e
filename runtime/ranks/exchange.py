"""What kernels that split a batch need from the host."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pyopencl as cl

from backpass.runtime.opencl.queue import Queue
from backpass.runtime.ranks.world import world


@dataclass(frozen=True)
class RankExchanges:
    waves: dict[int, range]  # the scratch that ranks add up before each

    def own_rows(self, rows: int) -> int:
        return -(-rows // world().size)

    def defines(self) -> tuple[str, ...]:
        return f"-DRANK={world().rank}", f"-DRANKS={world().size}"

    def scratch(self, queue: Queue, size: int) -> cl.Buffer:
        """A CPU's kernels can work in memory that the other ranks see."""
        shared = world().shared_memory(size) if all(world().gather(queue.device.is_cpu)) else None
        return queue.buffer(size) if shared is None else queue.over(shared, writable=True)

    def add_up_before(self, wave: int, queue: Queue, scratch: cl.Buffer, real: Any) -> None:
        """Waits for the kernels so far. On a CPU, mapping copies nothing."""
        if elements := self.waves.get(wave):
            flags = cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
            offset = elements.start * np.dtype(real).itemsize
            part, _ = cl.enqueue_map_buffer(queue.handle, scratch, flags, offset, (len(elements),), real)
            with part.base:
                world().add_up(part)
