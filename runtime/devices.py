"""Choosing the device that a model runs on."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from backpass.runtime.core.errors import DeviceError
from backpass.runtime.ranks.launch import local_rank
from backpass.runtime.streaming import libraries

if TYPE_CHECKING:
    from backpass.runtime.opencl.discovery import OpenCLDevice

INSTALL_ADVICE = (
    "`backpass devices --install` installs an OpenCL driver for the CPU"
    if sys.platform == "linux"
    else "the maker of your GPU or CPU has an OpenCL driver for it"
)
# For building kernels, and then for the data. With less, NumPy is likelier to finish.
ROOM_BESIDE_OPENCL = 600 * 2**20


@dataclass(frozen=True)
class Device:
    spec: str
    label: str
    opencl: OpenCLDevice | None


NUMPY = Device("numpy", "numpy", None)


@cache
def find_device(spec: str = "auto") -> Device:
    """The device that `spec` names, proven to work. Only "auto" may settle for NumPy."""
    if spec == "numpy":
        return NUMPY
    if spec == "auto":
        return NUMPY if libraries.OPENCL.shortage(ROOM_BESIDE_OPENCL) else _best_opencl() or NUMPY
    if spec == "opencl":
        if device := _best_opencl():
            return device
        faults = "; ".join(f"{device.spec}: {opencl.fault}" for device, opencl in opencl_devices().items())
        problem = f"no OpenCL device works ({faults})" if faults else "no OpenCL device was found"
        raise DeviceError("; ".join([problem, *gpu_advice(), f"{INSTALL_ADVICE}, and the device numpy needs none"]))
    if numbered := re.fullmatch(r"opencl:([0-9]{1,9})", spec):
        return _numbered_opencl(int(numbered[1]))
    raise DeviceError(f"unknown device {spec!r}; choose auto, numpy, opencl or opencl:N")


def opencl_devices() -> dict[Device, OpenCLDevice]:
    """Every OpenCL device that a driver lists, whether or not it works."""
    libraries.OPENCL.make_room()
    from backpass.runtime.opencl.discovery import list_devices  # loads pyopencl, which NumPy runs do without

    return {
        Device(f"opencl:{number}", f"opencl:{number} ({opencl.description})", opencl): opencl
        for number, opencl in enumerate(list_devices())
    }


def gpu_advice() -> list[str]:
    """Why each GPU in this system that OpenCL does not list is missing, and what to do."""
    from backpass.runtime.opencl.system import unused_gpus

    if shortage := libraries.OPENCL.shortage(ROOM_BESIDE_OPENCL):
        return [shortage]
    return unused_gpus([opencl.gpu_maker for opencl in opencl_devices().values() if opencl.gpu_maker])


def _best_opencl() -> Device | None:
    # A trial costs a kernel build, so stop at the first device that passes.
    ranked = sorted(opencl_devices().items(), key=lambda pair: pair[1].rank, reverse=True)
    working = ((device, opencl) for device, opencl in ranked if opencl.fault is None)
    device, best = next(working, (None, None))
    if not ((turn := local_rank()) and best and best.is_gpu):
        return device
    # The ranks on one machine take its GPUs in turn. One driver's, since two may list the same GPU.
    kind = best.handle.platform, best.rank[:2]
    gpus = [device for device, opencl in ranked if (opencl.handle.platform, opencl.rank[:2]) == kind]
    return _numbered_opencl(list(opencl_devices()).index(gpus[turn % len(gpus)]))


def _numbered_opencl(number: int) -> Device:
    devices = list(opencl_devices().items())
    if number >= len(devices):
        advice = "found " + ", ".join(device.label for device, _ in devices) if devices else INSTALL_ADVICE
        raise DeviceError("; ".join([f"there is no device opencl:{number}", advice, *gpu_advice()]))
    device, opencl = devices[number]
    if opencl.fault:
        raise DeviceError(
            f"{device.label} does not work: {opencl.fault}; `backpass devices` lists the others, and {INSTALL_ADVICE}"
        )
    return device
