"""How much more memory this process may take."""

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# Of the room that is left. The rest is for the model, its kernels' compiler and the validation rows.
SHARE_FOR_DATA = 0.4
ALWAYS_FITS = 2**24
# For each version of cgroups: its name in /proc/self/cgroup, its folder, its limits, and what cannot be paged out.
CGROUPS = [
    ("", "", ("memory.max", "memory.high"), "anon"),
    ("memory", "memory", ("memory.limit_in_bytes",), "total_rss"),
]


def fits(size: float) -> bool:
    """Whether data of so many bytes may be held whole."""
    return size <= ALWAYS_FITS or size <= most_held()


def most_held() -> float:
    return min(max(SHARE_FOR_DATA * room(), ALWAYS_FITS), sys.maxsize)


def room(root: Path = Path("/")) -> float:
    """The least that the machine, a container or a resource limit leaves."""
    return max(min(_on_machine(root), *_under_rlimits(root), *_in_cgroups(root), math.inf), 0)


def _on_machine(root: Path) -> float:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
    return _bytes_in(root / "proc/meminfo", "MemAvailable") or physical


def _under_rlimits(root: Path) -> Iterator[int]:
    if sys.platform != "win32":
        import resource

        for kind, used in ((resource.RLIMIT_DATA, "VmData"), (resource.RLIMIT_AS, "VmSize")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                yield limit - _bytes_in(root / "proc/self/status", used)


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
