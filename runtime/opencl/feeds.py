"""Gets a job's rows to the device and its outputs back: all at once if they fit, and else in pieces."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyopencl as cl

from backpass.base.functions import Array
from backpass.runtime.core.clock import Clock
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.lazy import row_bytes
from backpass.runtime.core.order import Order
from backpass.runtime.opencl.queue import Queue

if TYPE_CHECKING:
    from backpass.runtime.streaming.pieces import Fill


MOST_COPYING_THREADS = 4


class Batches(NamedTuple):
    """Rows that are on the device, as its kernels count them."""

    clock: Clock
    rows: range
    order: cl.Buffer
    ports: Sequence[cl.Buffer]


class WholeFeed:
    def __init__(self, queue: Queue, data: Dataset, keys: Sequence[str], outputs: list[Array]) -> None:
        # A CPU finds a subset's rows where they lie. Outputs have only the subset's rows, and so their inputs must.
        if data.subset and (outputs or not queue.device.is_cpu):
            data = data.take(slice(None))
        self.queue, self.data, self.outputs = queue, data, outputs
        self.inputs = [queue.over(np.asarray(data.stored(key)), writable=False) for key in keys]
        self.results = [queue.over(array, writable=True) for array in outputs]
        self.uploaded: object = ()

    def begin(self, order: Order | None) -> None:
        if order is self.uploaded:  # as when an epoch of a few steps goes on with the last one's pass
            return
        rows = np.arange(self.data.rows, dtype=np.int32) if order is None else order[:]
        self.order = self.queue.holding(np.asarray(self.data.places(rows), np.int32))
        self.uploaded = order

    def batches(self, clock: Clock, rows: range) -> Iterator[Batches]:
        yield Batches(clock, rows, self.order, [*self.inputs, *self.results])

    def fetch(self) -> None:
        for array, buffer in zip(self.outputs, self.results, strict=True):
            cl.enqueue_copy(self.queue.handle, array, buffer)


class PieceFeed:
    """The device works on one piece while a thread reads the next into a mapped buffer, which another queue uploads.

    No batch is cut, so every sum and draw is that of a `WholeFeed`.
    """

    def __init__(
        self, queue: Queue, data: Dataset, keys: Sequence[str], outputs: list[Array], batch: int, most_rows: int
    ) -> None:
        from backpass.runtime.streaming.pieces import Pieces

        # A CPU's whole team waits while one of its cores copies rows, so several copy at once.
        threads = min(queue.device.cores, MOST_COPYING_THREADS) if queue.device.is_cpu else 1
        self.queue, self.outputs, self.pieces = queue, outputs, Pieces(data, keys, batch, most_rows, threads)
        self.uploads = cl.CommandQueue(queue.device.context)
        self.slots: dict[tuple[int, int], list[cl.Buffer]] = {}
        self.order: tuple[object, cl.Buffer] | None = None

    def begin(self, order: Order | None) -> None:
        self.pieces.begin(order)

    def batches(self, clock: Clock, rows: range) -> Iterator[Batches]:
        """The caller enqueues the launches of each before it asks for the next."""
        for piece, some in self.pieces.visit(rows, self._open):
            if not (self.order and self.order[0] is piece):
                self.order = piece, self.queue.holding(piece.order.result())
            ports, local = self._slot(piece.slot), slice(some.start - piece.first, some.stop - piece.first)
            now = replace(clock, first_row=clock.first_row + piece.first)
            yield Batches(now, range(local.start, local.stop, some.step), self.order[1], ports)
            for array, buffer in zip(self.outputs, ports[len(self.pieces.arrays) :], strict=True):
                part, place = np.empty_like(array[: self.pieces.rows]), slice(some.start, some.stop)
                cl.enqueue_copy(self.queue.handle, part, buffer)
                array[place if self.pieces.order is None else self.pieces.order[place]] = part[
                    piece.order.result()[local]
                ]

    def fetch(self) -> None:
        """Each piece has brought back its own outputs."""

    def _slot(self, slot: int) -> list[cl.Buffer]:
        rows = self.pieces.rows
        if (slot, rows) not in self.slots:
            ports = (*self.pieces.arrays, *self.outputs)
            self.slots[slot, rows] = [self.queue.buffer(rows * row_bytes(array)) for array in ports]
        return self.slots[slot, rows]

    def _open(self, slot: int) -> "Fill":
        """The mapping waits in the kernels' queue, behind the launches that still read this slot."""
        flags, rows, uploads = cl.map_flags.WRITE_INVALIDATE_REGION, self.pieces.rows, self.uploads
        mappings: list[Any] = [
            cl.enqueue_map_buffer(
                self.queue.handle, buffer, flags, 0, (rows, *array.shape[1:]), array.dtype, is_blocking=False
            )
            for array, buffer in zip(self.pieces.arrays, self._slot(slot), strict=False)
        ]
        self.queue.handle.flush()

        def fill(read: Callable[[Sequence[Array]], Array]) -> Array:
            for _, event in mappings:
                event.wait()
            try:
                return read([array for array, _ in mappings])
            finally:
                for array, _ in mappings:
                    array.base.release(uploads)
                uploads.finish()

        return fill
