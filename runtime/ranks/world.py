"""Joins the processes that were launched together."""

import os
from functools import cache

from backpass.base.errors import Error
from backpass.runtime.ranks.collectives import World
from backpass.runtime.ranks.launch import ALONE, launched_ranks

GO_ALONE = f"for separate runs, set {ALONE}=1"


@cache
def world() -> World:
    """This process's `rank`, and the `size` of the job: 0 and 1 outside `mpiexec`."""
    expected = launched_ranks()
    if expected == 1 or os.environ.get(ALONE, "0") not in ("", "0"):
        return World()
    from backpass.base.extras import needing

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
