"""Installing conda-forge's PoCL, an OpenCL driver for the CPU, in the user's own data folder."""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from backpass.base.errors import DeviceError
from backpass.base.extras import needing

PACKAGES = ("pocl-cpu", "binutils")  # PoCL links each kernel with binutils' `ld`
FINISHED_MARK = "install-finished"


def driver_folder() -> Path:
    """Where Linux keeps a user's data. A generated file looks here too, so this needs no library."""
    return Path(os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share"), "backpass", "pocl")


def is_installed() -> bool:
    return os.path.exists(driver_folder() / FINISHED_MARK)  # pathlib raises in a home that cannot be read


def install_driver() -> None:
    """Downloads the driver, unless it is there already. Processes that have started OpenCL do not see it."""
    if sys.platform != "linux":
        raise DeviceError("--install works on Linux only; install the OpenCL driver of your GPU's or CPU's maker")
    import fcntl

    folder = driver_folder()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(folder.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_installed():
            return
        shutil.rmtree(folder, ignore_errors=True)  # what an interrupted install left
        _download(folder)
        # Packages have their own path written into them, so a mark, not a rename, finishes the install.
        (folder / FINISHED_MARK).touch()


def _download(folder: Path) -> None:
    import asyncio

    with needing("install", "installing a driver", DeviceError):
        import rattler

    async def solve_and_install(cache: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            PACKAGES,
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, folder, cache_dir=cache / "packages", show_progress=sys.stderr.isatty())

    # Inside the folder, the downloads are hard-linked into place, and a later install clears any that are left.
    folder.mkdir()
    with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as cache:
        try:
            asyncio.run(solve_and_install(Path(cache)))
        except Exception as error:  # rattler's errors share no narrower base class
            reason = " ".join(str(error).split())
            raise DeviceError(f"could not install PoCL from conda-forge: {reason}") from error
