"""A table's columns: finding them by name or position, and reading their cells as a field says."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NoReturn

import numpy as np

from backpass.runtime.core.errors import DataError, closest
from backpass.runtime.core.functions import Array
from backpass.runtime.tables.cells import Cell, Cells, cells_of, text_of
from backpass.runtime.tables.encoding import Field, Form, Label
from backpass.runtime.tables.spelling import (
    GAPS,
    NUMBER_GAPS,
    SHEET_ERROR,
    SHOWS_MARK,
    folded,
    quoted,
    read_date,
    read_duration,
    read_number,
)


@dataclass
class Piece:
    """Some rows of a table, which are fetched when they are needed."""

    size: int
    rows: Callable[[], Array]  # their numbers, as the table's owner counts them
    cells: list[Callable[[], Cells]]


class Table:
    def __init__(self, name: str, titles: Sequence[str], pieces: list[Piece], form: Form, is_typed: bool) -> None:
        """`form` has a decimal mark only if the user gave one. If it `is_typed`, its gaps are marked as such."""
        self.name, self.pieces, self.form, self.is_typed = name, pieces, form, is_typed
        self.is_from_pandas = False
        self.notes: list[str] = []  # what was left out of it
        self.columns = [Column(self, position, title) for position, title in enumerate(titles)]
        self._by_name: dict[str, list[Column]] = defaultdict(list)
        for column in self.columns:
            self._by_name[folded(column.name)].append(column)
        self._missing_numbers = {found[0] for word in form.missing if (found := read_number(word, "."))}

    @property
    def rows(self) -> int:
        return sum(piece.size for piece in self.pieces)

    def find(self, key: str | int) -> "Column | None":
        if isinstance(key, int):
            return self.columns[key] if -len(self.columns) <= key < len(self.columns) else None
        alike = self._by_name.get(folded(key), [])
        found = [column for column in alike if column.name == key] or alike
        if len(found) > 1:
            raise DataError(f"{self.name} has {len(found)} columns that are called '{key}'; give each its own name")
        return found[0] if found else None

    def chosen(self, text: str) -> "Column":
        """The column that a command line names, by its name or else its position."""
        return self.column(int(text) if text.removeprefix("-").isdecimal() and self.find(text) is None else text)

    def column(self, key: str | int, purpose: str = "", advice: str = "") -> "Column":
        if found := self.find(key):
            return found
        names = [column.name for column in self.columns]
        if isinstance(key, int):
            hint = f"it has {len(names)}, counted from 0"
        elif not self.form.header:
            hint = "its first row was taken for data; give --header if it is not, or take columns by position"
        elif close := closest(key, names):
            hint = f"did you mean '{close}'?"
        else:
            hint = f"it has {quoted(names, 20)}{advice}"
        if len(names) == 1 and self.form.separator:
            hint += "; if it should have several, give --separator"
        raise DataError(f"{self.name} has no column {key!r}{purpose}; {hint}")

    def is_gap(self, cell: Cell, among_words: bool = False) -> bool:
        if not isinstance(cell, str):
            return cell in self._missing_numbers
        if cell in GAPS:
            return not (cell and among_words and self.is_typed)
        is_usual = SHEET_ERROR.fullmatch(cell) or (not among_words and cell.lower() in NUMBER_GAPS)
        return bool(is_usual) or cell in self.form.missing

    def without_missing(self, values: Array) -> Array:
        return np.where(np.isin(values, [*self._missing_numbers]), np.nan, values) if self._missing_numbers else values


class Column:
    def __init__(self, table: Table, position: int, title: str) -> None:
        self.table, self.position, self.name = table, position, " ".join(title.split()) or f"column {position}"
        self.is_named = not re.fullmatch(r"\s*|Unnamed: \d+", title)

    def parts(self) -> Iterator["Part"]:
        return (Part(self, piece) for piece in self.table.pieces)

    def count(self, pattern: str) -> int:
        return sum(part.cells.count(pattern) for part in self.parts())

    def tally(self, field: Field) -> tuple[int, int]:
        """How many cells read so, and how many are other words."""
        counts = [(np.sum(values == values), words.sum()) for values, words in (p.parse(field) for p in self.parts())]
        return sum(int(read) for read, _ in counts), sum(int(words) for _, words in counts)

    @cached_property
    def mark(self) -> str:
        """The decimal mark that its own cells show, or "?" if they have marks that could be either."""
        mark = ""
        for cells in (part.cells for part in self.parts() if part.cells.count("[.,]")):
            for some in (cells.some(np.arange(min(len(cells), 1000))), cells):
                if lead := some.count(SHOWS_MARK["."]) - some.count(SHOWS_MARK[","]):
                    return "." if lead > 0 else ","
            mark = "?" if cells.count(r"\d[.,]\d{3}(\D|$)") else mark
        return mark

    def as_read(self, field: Field, saved: Sequence[Field] = ()) -> Field:
        """With this table's decimal mark or order of dates: the user's, else what the cells show, else the field's."""
        if field.kind == "date":
            by_day, by_month = (replace(field, style=order) for order in ("dmy", "mdy"))
            if not self.count(r"^(\w+,? )?\d\d?[-/. ]\d"):
                return field
            if lead := self.tally(by_day)[0] - self.tally(by_month)[0]:
                return by_day if lead > 0 else by_month
            if not (field.style or self.count(r"^\d\d?\.")):
                self._refuse_doubt(by_day, by_month, "may have its day or its month first; write dates as 2024-01-31")
            return field if field.style else by_day
        if field.kind != "number":
            return field
        if mark := self.table.form.decimal or self.mark.strip("?"):
            return replace(field, style=mark)
        if not self.mark:
            return field
        # Other columns overrule a saved mark only if they have changed theirs.
        before = {folded(one.column): one.style for one in saved if one.kind == "number"}
        others = (other for other in self.table.columns if other.mark in (".", ","))
        if field.style:
            others = (other for other in others if before.get(folded(other.name), other.mark) != other.mark)
        marks = {other.mark for other in others if not other.tally(Field("", style=other.mark, unit="*"))[1]}
        if len(marks) == 1 or field.style:
            return replace(field, style=marks.pop() if len(marks) == 1 else field.style)
        point, comma = replace(field, style="."), replace(field, style=",")
        if marks or self.table.form.separator == ";" or (self.table.form.separator != "," and self.count(",")):
            self._refuse_doubt(point, comma, "may have a decimal mark or a thousands separator; give --decimal")
        return point

    def _refuse_doubt(self, one: Field, other: Field, doubt: str) -> None:
        for part in self.parts():
            if (differing := np.abs(part.parse(one)[0] - part.parse(other)[0]) > 0).any():
                part.refuse(differing, doubt)


