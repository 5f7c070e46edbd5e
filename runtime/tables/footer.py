"""Finds the rows that are no examples: totals, by their sums, and a note below the table."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import cache

import numpy as np

from backpass.runtime.core.errors import DataError
from backpass.runtime.tables.cells import Cells
from backpass.runtime.tables.encoding import Field
from backpass.runtime.tables.spelling import any_number, quoted
from backpass.runtime.tables.table import Column, Part, Table

TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
LEAST_TERMS = 6  # fewer could add up to another row by chance


def drop_footer(table: Table) -> None:
    """Leaves out a last row of totals. One that stands elsewhere, or has subtotals, is refused."""
    piece, first = table.pieces[-1], table.columns[0]
    word, *others = last = [str(Part(column, piece).cells.at(-1)) for column in table.columns]
    rows = np.concatenate([each.numbers().given[-3:] for each in table.pieces[-3:]])[-3:]
    sums = defaultdict[tuple[int, bool], list[int]](list)
    numbers = [(x, number) for x in table.columns if (number := any_number(last[x.position]))]
    for row, has_subtotals, terms in (_sum_in(column, unit) for column, (_, unit) in numbers):
        sums[row, has_subtotals] += [terms] * bool(terms)
    for (row, has_subtotals), found in sums.items():
        is_plain = row == rows[-1] and not has_subtotals
        if is_plain and len(found) >= len(numbers) / 3 and sum(found) >= (2 if TOTAL.fullmatch(word) else LEAST_TERMS):
            piece.size -= 1
            piece.numbers, *piece.cells = [_first(piece.size, fetch) for fetch in (piece.numbers, *piece.cells)]
            table.notes.append(f"a row of totals (row {row})")
            return
        if len(found) > len(numbers) / 2 and min(found) >= LEAST_TERMS and not table.typed_by:
            raise DataError(f"{table.name}, row {row} holds the totals of other rows; delete it, and any subtotals")
    is_note = others and not any(others) and ((np.diff(rows) > 1).any() or (len(others) > 1 and " " in word))
    is_odd = (is_note or TOTAL.fullmatch(word)) and not (table.typed_by or any_number(word))
    if is_odd and sum(part.cells.written().count(word) for part in first.parts()) == 1:
        what = "looks like a note below the table" if is_note else "starts a row of totals, which is no example"
        raise DataError(f"{Part(first, piece).place(-1)}: {quoted([word])} {what}; delete that row")


def _first(count: int, fetch: Callable[[], Cells]) -> Callable[[], Cells]:
    return cache(lambda: fetch().some(np.arange(count)))


def _sum_in(column: Column, unit: str) -> tuple[int, bool, int]:
    """The row of its largest value; whether the others give twice that; and how many add up to it, or 0."""
    field, row, top, above, total, terms = Field("", style=column.mark.strip("?"), unit=unit), 0, 0.0, 0.0, 0.0, -1
    for part in (part for part in column.parts() if part.piece.size):
        values = np.nan_to_num(part.parse(field)[0], posinf=0, neginf=0)
        if abs(values[at := int(np.abs(values).argmax())]) > abs(top):
            row, top, above = int(part.piece.numbers().at(at)), values[at], total + values[:at].sum()
            before = values[at - 1], terms + 1 + int(np.count_nonzero(values[:at]))
        total, terms = total + values.sum(), terms + int(np.count_nonzero(values))
    if not top or math.isclose(2 * before[0], top):  # each power of two is nearly the sum of those before it
        return row, False, 0
    for others, count, times in ((total - top, terms, 1), (above, before[1], 1), (above, before[1], 2)):
        if math.isclose(others, times * top, rel_tol=1e-3 if count >= LEAST_TERMS else 1e-9):
            return row, times == 2, count
    return row, False, 0
