"""Shares a machine's cores out among its ranks, where the launcher has not."""

import os
import socket

from backpass.runtime.ranks.world import world


def own_cores() -> list[int]:
    """Every rank must ask. Those that may run on the same cores get an equal part each, and at least one."""
    cores = sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))
    place, ranks = (socket.gethostname(), cores), world()
    sharers = [rank for rank, other in enumerate(ranks.gather(place)) if other == place]
    first = len(cores) * sharers.index(ranks.rank) // len(sharers)
    return cores[first : first + max(len(cores) // len(sharers), 1)]


def keep_to_own_cores() -> None:
    """Before NumPy and OpenCL are loaded, since each starts a thread for every core that it sees."""
    if world().size == 1:
        return
    cores = own_cores()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    os.environ.setdefault("POCL_MAX_PTHREAD_COUNT", str(len(cores)))