class Part:
    """One column of one piece."""

    def __init__(self, column: Column, piece: Piece) -> None:
        self.table, self.name, self.piece = column.table, column.name, piece
        self.cells = piece.cells[column.position]()

    def place(self, row: int) -> str:
        counting = " (counting from 0)" * self.table.is_typed
        return f"{self.table.name}, row {self.piece.rows()[row]}{counting}, column '{self.name}'"

    def refuse(self, bad: Array, reason: str) -> NoReturn:
        row, others = int(bad.argmax()), int(bad.sum()) - 1
        more = f" ({'at least ' * (len(self.table.pieces) > 1)}{others:,} more like it in this column)" * bool(others)
        raise DataError(f"{self.place(row)}: {quoted(self.cells.some(np.array([row])).distinct[0])} {reason}{more}")

    def read(self, cell: Cell, field: Field) -> float | None:
        """NaN for a gap, and None for what is not of the field's kind. The unit "*" stands for any."""
        if self.table.is_gap(cell):
            return np.nan
        if field.kind != "number":
            return (read_date if field.kind == "date" else read_duration)(str(cell), field.style)
        found = read_number(cell, field.style or ".") if isinstance(cell, str) else (cell, "")
        return found[0] if found and (found[1] in ("", field.unit) or field.unit == "*") else None

    def parse(self, field: Field) -> tuple[Array, Array]:
        """The values, with NaN for all else, and which cells are neither values nor gaps."""
        if (key := (field.kind, field.style or ".", field.unit)) not in self.cells.parsed:
            values = self.cells.plain(key[1]) if field.kind == "number" else np.full(len(self.cells), np.nan)
            rest, words = np.flatnonzero(np.isnan(values)), np.zeros(len(values), bool)
            cells, codes = (self.cells if len(rest) == len(values) else self.cells.some(rest)).distinct
            found = [self.read(cell, field) for cell in cells]
            values[rest], words[rest] = np.array(found, float)[codes], np.array([x is None for x in found], bool)[codes]
            self.cells.parsed[key] = self.table.without_missing(values), words
        return self.cells.parsed[key]

    def values(self, field: Field) -> Array:
        """With NaN in the gaps."""
        values, words = self.parse(field)
        if words.any():
            what = f"{field.kind} in {field.unit}" if field.unit else field.kind
            self.refuse(words, f"is not a {what}; correct the cell, or give --missing if it marks a gap")
        if np.isinf(values).any():
            self.refuse(np.isinf(values), "is not a finite number; correct the cell, or leave it empty")
        return values

    def labels(self, field: Field) -> tuple[list[Label], Array]:
        """The label of each different cell, or None for a gap, and each row's place among those."""
        cells, codes = self.cells.distinct
        if field.kind == "text":
            return [None if self.table.is_gap(cell, True) else text_of(cell) for cell in cells], codes
        values = np.empty(len(cells))
        values[codes] = self.parse(field)[0]
        return [
            (None if self.table.is_gap(cell) else cell) if x != x else int(x) if x.is_integer() else x
            for cell, x in zip(cells, values.tolist(), strict=True)
        ], codes


def frame_table(frame: Any, form: Form) -> Table:
    """From a DataFrame of pandas or Polars, or a dict of columns."""
    frame = frame.collect() if hasattr(type(frame), "collect") else frame
    if not (hasattr(frame, "items") or hasattr(frame, "to_dict")):
        raise DataError(f"a table must be a path, or a DataFrame of pandas or Polars, not {type(frame).__name__}")
    columns = [(str(name), cells) for name, cells in (frame if hasattr(frame, "items") else frame.to_dict()).items()]
    fetch: list[Callable[[], Cells]] = [cache(partial(cells_of, *column)) for column in columns]
    lengths = {len(frame)} if hasattr(frame, "columns") else {len(cells()) for cells in fetch}
    if not columns or len(lengths) > 1:
        raise DataError("a table must have columns, each with the same number of rows")
    piece = Piece(max(lengths), partial(np.arange, max(lengths)), fetch)
    table = Table("the DataFrame", [name for name, _ in columns], [piece], replace(form, header=True), is_typed=True)
    table.is_from_pandas = hasattr(frame, "iloc")
    return table
