"""A world of several ranks. Importing this starts MPI."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING, cast

from mpi4py import MPI
from mpi4py.util import pkl5

from backpass.runtime.ranks.collectives import T, World

if TYPE_CHECKING:
    from backpass.base.functions import Array
    from backpass.runtime.ranks.window import Window


class MPIWorld(World):
    def __init__(self) -> None:
        # Its own communicators, so that nothing here can be taken for a message of the user's program.
        self.ranks, self.endings = pkl5.Intracomm(MPI.COMM_WORLD.Dup()), MPI.COMM_WORLD.Dup()
        self.rank, self.size = self.ranks.rank, self.ranks.size
        self.is_one_machine = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED).size == self.size
        self.windows: list[Window] = []

    def gather(self, value: T) -> list[T]:
        return MPI.Intracomm.allgather(self.ranks, value)

    def from_first(self, value: T) -> T:
        return cast(T, self.ranks.bcast(value))

    def add_up(self, array: Array) -> None:
        if window := next((window for window in self.windows if window.holds(array)), None):
            window.add_up(array)
        else:
            self.ranks.Allreduce(MPI.IN_PLACE, array)

    def shared_memory(self, size: int) -> Array | None:
        from backpass.runtime.ranks.window import Window, has_room  # NumPy loads only once the cores are shared out

        for window in [window for window in self.windows if all(self.gather(window.lent() is None))]:
            self.windows.remove(window)
            window.free()
        if not (self.is_one_machine and self.from_first(has_room(size * self.size))):
            return None
        self.windows.append(Window(self.ranks, size))
        return self.windows[-1].lend()

    def all_arrive(self, seconds: float) -> bool:
        arrival, deadline = self.endings.Ibarrier(), time.monotonic() + seconds
        while not arrival.Test():
            if time.monotonic() > deadline:
                return False
            time.sleep(0.001)
        return True

    def abort(self, status: int) -> None:
        MPI.COMM_WORLD.Abort(status)
