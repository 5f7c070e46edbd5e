"""What a generated OpenCL module adds to a NumPy one: the choice of a device."""

import argparse
import sys

from backpass.runtime.core.engine import Engine
from backpass.runtime.core.module import Arrays, Module
from backpass.runtime.opencl.drivers.choice import device_label, missing_gpus, named_device
from backpass.runtime.opencl.drivers.discovery import OpenCLDevice, devices_of_all_drivers
from backpass.runtime.opencl.engine import OpenCLEngine

DRIVER_ADVICE = "the maker of your GPU or CPU has an OpenCL driver for it, and PoCL is one for any CPU"


class OpenCLModule(Module):
    device: OpenCLDevice | None = None

    def use_device(self, name: str = "opencl") -> str:
        """Takes the best device that works, a GPU first, or `opencl:N`. Gives its description."""
        devices = devices_of_all_drivers(OpenCLDevice)
        number = named_device(name, devices, lambda: missing_gpus(devices) or [DRIVER_ADVICE])
        self.device = devices[number]
        return device_label(number, self.device)

    def engine(self, state: Arrays) -> Engine:
        if self.device is None:
            self.use_device()
        assert self.device
        return OpenCLEngine(state, self.device)

    def parser(self) -> argparse.ArgumentParser:
        parser = super().parser()
        parser.add_argument("--device", default="opencl", help="opencl:N; default: the best that works, a GPU first")
        return parser

    def train(self, options: argparse.Namespace) -> None:
        print(f"device: {self.use_device(options.device)}", file=sys.stderr)
        super().train(options)
