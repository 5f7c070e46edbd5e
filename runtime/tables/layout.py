"""Finds the table in a grid of text: what stands above it, its header, and where it ends."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from backpass.runtime.core.errors import DataError
from backpass.runtime.core.functions import Array
from backpass.runtime.tables.column import Column, Origin
from backpass.runtime.tables.keeping import Keep, Kept, in_memory
from backpass.runtime.tables.spelling import NUMBER_GAPS, are_numbers, decimal_marks, quoted
from backpass.runtime.tables.table import Table, unnamed

SAMPLE_ROWS = 200
TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)


def trimmed(cells: pl.Series) -> pl.Series:
    """Without padding, and with null for an empty cell."""
    if cells.dtype != pl.String or not cells.str.contains(r"^[\s\x00]|[\s\x00]$|^$").any():
        return cells
    return cells.str.replace_all(r"^[\s\x00]+|[\s\x00]+$", "").replace("", None)


@dataclass
class Grid:
    """One piece of the text."""

    first: int  # the number of its first row
    columns: dict[str, Kept]
    rows: Kept  # the numbers of those that hold something
    rows_if_one_column: Kept  # there "" is how a missing value is told from an empty row

    def cells(self, key: str, rows: Kept) -> pl.Series:
        cells, places = self.columns[key](), rows() - self.first
        is_unbroken = len(places) and places[-1] - places[0] + 1 == len(places)
        return cells.slice(places[0], len(places)) if is_unbroken else cells.gather(places)


def _kept_grids(pieces: Iterable[pl.DataFrame], keep: Keep) -> tuple[list[Grid], Counter[str]]:
    """Also counts the cells of each column that has any."""
    grids, first, counts = [], 1, Counter[str]()
    for written in (piece for piece in pieces if not piece.is_empty()):
        grid, has_begun = pl.DataFrame(list(map(trimmed, written))), counts.total() > 0
        counts.update({cells.name: cells.count() for cells in grid})
        is_filled = grid.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
        rows = if_one = keep(is_filled.arg_true().cast(pl.Int64) + first)
        if len(used := list(+counts)) == 1:
            is_filled |= written[used[0]].eq_missing("") & (is_filled.cum_max() | has_begun)
            if_one = keep(is_filled.arg_true().cast(pl.Int64) + first)
        grids.append(Grid(first, {cells.name: keep(cells) for cells in grid}, rows, if_one))
        first += len(grid)
    return grids, +counts


def table_from(
    name: str, pieces: Iterable[pl.DataFrame], has_semicolons: bool = False, keep: Keep = in_memory
) -> Table:
    grids, counts = _kept_grids(pieces, keep)
    if not counts:
        raise DataError(f"{name} is empty")
    numbered = [(grid, grid.rows_if_one_column if len(counts) == 1 else grid.rows) for grid in grids]
    heads: list[pl.DataFrame] = []
    for grid, numbers in numbered:
        if (wanted := SAMPLE_ROWS - sum(map(len, heads))) > 0:
            head = in_memory(numbers().head(wanted))
            heads.append(pl.DataFrame([head().alias("row"), *(grid.cells(key, head) for key in counts)]))
    sample = pl.concat(heads)
    rows = sample.drop_in_place("row")
    flat = pl.concat(sample.get_columns())
    text, filled, numeric = (
        values.to_numpy().reshape(sample.width, -1).T for values in (flat, flat.is_not_null(), are_numbers(flat))
    )
    words = filled & ~numeric & ~flat.is_in(NUMBER_GAPS).fill_null(False).to_numpy().reshape(sample.width, -1).T
    top = _first_row(filled, numeric)
    has_header = _is_header(f"{name}, row {rows[top]}", text[top:], numeric[top:], words[top:])
    start = top + has_header
    marks = decimal_marks(pl.concat(sample[start:].get_columns()))
    below, above = [], rows[start - 1] if start else 0
    for grid, numbers in numbered:
        if len(some := numbers().filter(numbers() > above)):
            below.append((grid, keep(some), len(some)))
    below = below or [(grids[0], in_memory(rows.clear()), 0)]
    kept_rows, count = [numbers for _, numbers, _ in below], sum(length for _, _, length in below)
    origin = Origin(name, kept_rows, count, decimal_marks=marks, doubts_points=has_semicolons and not marks)
    columns: list[Column] = []
    for key, title in zip(counts, text[top], strict=True):
        is_named = has_header and title is not None
        if is_named or counts[key] > sample[key][:start].count():
            title = " ".join(title.split()) if is_named else unnamed(len(columns))
            cells: list[Kept] = [partial(grid.cells, key, numbers) for grid, numbers, _ in below]
            columns.append(Column(title, cells, origin, is_named))
    _refuse_footer(columns)
    return Table(origin, columns, has_header, top)


def _first_row(filled: Array, numeric: Array) -> int:
    """A title leaves most columns empty. A header fills them, except perhaps the one of row names."""
    usual = filled[len(filled) // 2 :].mean(axis=0) > 0.5
    needed = usual & ((np.arange(len(usual)) > 0) | (usual.sum() == 1))
    is_data = numeric[:, usual].sum(axis=1) > usual.sum() / 2
    return int((filled[:, needed].all(axis=1) | is_data).argmax())


def _is_header(place: str, text: Array, numeric: Array, words: Array) -> bool:
    of_numbers = numeric[1:].sum(axis=0) > words[1:].sum(axis=0)
    numbers = text[0][numeric[0]].tolist()
    whole = [int(cell) for cell in numbers if cell.isdecimal() and len(cell) < 10]
    if not numbers:
        # Names do not come again among the values below them.
        return bool(of_numbers.any() or ((text[1:] == text[0]).any(axis=0) & words[0]).mean() <= 0.5)
    if len(whole) == len(numbers) > 2 and set(np.diff(whole)) == {1}:  # years, or pixels
        return True
    above_numbers = text[0][words[0] & of_numbers].tolist()
    if above_numbers and len(set(whole)) < len(numbers):
        raise DataError(
            f"{place} may be a header or data: it has {quoted(above_numbers[:1])} above numbers, but also the "
            f"number {quoted(numbers[:1])}; correct that cell, or give every column a name"
        )
    return bool(above_numbers)


def _refuse_footer(columns: list[Column]) -> None:
    first, *others = columns
    end = first.part(len(first.pieces) - 1)
    last = end.cells[-1] if first.origin.count > 2 else None
    if not last:
        return
    is_alone = others and all(column.part(end.piece).cells[-1] is None for column in others)
    rows = pl.concat([numbers() for numbers in first.origin.rows[-3:]])[-3:]
    stands_apart = (rows.diff() > 1).any() or (len(others) > 1 and " " in last)
    if TOTAL.fullmatch(last):
        flaw = f"{last!r} starts a row of totals, which is no example"
    elif is_alone and stands_apart and not are_numbers(end.cells[-1:])[0]:
        flaw = f"{quoted([last])} looks like a note below the table"
    else:
        return
    if sum((part.cells == last).sum() for part in first.parts()) == 1:
        raise DataError(f"{end.place(-1)}: {flaw}; delete that row")
