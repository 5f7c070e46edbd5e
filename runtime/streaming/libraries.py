"""Makes room for native libraries under `ulimit -d` or `ulimit -v`, where one that runs short aborts or hangs.

Sizes were measured on x86-64 Linux, from VmData and VmSize, and rounded up.
"""

import os
import sys
from typing import NamedTuple

from backpass.runtime.streaming import memory
from backpass.runtime.streaming.memory import MB

# Past this, and so much for each core, no library's appetite matters.
AMPLE, AMPLE_FOR_A_CORE = 2048 * MB, 512 * MB
M_ARENA_MAX = -8  # of glibc's malloc.h


class Library(NamedTuple):
    name: str
    module: str  # that loads it
    data: int
    code: int  # which only `ulimit -v` counts
    for_a_thread: int
    share_for_threads: float  # of the room that is left
    thread_variables: tuple[str, ...]

    def threads(self) -> int:
        """As many as the environment asks for, or else as the room allows."""
        for name in self.thread_variables:
            if os.environ.get(name, "").isdecimal():
                return int(os.environ[name])
        affordable = self.share_for_threads * (memory.under_caps(self.code) - self.data) // self.for_a_thread
        share = os.environ.get("OMP_NUM_THREADS", "")
        return int(max(min(affordable, os.cpu_count() or 1, int(share) if share.isdecimal() else affordable), 1))

    def shortage(self, spare: int = 0) -> str | None:
        if self.module in sys.modules or not _is_tight():
            return None
        return memory.shortage(self.data + self.threads() * self.for_a_thread + spare, self.name, self.code)

    def make_room(self) -> None:
        """To be called before it is loaded."""
        if self.module in sys.modules or not _is_tight():
            return
        threads = self.threads()
        memory.require(self.data + threads * self.for_a_thread, self.name, self.code)
        for name in self.thread_variables:
            os.environ.setdefault(name, str(threads))
        _reserve_nothing()


NUMPY = Library("NumPy", "numpy", 96 * MB, 64 * MB, 42 * MB, 0.1, ("OPENBLAS_NUM_THREADS",))
POLARS = Library("reading a table", "polars", 64 * MB, 160 * MB, 8 * MB, 0.1, ("POLARS_MAX_THREADS",))
OPENCL = Library(
    "OpenCL",
    "backpass.runtime.opencl.drivers.discovery",
    128 * MB,  # with a lower cap, PoCL aborts as it starts
    300 * MB,
    28 * MB,
    0.4,
    ("POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT"),
)


def ran_short(error: Exception) -> bool:
    """Whether this is how the loader of a shared library, Polars or a new thread says that a cap was reached."""
    return _is_tight() and any(words in str(error) for words in ("failed to map", "alloc", "start new thread"))


def _is_tight() -> bool:
    return memory.under_caps() < AMPLE + AMPLE_FOR_A_CORE * (os.cpu_count() or 1)


def _reserve_nothing() -> None:
    """glibc reserves 64 MB for each thread, and Polars' jemalloc keeps what it has freed. The caps count both."""
    import ctypes

    # A parent process that imported Polars has set this too. Where two options clash, the later one holds.
    options = ["background_thread:false,narenas:1,retain:false", os.environ.get("_RJEM_MALLOC_CONF")]
    os.environ["_RJEM_MALLOC_CONF"] = ",".join(filter(None, options))
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_ARENA_MAX, 1)
