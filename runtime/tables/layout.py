"""Finds the table in rows of text: what stands above it, its header, and the rows that are no data."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from backpass.runtime.core.errors import DataError
from backpass.runtime.core.functions import Array
from backpass.runtime.tables.cells import Cells
from backpass.runtime.tables.encoding import Encoding, Form
from backpass.runtime.tables.grid import Grid, Keeper
from backpass.runtime.tables.spelling import SYMBOLS, counted, folded, quoted, read_date, read_duration, read_number
from backpass.runtime.tables.table import Piece, Table

SAMPLE_ROWS, SAMPLE_CELLS, MOST_TITLES = 200, 20_000, 30
GAP, WORD, NUMBER, TIME = range(4)
COMMENT = r"^(#[\s#]|```)"
UNIT = re.compile(rf"[(\[].*[)\]]|\S{{1,3}}|.*[/°²³^{SYMBOLS}].*|(year|month|week|day|hour|unit)s?|mmHg|kcal")


def table_from(name: str, grids: Iterator[Grid], form: Form, known: Encoding | None, keeper: Keeper) -> Table:
    labels = [*known.labels.values(), *(one.categories or [] for one in known.fields)] if known else []
    words = {label for some in labels for label in some if isinstance(label, str)}
    seen, sample, comment = [], dict[int, list[str]](), {}
    for grid in grids:
        seen.append(grid)
        for row in np.flatnonzero(_filled(grid)).tolist():
            if len(sample) >= SAMPLE_ROWS or (
                len(sample) > 2 * MOST_TITLES and len(sample) * len(grid.row(row)) > SAMPLE_CELLS
            ):
                break
            if not re.match(COMMENT, (cells := grid.row(row))[0]) or cells[0] in words:
                sample[grid.first + row] = cells
            elif not sample:
                comment = {grid.first + row: cells}  # the last may be the header, as NumPy writes it
        else:
            continue
        break
    if not (sample or comment):
        raise DataError(f"{name} is empty")
    head = Head(name, comment | sample, form, known, words)
    titles, width, start = head.titles, len(head.titles), head.start
    pieces, used, comments = [], np.zeros(width, bool), 0
    for grid in itertools.chain(seen, grids):
        rows, filled = np.arange(len(grid.starts)), _filled(grid)
        is_data = (rows + grid.first >= start) & ((filled > 0) | ((grid.lengths == 1) & (width == 1)))
        firsts = grid.column(0, rows)
        is_comment = (firsts.str.contains(COMMENT) & ~firsts.is_in(list(words))).to_numpy()
        is_comment = is_data & (is_comment | (firsts.str.contains(r"^#(\D|$)").to_numpy() & (grid.lengths < width)))
        rows, comments = rows[is_data & ~is_comment], comments + int(is_comment.sum())
        columns = [grid.column(column, rows) for column in range(width)]
        within = [(cells != "").to_numpy() for cells in columns]
        _refuse_ragged(name, grid, rows, (grid.lengths[rows] < head.least) | (filled[rows] > sum(within)), width)
        used |= [cells.any() for cells in within]
        fetch: list[Callable[[], Cells]] = [
            keeper.cells(cells) if grid.stored is None else cache(partial(Cells, grid.stored[rows, column]))
            for column, cells in enumerate(columns)
        ]
        pieces.append(Piece(len(rows), keeper.rows(rows + grid.first), fetch))
    # A column with no name and no values is none, unless the columns count by their position.
    is_placed = known and not head.has_header and width in (len(known.columns), len(known.columns) - 1)
    kept = [column for column in range(width) if titles[column] or used[column] or is_placed]
    pieces = [replace(piece, cells=[piece.cells[column] for column in kept]) for piece in pieces]
    pieces = [piece for piece in pieces if piece.size] or pieces[:1]
    table = Table(name, [titles[column] for column in kept], pieces, replace(form, header=head.has_header), False)
    table.notes += head.notes + [f"{counted(comments, 'comment')} among its rows"] * bool(comments)
    return table


def _filled(grid: Grid) -> Array:
    """How many cells of each row hold something."""
    return np.add.reduceat((grid.texts != "").to_numpy(), grid.starts, dtype=np.int32)


def _refuse_ragged(name: str, grid: Grid, rows: Array, odd: Array, width: int) -> None:
    """Once a row has lost or gained a cell, nothing says which of its values are in the wrong column."""
    if odd.any():
        length = int(grid.lengths[row := rows[odd.argmax()]])
        advice = "put quotes around a cell that holds the separator" if length > width else "complete or delete it"
        raise DataError(
            f"{name}, row {grid.first + row} has {counted(length, 'cell')}, but the table has "
            f"{counted(width, 'column')}; {advice}, or give --separator"
        )


class Head:
    """Decides from the first rows where the table starts, and whether with a header."""

    def __init__(self, name: str, rows: dict[int, list[str]], form: Form, known: Encoding | None, labels: set[str]):
        self.name, self.form, self.known, self.numbers = name, form, known, list(rows)
        self.lengths = np.array([len(cells) for cells in rows.values()])
        text = self.text = np.array(
            [cells + [""] * (self.lengths.max() - len(cells)) for cells in rows.values()], object
        )
        kinds = np.vectorize(cache(partial(_kind, Table(name, [], [], form, False))), [int])(text)
        self.is_comment = np.array([bool(re.match(COMMENT, cell)) and cell not in labels for cell in text[:, 0]])
        low = slice(len(rows) // 2, None)
        counts = [(kinds[low] == WORD).sum(axis=0) + 0.5, *((kinds == kind).sum(axis=0) for kind in (NUMBER, TIME))]
        of_values = (usual_kinds := np.argmax(counts, axis=0) + 1) != WORD
        self.usual_length = Counter(self.lengths[low].tolist()).most_common(1)[0][0]
        self.usual = (text[low] != "").mean(axis=0) > 0.5
        self.values, self.words = of_values & (kinds == usual_kinds), kinds == WORD
        self.strangers = of_values & (kinds != GAP) & ~self.values  # such as a name above numbers
        times = [Counter[str](cells) for cells in text.T]
        recurs = [[times[at][cell] > 1 or cell in labels for at, cell in enumerate(cells)] for cells in text]
        self.recurs = np.array(recurs) & self.words & ~of_values
        self.repeats = np.array([len(cells) <= len(text) / 5 for cells in times]) & ~of_values
        top, self.has_header = self._top()
        has_units = self.has_header and top + 1 < len(text) and self._is_units(top + 1)
        self.start = self.numbers[top + has_units] + self.has_header
        named = int(np.flatnonzero(text[top] != "")[-1]) + 1 if self.has_header else 0
        width = max(named, min(self.lengths[top], self.usual_length)) if self.has_header else self.usual_length
        self.titles = [title * self.has_header for title in text[top, :width]]
        self.least = named or int(np.flatnonzero(np.append(True, self.usual))[-1])
        self.notes = (
            [f"{counted(above, 'row')} of other text above it"] if (above := (~self.is_comment[:top]).sum()) else []
        )
        self.notes += [f"a row of units (row {self.start - 1})"] * has_units

    def _top(self) -> tuple[int, bool]:
        """The table's first row, and whether it is a header."""
        given, known = self.form.header, self.known
        if known and known.form.header and given is not False:
            names = set(map(folded, known.columns))
            matches = [len(names & set(map(folded, cells))) for cells in self.text[: 2 * MOST_TITLES]]
            if max(matches):
                return int(np.argmax(matches)), True
        is_clear = self.strangers.any(axis=1) & ~(self.values | self.recurs).any(axis=1)
        is_sparse = (self.text[:, self.usual] != "").mean(axis=1) <= 0.5 if self.usual.any() else is_clear & False
        is_sparse &= (self.text[:, 1:][:, self.usual[1:]] == "").any(axis=1)  # row names need no name above them
        is_data = ~self.strangers.any(axis=1) & ((self.values | self.recurs).any(axis=1) | bool(known))
        is_title = (self.lengths < self.usual_length) & (~self.values.any(axis=1) | is_sparse)
        is_title = (is_title & (self.text[:, self.usual] == "").any(axis=1)) | (is_sparse & ~is_data)
        is_title &= ~(is_clear & (self.lengths == self.usual_length - 1) & (self.lengths > 1))  # a header lacks a name
        top = int((is_title | self.is_comment).argmin())
        # A clear header with more names than any row above it shows that those are titles too.
        names_in = np.array([len(set(cells) - {""}) for cells in self.text[:MOST_TITLES]])
        candidates = np.flatnonzero(
            (is_clear & ~is_title & ~(self.is_comment & (self.lengths != self.usual_length)))[:MOST_TITLES]
        )
        best = max(candidates.tolist(), key=lambda row: (names_in[row], not self.is_comment[row]), default=top)
        if given is not False and names_in[top:best].max(initial=0) < names_in[best : best + 1].sum():
            top = best
        if given is not None or (known and not known.form.header):
            return top, bool(is_clear[top]) if given is None else given
        if (is_header := self._is_header(top)) or not known:
            return top, is_header
        raise DataError(
            f"{self.name} has no header, but the model finds its columns by name: {quoted(known.columns)}; "
            "add one, or give --no-header if they stand in that order"
        )

    def _is_header(self, top: int) -> bool:
        if not self.values[top].any():  # names do not come again among the values below them
            return bool(self.strangers[top].any() or self.recurs[top].sum() * 2 <= self.words[top].sum() > 0)
        # The names may be years, pixels or wavelengths.
        below = np.vectorize(_number, [float])(np.where(self.values, self.text, "")[top:, self.values[top]])
        own, low, high = below[0], *(end.reduce(below[1:], initial=np.nan) for end in (np.fmin, np.fmax))
        steps, is_outside = np.diff(own), ((own < 2 * low - high) | (own > 2 * high - low)).all() and len(below) > 5
        rises, has_words = len(own) > 1 and (steps > 0).all(), self.words[top].any()
        is_lone = (self.words[top] & self.repeats).any()
        if self.strangers[top].any():
            if len(set(own)) == len(own) and (own % 1 == 0).all():
                return True
        elif self.recurs[top].any():
            return False
        elif rises and ((len(own) > 2 and (steps == 1).all()) or (is_outside and (has_words or len(own) > 2))):
            return True
        elif not (is_lone and (is_outside or (rises and len(own) > 2))):
            return False
        raise DataError(
            f"{self.name}, row {self.numbers[top]} may be a header or data: it has {quoted(self.text[top].tolist())}; "
            "give --header or --no-header"
        )

    def _is_units(self, row: int) -> bool:
        units = [bool(UNIT.fullmatch(cell)) for cell in self.text[row][self.strangers[row]]]
        return bool(sum(units) * 2 >= len(units) > 0 and not (self.values[row] | self.recurs[row]).any())


def _number(cell: str) -> float:
    return (read_number(cell, ".") or read_number(cell, ",") or (np.nan, ""))[0]


def _kind(table: Table, cell: str) -> int:
    if table.is_gap(cell):
        return GAP
    if number := read_number(cell, ".") or read_number(cell, ","):
        return WORD if number[1].strip(SYMBOLS) else NUMBER
    is_time = any(read_date(cell, order) is not None for order in ("dmy", "mdy")) or read_duration(cell, "") is not None
    return TIME if is_time else WORD
