"""Some rows of one column, as they were given."""

import re
from collections.abc import Mapping
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array

#: Text without its padding, or a number that was stored as one. An empty cell is "".
Cell = str | int | float


class Cells:
    """Of any sequence. Slow work is done once for each different cell, and not at all for a plain number."""

    def __init__(self, given: Any) -> None:
        self.given = given
        self.is_numeric = isinstance(given, np.ndarray) and given.dtype.kind in "biuf"
        self.parsed: dict[object, tuple[Array, Array]] = {}  # for the column to remember its readings in

    def __len__(self) -> int:
        return len(self.given)

    def some(self, rows: Array) -> "Cells":
        return Cells(self.given[rows] if self.is_numeric else [self.given[row] for row in rows.tolist()])

    def at(self, row: int) -> Cell:
        return self.some(np.array([row])).distinct[0][0]

    def plain(self, decimal: str) -> Array:
        """The numbers that need no parsing, and NaN for all other cells."""
        return np.array(self.given, float) if self.is_numeric else np.full(len(self), np.nan)

    def count(self, pattern: str) -> int:
        """The cells of text that have it."""
        (cells, codes), search = ([], []) if self.is_numeric else self.distinct, re.compile(pattern).search
        return int(np.array([isinstance(cell, str) and bool(search(cell)) for cell in cells], bool)[codes].sum())

    @cached_property
    def distinct(self) -> tuple[list[Cell], Array]:
        """Each different cell, and each row's place among them."""
        if self.is_numeric:
            values, codes = np.unique(self.given, return_inverse=True)
            return [str(x).lower() if isinstance(x, bool) else _as_cell(x) for x in values.tolist()], codes
        places: dict[Any, int] = {}
        cells = (cell if type(cell) is str else _as_cell(cell) for cell in self.given)
        codes = np.fromiter((places.setdefault(cell, len(places)) for cell in cells), np.int32, len(self))
        return [cell.strip().strip("\0") if isinstance(cell, str) else cell for cell in places], codes

    def written(self) -> list[str]:
        cells, codes = self.distinct
        return [str(cells[code]) for code in codes.tolist()]


def cells_of(name: str, column: Any) -> Cells:
    """From a column of pandas or Polars, an array or a list."""
    if isinstance(column, str | Mapping) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) != 1:
        raise DataError(f"the column '{name}' must be a list or an array, with one cell for each row")
    is_numeric = str(getattr(column, "dtype", "")).lower().startswith(("int", "uint", "float", "bool"))
    if is_numeric and (array := np.asarray(column)).dtype.kind in "biuf":
        return Cells(array)
    return Cells(column.to_list() if hasattr(column, "to_list") else list(column))


def _as_cell(given: Any) -> Cell:
    if isinstance(given, np.number) and not isinstance(given, np.timedelta64):
        given = given.item()
    if isinstance(given, Decimal):  # as text, 1.500 might be taken for thousands
        given = int(given) if given.is_finite() and given == int(given) else float(given)
    if isinstance(given, int | float) and not isinstance(given, bool):
        return "" if given != given else int(given) if abs(given) < 2**53 and given % 1 == 0 else given
    if isinstance(given, list | tuple | dict | bytes | np.ndarray):
        raise DataError(f"a table must hold one number or text in each cell, not {given!r:.60}")
    if isinstance(given, np.timedelta64) and not np.isnat(given):
        return f"{given / np.timedelta64(1, 's'):f} s"
    return "" if given is None or str(given) in ("<NA>", "NaT") else str(given)
