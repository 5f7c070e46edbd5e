"""Backpass as a user calls it, with its default settings."""

from importlib.metadata import version

import backpass
from backpass.runtime.devices import Device, opencl_devices
from backpass.runtime.opencl.ceiling import measure_ceiling
from benchmarks.cases import EPOCHS
from benchmarks.contenders import Fit, Ready, Setup, Unavailable
from benchmarks.network_cases import Network

CHOICES = {"device": ["opencl"]}


def prepare(setup: Setup) -> Ready:
    device = opencl_device(setup)
    return Ready(f"{version('backpass')}, in the {setup.style.upper()} style,", device.label, device.opencl.is_gpu)


def opencl_device(setup: Setup) -> Device:
    """The best that works, of the kind that the line-up runs on."""
    for device, opencl in sorted(opencl_devices().items(), key=lambda pair: pair[1].rank, reverse=True):
        if opencl.is_gpu == setup.on_gpu and opencl.fault is None:
            return device
    raise Unavailable(f"OpenCL has no working {'GPU' if setup.on_gpu else 'CPU'}; `backpass devices` says more")


def ceiling(setup: Setup) -> float:
    return measure_ceiling(opencl_device(setup).opencl)


def compiled(source: str, setup: Setup, device: str, consts: dict[str, int] | None = None) -> backpass.Model:
    spec = opencl_device(setup).spec if device == "opencl" else device
    return backpass.compile(source, device=spec, schedule=setup.style, consts=consts)


def trainer(case: Network, setup: Setup, device: str) -> Fit:
    model = compiled(case.source, setup, device)
    return lambda *data: float(model.fit(dict(zip(case.inputs, data, strict=True)), epochs=EPOCHS)[-1]["loss"])
