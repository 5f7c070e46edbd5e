"""Finds a last row that is no example: totals, or a note."""

import math
import re
from dataclasses import replace
from functools import cache

import numpy as np

from backpass.runtime.core.errors import DataError
from backpass.runtime.tables.cells import Cell
from backpass.runtime.tables.encoding import Field
from backpass.runtime.tables.spelling import quoted, read_number
from backpass.runtime.tables.table import Column, Part, Table

TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
LEAST_TERMS = 6  # fewer could add up to the last row by chance


def drop_footer(table: Table) -> None:
    piece, first = table.pieces[-1], table.columns[0]
    if table.rows < 3:
        return
    last = [Part(column, piece).cells.some(np.array([piece.size - 1])).distinct[0][0] for column in table.columns]
    numbers = [column for column, cell in zip(table.columns, last, strict=True) if _is_number(cell)]
    word = "" if numbers[:1] == [first] else str(last[0])
    rows = np.concatenate([each.rows() for each in table.pieces[-3:]])[-3:]
    is_note = len(last) > 1 and not any(cell != "" for cell in last[1:])
    is_note = is_note and ((np.diff(rows) > 1).any() or (len(last) > 2 and " " in word)) and not table.is_typed
    terms = [count for column in numbers if (count := _terms_summed(column))]
    if terms and len(terms) >= len(numbers) / 3 and (sum(terms) >= LEAST_TERMS or TOTAL.fullmatch(word)):
        kept = np.arange(piece.size - 1)
        cells = [lambda fetch=fetch: fetch().some(kept) for fetch in piece.cells]
        table.pieces[-1] = replace(piece, size=len(kept), rows=lambda: piece.rows()[:-1], cells=[*map(cache, cells)])
        table.notes.append(f"a row of totals (row {rows[-1]})")
    elif word and (is_note or (TOTAL.fullmatch(word) and not table.is_typed)) and _occurrences(first, word) == 1:
        what = "looks like a note below the table" if is_note else "starts a row of totals, which is no example"
        raise DataError(f"{Part(first, piece).place(-1)}: {quoted([word])} {what}; delete that row")


def _is_number(cell: Cell) -> bool:
    return not isinstance(cell, str) or bool(read_number(cell, ".") or read_number(cell, ","))


def _occurrences(column: Column, word: str) -> int:
    return sum(part.cells.written().count(word) for part in column.parts())


def _terms_summed(column: Column) -> int:
    """How many values add up to the last one, or 0 if they do not."""
    field = Field(
        "",
        style=column.table.form.decimal or column.mark.strip("?"),
        unit="*" * bool(column.count(r"[^-\d.,]$|^[^-\d.,]")),
    )
    total, largest, terms = 0.0, 0.0, 0
    for part in column.parts():
        values = np.nan_to_num(part.parse(field)[0], posinf=0, neginf=0)
        if part.piece is column.table.pieces[-1]:
            values, last = values[:-1], values[-1]
        total, largest = total + values.sum(), max(largest, np.abs(values).max(initial=0))
        terms += int(np.count_nonzero(values))
    # Among values of both signs, a small sum may be chance.
    return terms if math.isclose(total, last, rel_tol=1e-3) and abs(last) > largest else 0
