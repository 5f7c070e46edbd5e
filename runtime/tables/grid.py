"""Rows of text, held by Polars, and kept in memory or on disk between one pass over them and the next."""

import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np
import polars as pl

from backpass.base.functions import Array
from backpass.runtime.streaming.scratch import ScratchFile
from backpass.runtime.tables.cells import Cell, Cells, cells_of
from backpass.runtime.tables.table import Piece

PADDING = " \t\n\r\0\x1a\xa0\u2009\u202f\u3000\ufeff"


class TextCells(Cells):
    """The same answers as `Cells` gives, many times faster."""

    def some(self, rows: Array) -> Cells:
        return TextCells(self.given.gather(rows))

    def at(self, row: int) -> Cell:
        return str(self.given[row])

    def plain(self, decimal: str) -> Array:
        text = self.given.str.replace_many([".", ","], ["?", "."]) if decimal == "," else self.given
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

    def filled(self, skipped: int = 0) -> Array:
        """Whether each row holds something past its first few cells."""
        before = np.append(0, (self.texts != "").to_numpy()).cumsum()
        return np.asarray(before[self.starts + self.lengths] > before[self.starts + np.minimum(self.lengths, skipped)])

    def columns(self, rows: Array, width: int) -> list[pl.Series]:
        places = np.arange(width, dtype=np.uint32)[:, None]  # as Polars counts, in half the memory
        is_there = places < self.lengths[rows]
        cells = self.texts.gather(pl.Series((self.starts[rows].astype(np.uint32) + places * is_there).ravel()))
        cells = cells if is_there.all() else cells.scatter(np.flatnonzero(~is_there), "")
        return [cells.slice(at * len(rows), len(rows)) for at in range(width)]


class Keeper:
    """Collects a table's pieces on disk if it is long, and otherwise joins them into one in memory."""

    def __init__(self, is_long: bool) -> None:
        self.scratch = ScratchFile() if is_long else None
        self.kept: list[tuple[int, list[Callable[[], pl.Series]]]] = []

    def add(self, numbers: Array, columns: Iterable[pl.Series]) -> None:
        self.kept.append((len(numbers), [self.keep(pl.Series(numbers)), *map(self.keep, columns)]))

    def keep(self, series: pl.Series) -> Callable[[], pl.Series]:
        if (scratch := self.scratch) is None:
            return lambda: series
        place = scratch.append(series.to_frame().write_ipc_stream(None, compression="lz4").getbuffer())
        return lambda: pl.read_ipc_stream(io.BytesIO(scratch.read(place))).to_series()

    def pieces(self, columns: Sequence[int]) -> list[Piece]:
        kept = [piece for piece in self.kept if piece[0]] or self.kept[:1]
        groups, pieces = [[piece] for piece in kept] if self.scratch else [kept], []
        for sizes, series in (zip(*group, strict=True) for group in groups):
            numbers, *cells = (partial(_joined, parts) for parts in zip(*series, strict=True))
            pieces.append(
                Piece(sum(sizes), numbers, [cells[at] if self.scratch else cache(cells[at]) for at in columns])
            )
        return pieces


def _joined(parts: Sequence[Callable[[], pl.Series]]) -> Cells:
    series = pl.concat([part() for part in parts], rechunk=False) if len(parts) > 1 else parts[0]()
    return TextCells(series) if series.dtype == pl.String else cells_of(series.name, series)
