"""How many rows of a job fit in a device's memory."""

from dataclasses import dataclass

from backpass.base.errors import DeviceError
from backpass.runtime.opencl.drivers.discovery import OpenCLDevice
from backpass.runtime.opencl.kernels import Kernels

# Of the memory that the model leaves. Validation data and the display need room too.
SHARE_FOR_DATA = 0.4
ORDER_BYTES = 4
USUAL_SCRATCH_BYTES = 2**28  # a larger batch gains nothing, once every core has a block
MOST_COUNTED = 2**30  # in 32 bits, with room for a stride past the end


@dataclass(frozen=True)
class Capacity:
    device: OpenCLDevice
    kernels: Kernels
    port_bytes: list[int]  # of one row of each input and output

    def largest_batch(self, wanted: int) -> int:
        """For a routine that may take its rows in batches of any size."""
        fewest = self.kernels.block_rows * self.device.cores if self.device.is_cpu else wanted
        while wanted > fewest and self.kernels.scratch_bytes(wanted) > USUAL_SCRATCH_BYTES:
            wanted = max(wanted // 2, fewest)
        while wanted > 1 and self._shortage(wanted):
            wanted //= 2
        return wanted

    def require(self, batch: int, advice: str) -> None:
        if shortage := self._shortage(batch):
            raise DeviceError(
                f"{self.device.description} has too little memory for a batch of {batch:,}: {shortage}; "
                f"{advice}, a smaller model, or the device numpy"
            )

    def most_rows(self, batch: int) -> int:
        """That the device has room for, beside the model."""
        row = [ORDER_BYTES, *self.port_bytes]
        room = int(SHARE_FOR_DATA * (self.device.memory - sum(self._model_bytes(batch).values())))
        return min(room // sum(row), self.device.largest_buffer // max(row), MOST_COUNTED)

    def _model_bytes(self, batch: int) -> dict[str, int]:
        return {
            "weights and optimizer state": self.kernels.bytes_of("state"),
            "sums": self.kernels.bytes_of("sums"),
            "intermediate values": self.kernels.scratch_bytes(batch),
        }

    def _shortage(self, batch: int) -> str | None:
        if batch * self.kernels.row_loop > MOST_COUNTED:
            return f"a kernel counts at most {MOST_COUNTED:,} elements, and each row has {self.kernels.row_loop:,}"
        model, row = self._model_bytes(batch), [ORDER_BYTES, *self.port_bytes]
        for what, size in (model | {"rows of one input or output": batch * max(row)}).items():
            if size > self.device.largest_buffer:
                return f"the {what} take {size:,} bytes, and one buffer holds at most {self.device.largest_buffer:,}"
        sizes = model | {"data": batch * sum(row)}
        if sum(sizes.values()) <= self.device.memory:
            return None
        parts = ", ".join(f"{what} {size:,}" for what, size in sizes.items())
        return f"it needs {sum(sizes.values()):,} bytes ({parts}), and has {self.device.memory:,}"
