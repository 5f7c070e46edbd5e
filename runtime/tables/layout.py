"""Finds the table in rows of text: what stands above it, its header, and the rows that are no data."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl

from backpass.base.errors import DataError
from backpass.runtime.tables.encoding import Encoding, Form
from backpass.runtime.tables.grid import Grid, Keeper
from backpass.runtime.tables.spelling import SYMBOLS, any_number, counted, folded, is_date, quoted, read_duration
from backpass.runtime.tables.table import Table

SAMPLE_ROWS, SAMPLE_CELLS, MOST_TITLES = 200, 20_000, 30
GAP, WORD, NUMBER, TIME = range(4)
COMMENT = r"^(#[\s#]|```)"
MARKED_UNIT = re.compile(rf"[(\[].*[)\]]|-+|.*[/°²³^{SYMBOLS}].*")
SHORT_UNIT = re.compile(r"\S{1,3}|(year|month|week|day|hour|unit)s?|mmHg|kcal")


def table_from(name: str, grids: Iterator[Grid], form: Form, known: Encoding | None, keeper: Keeper) -> Table:
    labels = {label for label in known.all_labels if isinstance(label, str)} if known else set()
    seen: list[Grid] = []  # and not itertools.tee, which frees what it has passed only dozens at a time
    head = Head(name, _first_rows(_noting(grids, seen), labels), form, known, labels)
    width, used, comments = len(head.titles), {at for at, title in enumerate(head.titles) if title}, 0
    for grid in itertools.chain((seen.pop(0) for _ in range(len(seen))), grids):
        rows = np.arange(len(grid.starts))
        # In a table of one column, "" is how a missing value is told from an empty row.
        is_row = (rows + grid.first >= head.start) & (grid.filled() | ((grid.lengths == 1) & (width == 1)))
        [first] = grid.columns(rows, 1)
        is_long, is_label = grid.filled(width), first.is_in([*labels]).to_numpy()
        is_odd = first.str.contains(r"^#(\D|$)").to_numpy() & ((grid.lengths < width) | is_long)
        is_comment = is_row & ~is_label & (first.str.contains(COMMENT).to_numpy() | is_odd)
        rows, comments = rows[is_row & ~is_comment], comments + int(is_comment.sum())
        # Once a row has lost or gained a cell, nothing says which of its values are in the wrong column.
        for row in rows[(grid.lengths[rows] < head.least) | is_long[rows]][:1]:
            advice = "quote a cell that holds the separator" if grid.lengths[row] > width else "complete or delete it"
            sizes = f"{counted(grid.lengths[row], 'cell')}, but the table has {counted(width, 'column')}"
            raise DataError(f"{name}, row {grid.first + row} has {sizes}; {advice}, or give --separator")
        columns = grid.columns(rows, width)
        used |= {at for at, cells in enumerate(columns) if at not in used and (cells != "").any()}
        if grid.stored is not None:
            columns = [pl.Series(cells.tolist(), dtype=pl.Object) for cells in grid.stored[rows, :width].T]
        keeper.add(rows + grid.first, columns)
    # A column with no name and no values is none, unless the columns count by their position.
    is_placed = known and not head.has_header and len(known.columns) - width in (0, 1)
    kept = range(width) if is_placed else sorted(used)
    table = Table(name, [head.titles[at] for at in kept], keeper.pieces(kept), replace(form, header=head.has_header))
    table.start = head.start
    table.notes += head.notes + [f"{counted(comments, 'comment')} among its rows"] * bool(comments)
    return table


def _noting(grids: Iterator[Grid], seen: list[Grid]) -> Iterator[Grid]:
    for grid in grids:
        seen.append(grid)
        yield grid


def _first_rows(grids: Iterator[Grid], labels: set[str]) -> dict[int, list[str]]:
    """By number. The last comment above them stays, since NumPy writes a header as one."""
    comment, rows = {}, dict[int, list[str]]()
    filled = ((grid, int(at)) for grid in grids for at in np.flatnonzero(grid.filled()))
    for number, cells in ((grid.first + at, grid.row(at)) for grid, at in filled):
        if not re.match(COMMENT, cells[0]) or cells[0] in labels:
            rows[number] = cells
        elif not rows:
            comment = {number: cells}
        if len(rows) >= min(SAMPLE_ROWS, max(SAMPLE_CELLS / len(cells), 2 * MOST_TITLES)):
            break
    return comment | rows


class Head:
    """Decides from the first rows where the table starts, and whether with a header."""

    def __init__(self, name: str, rows: dict[int, list[str]], form: Form, known: Encoding | None, labels: set[str]):
        if not rows:
            raise DataError(f"{name} is empty")
        self.name, self.numbers, self.lengths = name, list(rows), np.array([*map(len, rows.values())])
        text = self.text = np.array([*itertools.zip_longest(*rows.values(), fillvalue="")], object).T
        kinds = np.vectorize(cache(lambda cell: GAP if form.is_gap(cell) else _kind(cell)), [int])(text)
        # What is usual shows in the lower half, which is past any titles.
        low = slice(len(rows) // 2, None)
        votes = [(kinds[low] == WORD).sum(axis=0) + 0.5, (kinds == NUMBER).sum(axis=0), (kinds == TIME).sum(axis=0)]
        of_values = (usual_kinds := np.argmax(votes, axis=0) + WORD) != WORD
        self.usual_length = Counter(self.lengths[low].tolist()).most_common(1)[0][0]
        self.usually_filled = (text[low] != "").mean(axis=0) > 0.5
        self.repeats = np.array([len(set(cells)) <= len(text) / 5 for cells in text.T]) & ~of_values
        # For each cell: a number or time among its like; a word; a word among numbers; a word that comes again.
        self.values, self.words = of_values & (kinds == usual_kinds), kinds == WORD
        self.strangers = of_values & (kinds != GAP) & ~self.values
        # Rows that may be a header do not count, since a merged name stands in two of them.
        counted_rows = self.values.any(axis=1) | ~self.strangers.any(axis=1)
        times = np.array([[*map(Counter[str](cells[counted_rows]).__getitem__, cells)] for cells in text.T]).T
        self.recurs = (times > counted_rows[:, None]) & (~of_values | self.values.any(axis=1)[:, None])
        self.recurs = self.words & (self.recurs | np.vectorize(labels.__contains__, [bool])(text))
        self.is_clear_header = self.strangers.any(axis=1) & ~(self.values | self.recurs).any(axis=1)

        top, self.has_header = self._top(form.header, known)
        has_units = self.has_header and top + 1 < len(text) and self._is_units(top + 1)
        self.start = self.numbers[top + has_units] + self.has_header
        self.least = len(np.trim_zeros(text[top] != "" if self.has_header else self.usually_filled, "b"))
        width = max(self.least, min(self.lengths[top], self.usual_length)) if self.has_header else self.usual_length
        self.titles = [title * self.has_header for title in text[top, :width]]
        self.notes = [f"{counted(top, 'row')} of other text above it"] * bool(top)
        self.notes += [f"a row of units (row {self.start - 1})"] * has_units
        self.notes += [f"a header (row {self.numbers[top]})"] * bool(
            self.has_header and known and not known.form.header
        )

    def _top(self, given: bool | None, known: Encoding | None) -> tuple[int, bool]:
        """The table's first row, and whether it is a header."""
        if known and known.form.header and given is not False:
            names = set(map(folded, known.columns))
            if max(matches := [len(names & set(map(folded, cells))) for cells in self.text[: 2 * MOST_TITLES]]):
                return int(np.argmax(matches)), True
        top = self._below_titles(may_have_header=given is not False, is_later=known is not None)
        if given is not None or (known and not known.form.header):
            is_whole = not ((self.text[top] == "") & self.usually_filled).any()
            return top, bool(self.is_clear_header[top] and is_whole) if given is None else given
        if (is_header := self._is_header(top)) or not known:
            return top, is_header
        advice = "add one, or give --no-header if they stand in that order"
        raise DataError(f"{self.name} has no header, but the model finds {quoted(known.columns)} by name; {advice}")

    def _below_titles(self, may_have_header: bool, is_later: bool) -> int:
        """A title has too few cells, or leaves half of them empty, or has fewer names than a clear header below it."""
        empty, lacking = (self.text == "") & self.usually_filled, self.usual_length - self.lengths
        is_sparse = (2 * empty.sum(axis=1) >= self.usually_filled.sum()) & empty[:, 1:].any(axis=1)
        is_data = ~self.strangers.any(axis=1) & ((self.values | self.recurs).any(axis=1) | is_later)
        is_short = (lacking > 0) & empty.any(axis=1) & (is_sparse | ~self.values.any(axis=1))
        lacks_one_name = self.is_clear_header & (lacking == 1) & (self.lengths > 1)  # which is refused, not passed over
        is_title = (is_short | (is_sparse & ~is_data)) & ~lacks_one_name
        is_title |= np.array([cell.startswith("#") for cell in self.text[:, 0]]) & (lacking != 0) & ~is_data
        names = np.array([len(set(cells) - {""}) for cells in self.text], float)
        if re.match(COMMENT, self.text[0, 0]) and not self.recurs[0, 0]:
            may_name = self.is_clear_header[0] or (self.words[0].all() and self.recurs[1:2].all())
            is_title[0], names[0] = lacking[0] or not (may_name and may_have_header), names[0] - 0.5
        top, scores = int(is_title.argmin()), (names * (self.is_clear_header & ~is_title))[:MOST_TITLES]
        best = int(scores.argmax())
        return best if may_have_header and scores[best] > names[top:best].max(initial=0) else top

    def _is_header(self, top: int) -> bool:
        if not self.values[top].any():  # names do not come again among the values below them
            return bool(self.strangers[top].any() or self.recurs[top].sum() * 2 <= self.words[top].sum() > 0)
        if self.recurs[top].any():
            return False
        # Years, pixels and wavelengths may be names: they rise, and by ones or far from the values below them.
        cells = np.where(self.values, self.text, "")[top:, self.values[top]]
        own, *below = np.vectorize(lambda cell: (any_number(cell) or [np.nan])[0], [float])(cells)
        low, high, steps = np.fmin.reduce([*below, own * np.nan]), np.fmax.reduce([*below, own * np.nan]), np.diff(own)
        is_far = len(below) >= 5 and ((own < 2 * low - high) | (own > 2 * high - low)).all()
        is_far |= ((own >= 1900) & (own <= 2100) & (own % 1 == 0) & ((low < 1000) | (high > 3000))).all()  # years
        is_odd, rises = self.strangers[top].any(), (steps > 0).all()
        if rises and len(own) > (0 if is_odd else 1 if self.words[top].any() else 2) and is_far:
            return True
        if len(own) > (1 if is_odd else 2) and (steps == 1).all():
            return True
        only_it_is_whole = (own % 1 == 0).all() and (np.array(below) % 1 > 0).sum() > max(0.8 * np.size(below), 10)
        is_unlike = is_far or only_it_is_whole or (rises and len(own) > 2)
        if is_odd or ((self.words[top] & self.repeats).any() and is_unlike):
            doubt = f"may be a header or data: it has {quoted(self.text[top].tolist())}; give --header or --no-header"
            raise DataError(f"{self.name}, row {self.numbers[top]} {doubt}")
        return False

    def _is_units(self, row: int) -> bool:
        """Words among numbers may as well be mistakes in an example, so it takes two signs."""
        cells, others = self.text[row][self.strangers[row]], self.text[row][self.words[row] & ~self.strangers[row]]
        are_several, has_label = len(set(cells)) > 1, not all(MARKED_UNIT.fullmatch(cell) for cell in others)
        like_units = 2 * sum(bool(MARKED_UNIT.fullmatch(cell) or SHORT_UNIT.fullmatch(cell)) for cell in cells)
        is_marked = any(map(MARKED_UNIT.fullmatch, cells))
        signs = are_several + (not has_label) + (like_units >= len(cells)) + is_marked
        return bool(self.is_clear_header[row] and signs >= 2)


def _kind(cell: str) -> int:
    if number := any_number(cell):
        return WORD if number[1].strip(SYMBOLS) else NUMBER
    return TIME if is_date(cell) or read_duration(cell, "") is not None else WORD
