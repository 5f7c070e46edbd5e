"""The NumPy back end, reading ahead."""

from typing import TYPE_CHECKING

import numpy as np

from backpass.base.functions import Array
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.engine import NumPyEngine, StoredRows
from backpass.runtime.core.order import Order

if TYPE_CHECKING:
    from backpass.runtime.streaming.pieces import Fill


class StreamingNumPyEngine(NumPyEngine):
    def feed(self, data: Dataset, keys: list[str], batch: int) -> StoredRows:
        return RowsInPieces(data, keys, batch) if data.is_lazy else super().feed(data, keys, batch)


class RowsInPieces(StoredRows):
    def __init__(self, data: Dataset, keys: list[str], batch: int) -> None:
        from backpass.runtime.streaming.pieces import Pieces

        self.pieces = Pieces(data, keys, batch)
        self.slots: dict[tuple[int, int], list[Array]] = {}

    def begin(self, order: Order | None) -> None:
        self.pieces.begin(order)

    def batch(self, place: slice) -> list[Array]:
        [(piece, _)] = self.pieces.visit(range(place.start, place.stop), self._open)
        rows = piece.order.result()[place.start - piece.first : place.stop - piece.first]
        return [array[rows] for array in self.slots[piece.slot, self.pieces.rows]]

    def _open(self, slot: int) -> "Fill":
        rows = self.pieces.rows
        if (slot, rows) not in self.slots:
            self.slots[slot, rows] = [np.empty((rows, *each.shape[1:]), each.dtype) for each in self.pieces.arrays]
        return lambda read: read(self.slots[slot, rows])
