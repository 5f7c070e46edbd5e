"""How much more memory this process may take."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from backpass.base.errors import DeviceError

MB = 2**20
# Of the room that is left. The rest is for the model, its kernels' compiler and the validation rows.
SHARE_FOR_DATA = 0.4
ALWAYS_FITS = 2**24
# For each version of cgroups: its name in /proc/self/cgroup, its folder, its limits, and what cannot be paged out.
CGROUPS = [
    ("", "", ("memory.max", "memory.high"), "anon"),
    ("memory", "memory", ("memory.limit_in_bytes",), "total_rss"),
]
#: What native code has yet to take, by its purpose. Under a resource limit, data leaves that alone.
set_aside = {"OpenBLAS's first product": 40 * MB}


def fits(size: float) -> bool:
    """Whether data of so many bytes may be held whole."""
    return size <= ALWAYS_FITS or size <= most_held()


def most_held() -> float:
    return min(max(SHARE_FOR_DATA * room(), ALWAYS_FITS), sys.maxsize)


def room(root: Path = Path("/")) -> float:
    """The least that the machine, a container or a resource limit leaves."""
    return max(min(_on_machine(root), under_caps() - sum(set_aside.values()), *_in_cgroups(root)), 0)


def under_caps(code: int = 0) -> float:
    """What `ulimit -d` and `ulimit -v` leave, once so many bytes of code are loaded."""
    left = math.inf
    if sys.platform != "win32":
        import resource

        for kind, used, more in ((resource.RLIMIT_DATA, "VmData", 0), (resource.RLIMIT_AS, "VmSize", code)):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                left = min(left, limit - more - _bytes_in(Path("/proc/self/status"), used))
    return left


def shortage(size: float, what: str, code: int = 0) -> str | None:
    if (lacking := size - under_caps(code)) <= 0:
        return None
    return f"out of memory: {what} needs about {math.ceil(lacking / MB):,} MB more than `ulimit -d` or `-v` leaves"


def require(size: float, what: str, code: int = 0) -> None:
    """For native code, which aborts or hangs where Python would raise a MemoryError."""
    if problem := shortage(size, what, code):
        raise DeviceError(f"{problem}; raise that limit")


def _on_machine(root: Path) -> float:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    return _bytes_in(root / "proc/meminfo", "MemAvailable") or physical


def _in_cgroups(root: Path) -> Iterator[int]:
    """A parent's limit binds too. A container sees its own group as the top one, whatever its path says."""
    for controller, mount, limits, used in CGROUPS:
        for path in re.findall(rf"^\d+:{controller}:/(.*)", _text(root / "proc/self/cgroup"), re.MULTILINE):
            for group in (Path(path), *Path(path).parents):
                folder = root / "sys/fs/cgroup" / mount / group
                for limit in (_text(folder / name).strip() for name in limits):
                    if limit.isdecimal():
                        yield int(limit) - _bytes_in(folder / "memory.stat", used)


def _bytes_in(path: Path, field: str) -> int:
    found = re.search(rf"^{field}:?\s+(\d+)( kB)?", _text(path), re.MULTILINE)
    return int(found[1]) * (1024 if found[2] else 1) if found else 0


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text(errors="replace")
    return ""
