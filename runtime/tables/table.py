"""A table's columns: finding them by name or position, and reading their cells as a field says."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np

from backpass.base.errors import DataError, closest
from backpass.base.functions import Array
from backpass.runtime.core.labels import Label
from backpass.runtime.tables.cells import Cell, Cells, cells_of
from backpass.runtime.tables.encoding import Field, Form
from backpass.runtime.tables.spelling import GAPS, SHOWS_MARK, folded, quoted, read_date, read_duration, read_number

STYLES = {"number": (".", ","), "date": ("dmy", "mdy")}


@dataclass
class Piece:
    """Some rows of a table, which are fetched when they are needed."""

    size: int
    numbers: Callable[[], Cells]  # of the rows, as the table's owner counts them
    cells: list[Callable[[], Cells]]


class Table:
    def __init__(self, name: str, titles: Sequence[str], pieces: list[Piece], form: Form, typed_by: str = "") -> None:
        """`form` has a decimal mark only if the user gave one. Where cells are `typed_by` a library, NA is a word."""
        self.name, self.pieces, self.form, self.typed_by = name, pieces, form, typed_by
        self.notes: list[str] = []  # what was left out of it
        self.start = 0  # the number of the first row that may be data
        self.columns = [Column(self, position, title) for position, title in enumerate(titles)]
        self._by_name: dict[str, list[Column]] = defaultdict(list)
        for column in self.columns:
            self._by_name[folded(column.name)].append(column)

    @property
    def rows(self) -> int:
        return sum(piece.size for piece in self.pieces)

    def find(self, key: str | int) -> "Column | None":
        if isinstance(key, int):
            return self.columns[key] if -len(self.columns) <= key < len(self.columns) else None
        alike = self._by_name.get(folded(key), [])
        if len(found := [column for column in alike if column.name == key] or alike) > 1:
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
        else:
            hint = f"did you mean '{near}'?" if (near := closest(key, names)) else f"it has {quoted(names, 20)}{advice}"
        hint += "; if it should have several, give --separator" * bool(len(names) == 1 and self.form.separator)
        raise DataError(f"{self.name} has no column {key!r}{purpose}; {hint}")


class Column:
    def __init__(self, table: Table, position: int, title: str) -> None:
        self.table, self.position, self.name = table, position, " ".join(title.split()) or f"column {position}"
        #: As pandas and R write one: first, and with no name.
        self.may_be_index = bool(table.form.header and not position and re.fullmatch(r"\s*|Unnamed: 0", title))

    def parts(self) -> Iterator["Part"]:
        return (Part(self, piece) for piece in self.table.pieces)

    def count(self, pattern: str) -> int:
        return sum(part.cells.count(pattern) for part in self.parts())

    def tally(self, field: Field) -> tuple[int, int]:
        """How many cells read so, and how many are other words."""
        parsed = (part.parse(field) for part in self.parts())
        read, words = np.sum([(np.sum(values == values), others.sum()) for values, others in parsed], axis=0).tolist()
        return read, words

    @cached_property
    def mark(self) -> str:
        """The decimal mark that the user gave or its own cells show, or "?" if they have marks that may be either."""
        mark = self.table.form.decimal or ""
        for cells in (part.cells for part in self.parts() if mark in ("", "?") and part.cells.count("[.,]")):
            for some in (cells.some(np.arange(min(len(cells), 1000))), cells):  # the first few nearly always tell
                if lead := some.count(SHOWS_MARK["."]) - some.count(SHOWS_MARK[","]):
                    return "." if lead > 0 else ","
            mark = "?" if cells.count(r"\d[.,]\d{3}(\D|$)") else mark
        return mark

    @cached_property
    def order(self) -> str:
        """The same for the order of its dates."""
        if not self.count(r"^(\w+,? )?\d\d?[-/. ]+\d\d?[-/., ]+\d"):
            return ""
        lead = self.tally(Field("", "date", "dmy"))[0] - self.tally(Field("", "date", "mdy"))[0]
        return "dmy" if lead > 0 else "mdy" if lead else "?"

    def as_read(self, field: Field, peers: Iterable["Column"]) -> Field:
        """With the order of dates, or the decimal mark, that its cells or its `peers` show, and else the field's."""
        if field.kind not in STYLES:
            return field
        styles, shown_by = STYLES[field.kind], attrgetter("order" if field.kind == "date" else "mark")
        if (own := shown_by(self)) != "?":
            return replace(field, style=own or field.style)
        showing = (peer for peer in peers if shown_by(peer) in styles)
        shown = {shown_by(x) for x in showing if not x.tally(Field("", field.kind, shown_by(x), "*"))[1]}
        if len(shown) == 1:
            return replace(field, style=shown.pop())
        if field.kind == "date":
            doubt = "may have its day or its month first; write dates as 2024-01-31" * (not self.count(r"^\d\d?\."))
        else:
            separator = self.table.form.separator
            is_doubtful = bool(shown or separator == ";" or (separator != "," and self.count(",")))
            doubt = "may have a decimal mark or a thousands separator; give --decimal" * is_doubtful
        one, other = (replace(field, style=style) for style in styles)
        for part in self.parts() if doubt and not field.style else ():
            part.refuse_any(np.abs(part.parse(one)[0] - part.parse(other)[0]) > 0, doubt)
        return field if field.style else one


