"""The processes that were launched together. Every one of them must make the same calls here, in the same order."""

from __future__ import annotations

import os
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from backpass.runtime.core.errors import Error
from backpass.runtime.ranks.launch import ALONE, launched_ranks

if TYPE_CHECKING:
    from backpass.runtime.core.functions import Array

T = TypeVar("T")
GO_ALONE = f"for separate runs, set {ALONE}=1"


class World:
    """A process on its own."""

    rank, size = 0, 1

    def gather(self, value: T) -> list[T]:
        """Each rank's value, in the order of the ranks."""
        return [value]

    def from_first(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def add_up(self, array: Array) -> None:
        """Replaces a contiguous array with its sum over the ranks."""

    def shared_memory(self, size: int) -> Array | None:
        """Bytes in which `add_up` is quicker, if the ranks are on one machine and it has the room."""
        return None

    def all_arrive(self, seconds: float) -> bool:
        """Whether every rank makes this call in time. It alone is safe when the others may be anywhere."""
        return True

    def abort(self, status: int) -> None:
        """Ends every rank."""
        raise SystemExit(status)


@cache
def world() -> World:
    expected = launched_ranks()
    if expected == 1 or os.environ.get(ALONE, "0") not in ("", "0"):
        return World()
    from backpass.runtime.extras import needing

    try:
        with needing("mpi", f"running as one of {expected} ranks (or, {GO_ALONE})"):
            from backpass.runtime.ranks.mpi import MPIWorld
    except RuntimeError as error:  # mpi4py found no MPI library
        raise Error(f"mpi4py could not start ({' '.join(str(error).split())}); install MPICH or Open MPI") from None
    joined = MPIWorld()
    if joined.size != expected:
        raise Error(
            f"{expected} ranks were launched, but MPI sees {joined.size}; use the mpiexec of the library that mpi4py "
            f"loads, or one of `srun --mpi=list`; {GO_ALONE}"
        )
    return joined


def go_alone() -> None:
    """From now on this process is a world of its own, and so is any that it starts."""
    os.environ[ALONE] = "1"
    world.cache_clear()
