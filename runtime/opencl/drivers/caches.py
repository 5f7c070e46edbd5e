"""pyopencl and PoCL keep caches of their own, and neither starts if it cannot write its own."""

import atexit
import os
import shutil
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from backpass.base.disk_cache import users_cache


def avoid_unwritable_caches() -> None:
    # An older pyopencl warns of the code that it generates anew for each kernel.
    warnings.filterwarnings("ignore", "Overwriting existing generated code in linecache: '<pyopencl")
    if not all(_is_writable(users_cache(name, name)) for name in ("pytools", "pyopencl")):
        os.environ["PYOPENCL_NO_CACHE"] = "1"
    # PoCL links each kernel in its cache, so it needs one. This is where it looks on Linux.
    usual = users_cache("pocl") / "kcache"
    if sys.platform == "linux" and not _is_writable(Path(os.environ.get("POCL_CACHE_DIR") or usual)):
        with suppress(OSError):  # then PoCL lists no device
            folder = os.environ["POCL_CACHE_DIR"] = tempfile.mkdtemp(prefix="backpass-kernels-")
            atexit.register(_remove, folder, os.getpid())


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:  # and not a fork of it
        shutil.rmtree(folder, ignore_errors=True)


def _is_writable(folder: Path) -> bool:
    """A disk may be full, and a run under `sudo` leaves entries that are root's."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(buffering=0, dir=folder) as file:
            file.write(b"\0")
        return all(os.access(entry, os.R_OK | os.W_OK) or not os.path.exists(entry) for entry in os.scandir(folder))
    except OSError:
        return False
