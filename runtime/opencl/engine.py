"""Runs generated kernels for the training loop."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from backpass.base.errors import DeviceError
from backpass.base.functions import Array
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.engine import Job, State
from backpass.runtime.core.lazy import row_bytes
from backpass.runtime.core.spec import Routine
from backpass.runtime.opencl.capacity import Capacity
from backpass.runtime.opencl.drivers.discovery import OpenCLDevice
from backpass.runtime.opencl.job import Loaded, OpenCLJob
from backpass.runtime.opencl.kernels import Kernels
from backpass.runtime.opencl.queue import Queue, device_errors
from backpass.runtime.opencl.residence import ResidentState


class OpenCLEngine:
    def __init__(self, state: dict[str, Array], device: OpenCLDevice) -> None:
        self.device = device
        self.queue = Queue(device)
        self.resident = ResidentState(state)
        self.state: State = self.resident
        self.loaded: dict[Kernels, Loaded] = {}

    def job(self, routine: Routine, data: Dataset, batch: int | None, training: bool = False) -> Job:
        kernels: Kernels = routine.code
        if kernels.real == np.float64 and not self.device.has_float64:
            raise DeviceError(f"{self.device.description} has no float64; use float32, or the device numpy")
        input_bytes = [row_bytes(data.stored(key)) for key in kernels.inputs]
        output_bytes = [math.prod(shape) * np.dtype(kernels.real).itemsize for shape in kernels.outputs.values()]
        capacity = Capacity(self.device, kernels, [*input_bytes, *output_bytes])
        batch = min(batch, data.rows) if batch else capacity.largest_batch(min(kernels.rows, data.rows))
        is_indivisible = routine.whole_batch and not training
        advice = "these rows form one batch, so use fewer of them" if is_indivisible else "use a smaller batch"
        capacity.require(batch, advice)
        most_rows = capacity.most_rows(batch)
        is_whole = not data.is_lazy and data.stored_rows <= max(most_rows, batch)
        piece_rows = None if is_whole else most_rows // 2  # two are there at a time
        with device_errors():
            if kernels not in self.loaded:
                self.loaded[kernels] = Loaded(kernels, self.queue)
            return OpenCLJob(self.loaded[kernels], self.resident, data, batch, piece_rows)

    @device_errors()
    def snapshot(self) -> Callable[[], None]:
        return self.resident.snapshot()

    @device_errors()
    def is_finite(self, names: Iterable[str]) -> bool:
        return self.resident.is_finite(list(names))
