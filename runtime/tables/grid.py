"""Rows of text, held by Polars, and kept in memory or on disk between one pass over them and the next."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
import polars as pl

from backpass.runtime.core.functions import Array
from backpass.runtime.streaming.scratch import ScratchFile
from backpass.runtime.tables.cells import Cell, Cells, cells_of

PADDING = " \t\n\r\v\f\0\xa0\u2009\u202f\u3000\ufeff"


class TextCells(Cells):
    """The same answers as `Cells` gives, many times faster."""

    def some(self, rows: Array) -> Cells:
        return TextCells(self.given.gather(rows))

    def plain(self, decimal: str) -> Array:
        text = self.given
        if decimal == ",":
            text = text.str.replace(".", "?", literal=True).str.replace(",", ".", literal=True)
        return np.array(text.cast(pl.Float64, strict=False))

    def count(self, pattern: str) -> int:
        return int(self.given.str.contains(pattern).sum())

    @cached_property
    def distinct(self) -> tuple[list[Cell], Array]:
        cells = self.given.unique(maintain_order=True)
        return cells.to_list(), self.given.cast(pl.Enum(cells)).to_physical().to_numpy()


@dataclass
class Grid:
    """One piece of a text file, or a sheet."""

    first: int  # the number of its first row
    texts: pl.Series  # one row after another, without padding
    starts: Array
    lengths: Array  # 0 for an empty line
    stored: Array | None = None  # a sheet's cells in their own types, by row and column

    def row(self, row: int) -> list[str]:
        return self.texts.slice(self.starts[row], self.lengths[row]).to_list()

    def column(self, column: int, rows: Array) -> pl.Series:
        is_there = column < self.lengths[rows]
        cells = self.texts.gather(self.starts[rows] + column * is_there)
        return cells if is_there.all() else cells.scatter(np.flatnonzero(~is_there), "")


class Keeper:
    def __init__(self, is_long: bool) -> None:
        self.scratch = ScratchFile() if is_long else None

    def series(self, series: pl.Series) -> Callable[[], pl.Series]:
        if (scratch := self.scratch) is None:
            return lambda: series
        place = scratch.append(series.to_frame().write_ipc_stream(None, compression="lz4").getbuffer())
        return lambda: pl.read_ipc_stream(io.BytesIO(scratch.read(place))).to_series()

    def rows(self, numbers: Array) -> Callable[[], Array]:
        kept = self.series(pl.Series(numbers))
        return lambda: kept().to_numpy()

    def cells(self, series: pl.Series) -> Callable[[], Cells]:
        kept = self.series(series)

        def fetch() -> Cells:
            return TextCells(cells) if (cells := kept()).dtype == pl.String else cells_of(cells.name, cells)

        return fetch if self.scratch else cache(fetch)