class Part:
    """One column of one piece."""

    def __init__(self, column: Column, piece: Piece) -> None:
        self.table, self.name, self.piece, self.cells = column.table, column.name, piece, piece.cells[column.position]()

    def place(self, row: int) -> str:
        counting = " (counting from 0)" * bool(self.table.typed_by)
        return f"{self.table.name}, row {self.piece.numbers().at(row)}{counting}, column '{self.name}'"

    def refuse_any(self, bad: Array, reason: str) -> None:
        if (others := int(bad.sum()) - 1) >= 0:
            more = f" ({'at least ' * (len(self.table.pieces) > 1)}{others:,} more like it in this column)"
            row = int(bad.argmax())
            raise DataError(f"{self.place(row)}: {quoted([self.cells.at(row)])} {reason}{more * bool(others)}")

    def _read(self, cell: Cell, field: Field) -> float | None:
        """NaN for a gap, and None for what is not of the field's kind. The unit "*" stands for any."""
        if self.table.form.is_gap(cell):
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
            if len(rest):
                cells, codes = (self.cells if len(rest) == len(values) else self.cells.some(rest)).distinct
                found = [self._read(cell, field) for cell in cells]
                values[rest], words[rest] = np.array(found, float)[codes], np.array([x is None for x in found])[codes]
            for missing in self.table.form.missing_numbers:
                values[values == missing] = np.nan
            self.cells.parsed[key] = values, words
        return self.cells.parsed[key]

    def values(self, field: Field) -> Array:
        """With NaN in the gaps."""
        (values, words), what = self.parse(field), f"{field.kind} in {field.unit}" if field.unit else field.kind
        self.refuse_any(words, f"is not a {what}; correct the cell, or give --missing if it marks a gap")
        self.refuse_any(np.isinf(values), "is not a finite number; correct the cell, or leave it empty")
        return values

    def has_value(self, field: Field) -> Array:
        if field.kind != "text":
            return np.asarray(~np.isnan(self.values(field)))
        labels, codes = self.labels(field)
        return np.array([label is not None for label in labels], bool)[codes]

    def labels(self, field: Field) -> tuple[list[Label], Array]:
        """The label of each different cell, or None for a gap, and each row's place among those."""
        (cells, codes), is_text, words = self.cells.distinct, field.kind == "text", GAPS - {""}
        values = np.full(len(cells), np.nan)
        if not is_text:
            values[codes] = self.parse(field)[0]
        labels: list[Label] = []
        for cell, value in zip(cells, values.tolist(), strict=True):
            if self.table.form.is_gap(cell, is_text) and not (is_text and self.table.typed_by and cell in words):
                labels.append(None)
            elif value == value:
                labels.append(int(value) if value.is_integer() else value)
            else:
                labels.append(unicodedata.normalize("NFC", str(cell)))
        return labels, codes


def frame_table(frame: Any, form: Form) -> Table:
    """From a DataFrame of pandas or Polars, or a dict of columns."""
    frame = frame.collect() if hasattr(type(frame), "collect") else frame
    if not hasattr(frame, "to_dict") and not hasattr(frame, "items"):
        raise DataError(f"a table must be a path, or a DataFrame of pandas or Polars, not {type(frame).__name__}")
    columns = [(str(name), cells) for name, cells in (frame if hasattr(frame, "items") else frame.to_dict()).items()]
    fetch: list[Callable[[], Cells]] = [cache(partial(cells_of, *column)) for column in columns]
    lengths = {len(frame)} if hasattr(frame, "columns") else {len(cells()) for cells in fetch}
    if not columns or len(lengths) > 1:
        raise DataError("a table must have columns, each with the same number of rows")
    piece, library = Piece(rows := max(lengths), lambda: Cells(np.arange(rows)), fetch), type(frame).__module__
    return Table("the DataFrame", [name for name, _ in columns], [piece], replace(form, header=True), library)
