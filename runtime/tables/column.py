"""One column of a table, which has a part in each of the table's pieces."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from backpass.runtime.core.functions import Array
from backpass.runtime.tables.encoding import Label
from backpass.runtime.tables.keeping import Kept
from backpass.runtime.tables.part import Part


@dataclass(frozen=True)
class Origin:
    """What the columns of one table share."""

    name: str
    rows: list[Kept]  # for each piece, its rows' numbers as the table's owner counts them
    count: int
    is_typed: bool = False  # its gaps are marked as such, so that the text NA is a value
    decimal_marks: str = ""  # those that its other cells use
    doubts_points: bool = False  # nothing shows the decimal mark, and its form is usual where that is a comma


class Column:
    def __init__(self, name: str, pieces: list[Kept], origin: Origin, is_named: bool = True) -> None:
        self.name, self.pieces, self.origin, self.is_named = name, pieces, origin, is_named
        self._only_part = Part(self, pieces[0](), 0) if len(pieces) == 1 else None  # remembers what it has parsed

    def part(self, piece: int) -> Part:
        return self._only_part or Part(self, self.pieces[piece](), piece)

    def parts(self) -> Iterator[Part]:
        return map(self.part, range(len(self.pieces)))

    @cached_property
    def is_plain(self) -> bool:
        if "," in self.origin.decimal_marks or self.origin.doubts_points:
            return False
        return all(part.plain is not None for part in self.parts())

    @cached_property
    def lead_of_points(self) -> int:
        return sum(part.lead_of_points for part in self.parts())

    @cached_property
    def tally(self) -> tuple[int, int]:
        """How many cells are numbers, and how many are words."""
        numbers, words = zip(*(part.tally for part in self.parts()), strict=True)
        return sum(numbers), sum(words)

    def counts(self, as_numbers: bool, kept: Sequence[pl.Series] = (), most: float = math.inf) -> Counter[Label]:
        """Of each label in the rows that are `kept`, or in all, and under None of the gaps.

        It stops after the piece that brings more than `most` labels.
        """
        counts: Counter[Label] = Counter()
        for part in self.parts():
            counts.update(part.labels(as_numbers).counts(kept[part.piece].to_numpy() if kept else slice(None)))
            if len(counts) - 1 > most:
                break
        labels = [label for label in counts if label is not None]
        return +Counter({label: counts[label] for label in [*(sorted(labels) if as_numbers else labels), None]})

    def values(self, as_numbers: bool, most: int) -> list[Label]:
        """Its different labels: all of them, or else more than `most`."""
        return [label for label in self.counts(as_numbers, most=most) if label is not None]

    def as_written(self) -> "WrittenCells":
        return WrittenCells(self)


class WrittenCells:
    """Hands out a column's cells as they were written, from the top down."""

    def __init__(self, column: Column) -> None:
        self.name, self.parts, self.waiting = column.name, column.parts(), pl.Series(dtype=pl.String)

    def take(self, count: int) -> Array:
        while len(self.waiting) < count:
            self.waiting = pl.concat([self.waiting, next(self.parts).written()])
        cells, self.waiting = self.waiting[:count], self.waiting[count:]
        return np.array(cells.to_list(), np.str_)
