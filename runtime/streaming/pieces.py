"""Cuts a pass over the rows into pieces, and reads the next one while the device works on this one."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np

from backpass.base.errors import DeviceError
from backpass.base.functions import Array
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.lazy import LazyArray, Rows, copy_rows, row_bytes
from backpass.runtime.core.order import Order, window_rows
from backpass.runtime.streaming import memory

USUAL_BYTES, MOST_BYTES = 2**23, 2**28
SHARE_OF_ROOM = 0.2  # for each of two pieces
INDEX_BYTES = 32  # for each row of a piece, while it is sorted
STACK_BYTES = 2**23  # of a thread


@dataclass
class Piece:
    slot: int  # 0 or 1: where its rows lie
    first: int  # its place in the pass
    order: Future[Array]  # for each place from there on, the row in the slot


#: Runs in the reader's thread: has a slot's arrays read, and passes on their order.
Fill = Callable[[Callable[[Sequence[Array]], Array]], Array]
#: Prepares a slot.
Opener = Callable[[int], Fill]


class Pieces:
    """A piece holds every batch that starts within its span, so it serves batches that start at any row.

    Its rows lie in the file's order, and are shuffled by an index. Where a window fits, a span is whole windows,
    and so is read in runs.
    """

    def __init__(
        self, data: Dataset, keys: Sequence[str], batch: int, most_rows: float = math.inf, threads: int = 1
    ) -> None:
        self.data, self.arrays, self.batch = data, [data.stored(key) for key in keys], batch
        memory.require(2 * threads * STACK_BYTES, "reading the rows in pieces")
        size, room = INDEX_BYTES + sum(map(row_bytes, self.arrays)), max(memory.room(), memory.ALWAYS_FITS)
        if min(batch, data.rows) * size > room:
            raise DeviceError(
                f"a batch of {batch:,} rows needs {batch * size / 1e6:,.0f} MB, and {room / 1e6:,.0f} MB of memory "
                "is left; use a smaller batch, or fewer rows if `batch_mean` makes one batch of them all"
            )
        most_rows = min(most_rows, min(SHARE_OF_ROOM * room, MOST_BYTES) // size)
        self.longest_span = max(int(most_rows) - batch + 1, 1)
        # Sparse rows need no runs, and are far larger in a piece than where they come from.
        self.is_sparse = any(isinstance(each, LazyArray) and each.is_sparse for each in self.arrays)
        least = 1 if self.is_sparse else 8 * batch
        self.usual_span = min(max(USUAL_BYTES // size, least), self.longest_span // 4 + 1)  # with no window to fit
        self.reader = ThreadPoolExecutor(1, "backpass-reader")
        self.threads, self.helpers = threads, ThreadPoolExecutor(threads, "backpass-copier")
        self.order: Order | None = None
        self.current: Piece | None = None
        self.next: Piece | None = None

    def begin(self, order: Order | None) -> None:
        if self.current and order is self.order:  # as when an epoch of a few steps goes on with the last one's pass
            return
        wait([piece.order for piece in (self.current, self.next) if piece])
        self.order, self.span, self.current, self.next = order, self.usual_span, None, None
        if order is not None and not self.is_sparse:
            window = window_rows(self.data.rows)
            parts = math.ceil(window / self.longest_span)
            self.span = math.ceil(window / parts) * max(self.usual_span // window, 1)
        self.rows = min(self.span + self.batch - 1, self.data.rows)

    def visit(self, rows: range, opener: Opener) -> Iterator[tuple[Piece, range]]:
        """Each piece with its share of these batches. A slot is opened again only after its piece has been left."""
        start = rows.start
        while start < rows.stop:
            first = start - start % self.span
            beyond = range(start, first + self.span, self.batch)[-1] + self.batch
            if not (self.current and self.current.first == first):
                if not (self.next and self.next.first == first):
                    wait([self.next.order] if self.next else [])
                    self.next = self._start(first, opener)
                self.current, self.next = self.next, None
                if beyond < self.data.rows:
                    self.next = self._start(beyond - beyond % self.span, opener)
            self.current.order.result()
            yield self.current, range(start, min(beyond, rows.stop), self.batch)
            start = beyond

    def _start(self, first: int, opener: Opener) -> Piece:
        slot, place = 1 - self.current.slot if self.current else 0, slice(first, min(first + self.rows, self.data.rows))
        return Piece(slot, first, self.reader.submit(opener(slot), lambda into: self._read(place, into)))

    def _read(self, place: slice, into: Sequence[Array]) -> Array:
        wanted = np.asarray(self.data.places(np.r_[place] if self.order is None else self.order[place]))
        ascending, order = wanted.argsort(), np.empty(len(wanted), np.int32)
        order[ascending] = np.arange(len(wanted), dtype=np.int32)
        rows = wanted[ascending]

        def read(first: int) -> None:
            for array, target in zip(self.arrays, into, strict=True):
                _read_rows(array, rows[first : first + share], target[first : min(first + share, len(rows))])

        share = math.ceil(len(rows) / self.threads)
        others = [self.helpers.submit(read, first) for first in range(share, len(rows), share)]
        try:
            read(0)
        finally:
            wait(others)  # the slot is let go afterwards, even on an error
        for each in others:
            each.result()
        return order


def _read_rows(array: Rows, rows: Array, into: Array) -> None:
    if isinstance(array, LazyArray):
        array.read(rows, into)
    elif not array.flags.c_contiguous:
        copy_rows(array, rows, into)
    else:
        array.take(rows, 0, into, "clip")  # any other mode goes through a copy
