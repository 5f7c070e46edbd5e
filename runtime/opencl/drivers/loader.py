"""Showing the OpenCL loader the drivers that it would miss: the installed PoCL, and NVIDIA's in a container.

The loader (ocl-icd) reads one folder of `.icd` files, once, at the first OpenCL call. Each file names a driver.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from backpass.runtime.opencl.drivers import install, system


@contextmanager
def all_drivers_visible() -> Iterator[None]:
    """Wraps the first OpenCL call, so that it finds them beside the system's other drivers."""
    adds_nvidia = system.has_unregistered_nvidia()
    if system.vendors_folder() is None or not (install.is_installed() or adds_nvidia):
        yield
        return
    with tempfile.TemporaryDirectory(prefix="backpass-vendors-") as merged:
        drivers, variables = system.registered_drivers(), {"OCL_ICD_VENDORS": merged}
        if install.is_installed():
            prefix = install.driver_folder()
            # PoCL runs `ld` whenever it first launches a kernel, so this change has to last.
            os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(prefix / "bin")])
            # Two versions of PoCL in one process crash it, so the installed one takes the place of any other.
            drivers = [icd for icd in drivers if "pocl" not in icd.name.lower()]
            drivers += prefix.glob("etc/OpenCL/vendors/pocl*.icd")
            # PYOPENCL_HOME leads pyopencl's own loader to the PoCL of `pyopencl[pocl]`.
            variables["PYOPENCL_HOME"] = merged
        for icd in drivers:
            Path(merged, icd.name).symlink_to(icd.absolute())
        if adds_nvidia:  # the loader skips a library that it cannot open
            Path(merged, "backpass-nvidia.icd").write_text(system.NVIDIA_LIBRARY + "\n")
        with _environment(**variables):
            yield


@contextmanager
def _environment(**variables: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
