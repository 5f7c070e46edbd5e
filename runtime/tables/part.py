"""Some rows of one column, read as numbers or as labels."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

import numpy as np
import polars as pl

from backpass.runtime.core.errors import DataError
from backpass.runtime.core.functions import Array
from backpass.runtime.tables.encoding import Label
from backpass.runtime.tables.spelling import GAPS, NUMBER_GAPS, quoted, read_numbers

if TYPE_CHECKING:
    from backpass.runtime.tables.column import Column


@dataclass(frozen=True)
class Labels:
    values: list[Label]
    codes: Array  # -1 in a gap

    def counts(self, rows: Array | slice = slice(None)) -> dict[Label, int]:
        """Those of the gaps are under None."""
        counts = np.bincount(self.codes[rows] + 1, minlength=len(self.values) + 1)
        return dict(zip([None, *self.values], counts.tolist(), strict=True))


class Part:
    """What a cell means may depend on the rest of its column, and then the column is asked."""

    def __init__(self, column: "Column", cells: pl.Series, piece: int, first: int = 0) -> None:
        self.column, self.name, self.origin = column, column.name, column.origin
        self.cells, self.piece, self.first = cells, piece, first

    def some(self, first: int, count: int) -> "Part":
        is_all = count >= len(self.cells)
        return self if is_all else Part(self.column, self.cells.slice(first, count), self.piece, first)

    def place(self, row: int) -> str:
        counting = " (counting from 0)" * self.origin.is_typed
        number = self.origin.rows[self.piece]()[self.first + row]
        return f"{self.origin.name}, row {number}{counting}, column '{self.name}'"

    def refuse(self, bad: Array, reason: str) -> NoReturn:
        row, others = int(bad.argmax()), int(bad.sum()) - 1
        more = f" ({'at least ' * (len(self.cells) < self.origin.count)}{others:,} more like it in this column)" * bool(
            others
        )
        raise DataError(f"{self.place(row)}: {quoted([self.cells[row]])} {reason}{more}")

    def written(self) -> pl.Series:
        if self.cells.dtype.is_nested() or self.cells.dtype in (pl.Binary, pl.Object):
            raise DataError(f"{self.origin.name}: the column '{self.name}' must hold one number or text in each cell")
        return self.cells.cast(pl.String).fill_null("")

    @cached_property
    def _distinct(self) -> tuple[pl.Series, Array]:
        """Each different cell, and each row's place among them: slow work is done once for all its repeats."""
        text = self.written()
        distinct = text.unique(maintain_order=True)
        codes = text.replace_strict(distinct, pl.int_range(len(distinct), dtype=pl.Int32, eager=True))
        return distinct, codes.cast(pl.Int32).to_numpy()

    @cached_property
    def plain(self) -> Array | None:
        """The numbers, if each cell is a gap or is written as a program would write it."""
        numbers = self.cells.cast(pl.Float64, strict=False)
        is_plain = self.cells.filter(numbers.is_null()).drop_nulls().is_in(NUMBER_GAPS).all()
        return numbers.to_numpy() if is_plain else None

    @cached_property
    def _by_point_and_comma(self) -> list[Array]:
        return [read_numbers(self._distinct[0], mark).to_numpy() for mark in ".,"]

    @property
    def lead_of_points(self) -> int:
        """How many more cells are numbers with a decimal point than with a decimal comma."""
        point, comma = (int(np.isfinite(numbers)[self._distinct[1]].sum()) for numbers in self._by_point_and_comma)
        return point - comma

    @cached_property
    def _parsed(self) -> tuple[Array, Array]:
        """The numbers, with NaN for all else, and which cells are words."""
        cells = self.cells
        if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
            return cells.cast(pl.Float64).to_numpy(), np.zeros(len(cells), bool)
        if cells.dtype == pl.String and self.column.is_plain:
            assert self.plain is not None
            return self.plain, np.zeros(len(cells), bool)
        distinct, codes = self._distinct
        numbers = self._by_decimal_mark(distinct, codes)
        return numbers[codes], (np.isnan(numbers) & ~distinct.is_in(["", *NUMBER_GAPS]).to_numpy())[codes]

    def _by_decimal_mark(self, distinct: pl.Series, codes: Array) -> Array:
        point, comma = self._by_point_and_comma
        lead, marks = self.column.lead_of_points, self.origin.decimal_marks
        if lead or len(marks) == 1:
            return point if (lead > 0 if lead else marks == ".") else comma
        differing = np.isfinite(point) & np.isfinite(comma) & (point != comma)
        is_doubtful = marks or self.origin.doubts_points or distinct.filter(differing).str.contains(",").any()
        if differing.any() and is_doubtful:
            advice = "save the table with commas between cells, decimal points and no thousands separators"
            self.refuse(differing[codes], f"may have a decimal mark or a thousands separator; {advice}")
        return point

    @property
    def tally(self) -> tuple[int, int]:
        """How many cells are numbers, and how many are words."""
        numbers, words = self._parsed
        return int((~np.isnan(numbers)).sum()), int(words.sum())

    def numbers(self) -> Array:
        """With NaN in the gaps."""
        numbers, words = self._parsed
        if words.any():
            self.refuse(words, "is not a number; correct the cell, or leave it empty")
        if np.isinf(numbers).any():
            self.refuse(np.isinf(numbers), "is not a finite number; correct the cell, or leave it empty")
        return numbers

    def labels(self, as_numbers: bool) -> Labels:
        if as_numbers:
            distinct, codes = np.unique(self.numbers(), return_inverse=True)
            return _merged([None if x != x else int(x) if x.is_integer() else x for x in distinct.tolist()], codes)
        return self._text

    @cached_property
    def _text(self) -> Labels:
        distinct, codes = self._distinct
        gaps = {""} if self.origin.is_typed and not self.cells.dtype.is_float() else {"", *GAPS}
        return _merged([None if text in gaps else text for text in distinct.str.normalize("NFC").to_list()], codes)


def _merged(values: list[Label], codes: Array) -> Labels:
    places = {value: place for place, value in enumerate(dict.fromkeys(v for v in values if v is not None))}
    return Labels(list(places), np.array([-1 if v is None else places[v] for v in values], np.int32)[codes])
