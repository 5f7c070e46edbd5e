"""Which of the OpenCL devices a name stands for."""

import re
from collections.abc import Callable, Sequence

from backpass.base.errors import DeviceError
from backpass.runtime.opencl.drivers.discovery import OpenCLDevice
from backpass.runtime.opencl.drivers.system import unused_gpus


def device_label(number: int, device: OpenCLDevice) -> str:
    return f"opencl:{number} ({device.description})"


def missing_gpus(devices: Sequence[OpenCLDevice]) -> list[str]:
    """Why each GPU in this system that OpenCL does not list is missing, and what to do."""
    return unused_gpus([device.gpu_maker for device in devices if device.gpu_maker])


def best_device(devices: Sequence[OpenCLDevice], turn: int = 0) -> int | None:
    """The number of the fastest that works. Processes with different turns take the GPUs one after another."""
    # A trial costs a kernel build, so stop at the first device that passes.
    ranked = sorted(range(len(devices)), key=lambda number: devices[number].rank, reverse=True)
    best = next((number for number in ranked if devices[number].fault is None), None)
    if best is None or not (turn and devices[best].is_gpu):
        return best
    # One driver's, since two may list the same GPU.
    kinds = [(device.handle.platform, device.rank[:2]) for device in devices]
    gpus = [number for number in ranked if kinds[number] == kinds[best]]
    return gpus[turn % len(gpus)]


def named_device(name: str, devices: Sequence[OpenCLDevice], advice: Callable[[], list[str]], turn: int = 0) -> int:
    """The number of a device that is proven to work."""
    if not (parts := re.fullmatch(r"opencl(?::([0-9]{1,9}))?", name)):
        raise DeviceError(f"unknown device {name!r}; choose opencl or opencl:N")
    number = int(parts[1]) if parts[1] else best_device(devices, turn)
    labels = [device_label(*each) for each in enumerate(devices)]
    if number is None:
        faults = "; ".join(f"opencl:{at}: {device.fault}" for at, device in enumerate(devices))
        problem = f"no OpenCL device works ({faults})" if faults else "no OpenCL device was found"
    elif number >= len(devices):
        problem = f"there is no device opencl:{number}" + f"; found {', '.join(labels)}" * bool(labels)
    elif fault := devices[number].fault:
        label = labels.pop(number)
        problem = f"{label} does not work: {fault}" + f"; there is also {', '.join(labels)}" * bool(labels)
    else:
        return number
    raise DeviceError("; ".join([problem, *advice()]))
