"""Memory that the ranks of one machine share, so that they add it up where it lies.

An all-reduce passes each byte through the MPI library's own buffers, on its way to another rank and on its way back.
"""

import mmap
import os
import shutil
import weakref
from typing import cast

import numpy as np
from mpi4py import MPI

from backpass.base.functions import Array

BACKING_FOLDER = "/dev/shm"
BYTES_AT_ONCE = 2**17  # a sum is handed out while it is still in the cache


def has_room(size: int) -> bool:
    """MPI grants more than there is, and a container has little. MPI's own buffers need some too."""
    return os.path.isdir(BACKING_FOLDER) and 2 * size < shutil.disk_usage(BACKING_FOLDER).free


class Window:
    """An equal part for each rank."""

    def __init__(self, ranks: MPI.Intracomm, size: int) -> None:
        self.ranks, self.handle = ranks, MPI.Win.Allocate_shared(size + mmap.PAGESIZE, comm=ranks)
        self.handle.Lock_all()
        parts = (
            np.frombuffer(cast(memoryview, self.handle.Shared_query(rank)[0]), np.uint8) for rank in range(ranks.size)
        )
        self.parts = [part[-part.ctypes.data % mmap.PAGESIZE :][:size] for part in parts]
        self.own = self.parts[ranks.rank]

    def lend(self) -> Array:
        """This rank's part, which is in use for as long as the array or a view of it is kept."""
        lent = np.frombuffer(self.own.data, np.uint8)
        self.lent = weakref.ref(lent)
        return lent

    def holds(self, array: Array) -> bool:
        return np.may_share_memory(array, self.own)

    def free(self) -> None:
        self.handle.Unlock_all()
        self.handle.Free()

    @np.errstate(all="ignore")
    def add_up(self, array: Array) -> None:
        """Each rank sums one slice of the array, which lies at the same place in every part."""
        rank, size, start = self.ranks.rank, self.ranks.size, array.ctypes.data - self.own.ctypes.data
        slices = [
            np.array_split(part[start : start + array.nbytes].view(array.dtype), size)[rank] for part in self.parts
        ]
        total, step = slices.pop(rank), BYTES_AT_ONCE // array.itemsize
        self._wait_for_all()
        for piece in (slice(first, first + step) for first in range(0, len(total), step)):
            for other in slices:
                np.add(total[piece], other[piece], out=total[piece])
            for other in slices:
                other[piece] = total[piece]
        self._wait_for_all()

    def _wait_for_all(self) -> None:
        self.handle.Sync()
        self.ranks.Barrier()
        self.handle.Sync()
