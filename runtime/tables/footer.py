"""Finds the rows that are no examples: totals, by their sums, and a note below the table."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache

import numpy as np

from backpass.base.errors import DataError
from backpass.runtime.core.labels import Label
from backpass.runtime.tables.cells import Cells
from backpass.runtime.tables.encoding import Field
from backpass.runtime.tables.spelling import any_number, quoted
from backpass.runtime.tables.table import Column, Part, Table

TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
LEAST_TERMS, CERTAIN_TERMS = 6, 20  # fewer could add up by chance: to a row that stands out, and to any row
Place = tuple[int, int]  # of a piece, and of a row in it


def drop_footer(table: Table, labels: Collection[Label]) -> None:
    """Leaves out a last row of totals. One that stands elsewhere, or has subtotals, is refused."""
    piece, end = table.pieces[-1], (len(table.pieces) - 1, table.pieces[-1].size - 1)
    word, *others = last = _row(table, end)
    is_named = TOTAL.fullmatch(word) and word not in labels
    sums = defaultdict[tuple[Place, bool], list[int]](list)
    numbers = [(x, number) for x in table.columns if (number := any_number(last[x.position]))]
    for place, has_subtotals, terms in filter(None, (_sum_in(column, unit) for column, (_, unit) in numbers)):
        sums[place, has_subtotals].append(terms)
    for (place, has_subtotals), found in sums.items():
        is_plain, is_certain = place == end and not has_subtotals, max(found) >= CERTAIN_TERMS
        is_enough = len(found) >= len(numbers) / 3 and sum(found) >= (2 if is_named else LEAST_TERMS)
        if is_plain and (_stands_out(table, place, labels, len(found)) + is_enough + is_certain >= 2):
            table.notes.append(f"a row of totals (row {piece.numbers().at(-1)})")
            piece.size -= 1
            piece.numbers, *piece.cells = [_first(piece.size, fetch) for fetch in (piece.numbers, *piece.cells)]
            return
        is_enough = len(found) > len(numbers) / 2 and min(found) >= LEAST_TERMS and not table.typed_by
        if is_enough and ((is_certain and len(found) > 1) or _stands_out(table, place, labels, len(found))):
            row = table.pieces[place[0]].numbers().at(place[1])
            raise DataError(f"{table.name}, row {row} holds the totals of other rows; delete it, and any subtotals")
    rows = np.concatenate([each.numbers().given[-3:] for each in table.pieces[-3:]])[-3:]
    is_note = others and not any(others) and ((np.diff(rows) > 1).any() or (len(others) > 1 and " " in word))
    if (is_note or is_named) and not table.typed_by and _is_lone(table.columns[0], word, labels):
        what = "looks like a note below the table" if is_note else "starts a row of totals, which is no example"
        raise DataError(f"{Part(table.columns[0], piece).place(-1)}: {quoted([word])} {what}; delete that row")


def _row(table: Table, place: Place) -> list[str]:
    return [str(cells().at(place[1])) for cells in table.pieces[place[0]].cells]


def _is_lone(column: Column, cell: str, labels: Collection[Label]) -> bool:
    is_word = cell not in labels and not any_number(cell)
    return is_word and sum(part.cells.written().count(cell) for part in column.parts()) == 1


def _stands_out(table: Table, place: Place, labels: Collection[Label], sums: int) -> bool:
    """Whether it has a word or a gap that no other row has there, or else nothing but several sums."""
    cells = zip(table.columns, _row(table, place), strict=True)
    return 1 < sums == len(table.columns) or any(_is_lone(column, cell, labels) for column, cell in cells)


def _first(count: int, fetch: Callable[[], Cells]) -> Callable[[], Cells]:
    return cache(lambda: fetch().some(np.arange(count)))


def _sum_in(column: Column, unit: str) -> tuple[Place, bool, int] | None:
    """If others add up to its largest value: where that is, whether they give it twice, and how many they are."""
    field, top, above, total, terms = Field("", style=column.mark.strip("?"), unit=unit), 0.0, 0.0, 0.0, -1
    for number, part in enumerate(column.parts()):
        values = np.where(np.isfinite(values := part.parse(field)[0]), values, 0)
        if abs(values[at := int(np.abs(values).argmax())]) > abs(top):
            place, top, above = (number, at), values[at], total + values[:at].sum()
            before = values[at - 1], terms + 1 + int(np.count_nonzero(values[:at]))
        total, terms = total + values.sum(), terms + int(np.count_nonzero(values))
    if not top or math.isclose(2 * before[0], top):  # each power of two is nearly the sum of those before it
        return None
    for others, count, times in ((total - top, terms, 1), (above, before[1], 1), (above, before[1], 2)):
        if math.isclose(others, times * top, rel_tol=1e-3 if count >= LEAST_TERMS else 1e-9):
            return place, times == 2, count
    return None
