"""A world of several ranks. Importing this starts MPI."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, cast

from mpi4py import MPI
from mpi4py.util import pkl5

from backpass.runtime.ranks.world import T, World

if TYPE_CHECKING:
    from backpass.runtime.core.functions import Array


class MPIWorld(World):
    def __init__(self) -> None:
        # Its own communicators, so that nothing here can be taken for a message of the user's program.
        self.ranks, self.endings = pkl5.Intracomm(MPI.COMM_WORLD.Dup()), MPI.COMM_WORLD.Dup()
        self.rank, self.size = self.ranks.rank, self.ranks.size

    def gather(self, value: T) -> list[T]:
        return MPI.Intracomm.allgather(self.ranks, value)

    def from_first(self, value: T) -> T:
        return cast(T, self.ranks.bcast(value))

    def add_up(self, array: Array) -> None:
        self.ranks.Allreduce(MPI.IN_PLACE, array)

    def all_arrive(self, seconds: float) -> bool:
        arrival, deadline = self.endings.Ibarrier(), time.monotonic() + seconds
        while not arrival.Test():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
        return True

    def abort(self, status: int) -> None:
        MPI.COMM_WORLD.Abort(status)
