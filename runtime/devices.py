"""Choosing the device that a model runs on."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

from backpass.base.errors import DeviceError
from backpass.runtime.ranks.launch import local_rank
from backpass.runtime.streaming import libraries

if TYPE_CHECKING:
    from backpass.runtime.opencl.drivers.discovery import OpenCLDevice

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
    if spec != "auto" and not re.fullmatch(r"opencl(:[0-9]{1,9})?", spec):
        raise DeviceError(f"unknown device {spec!r}; choose auto, numpy, opencl or opencl:N")
    if spec == "auto" and libraries.OPENCL.shortage(ROOM_BESIDE_OPENCL):
        return NUMPY
    devices = opencl_devices()
    from backpass.runtime.opencl.drivers.choice import best_device, named_device

    listed, turn = list(devices.values()), local_rank()
    if spec == "auto":
        if (best := best_device(listed, turn)) is None:
            return NUMPY
        spec = f"opencl:{best}"
    advice = f"{INSTALL_ADVICE}, and the device numpy needs none"
    return list(devices)[named_device(spec, listed, lambda: [*gpu_advice(), advice], turn)]


def opencl_devices() -> dict[Device, OpenCLDevice]:
    """Every OpenCL device that a driver lists, whether or not it works."""
    libraries.OPENCL.make_room()
    # These load pyopencl, which NumPy runs do without.
    from backpass.runtime.opencl.drivers.choice import device_label
    from backpass.runtime.opencl.drivers.discovery import list_devices

    return {
        Device(f"opencl:{number}", device_label(number, opencl), opencl): opencl
        for number, opencl in enumerate(list_devices())
    }


def gpu_advice() -> list[str]:
    """Why each GPU in this system that OpenCL does not list is missing, and what to do."""
    if shortage := libraries.OPENCL.shortage(ROOM_BESIDE_OPENCL):
        return [shortage]
    listed = list(opencl_devices().values())
    from backpass.runtime.opencl.drivers.choice import missing_gpus

    return missing_gpus(listed)
