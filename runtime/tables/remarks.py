"""Collects what is said of a table's gaps and unseen values, to say it once for all its pieces."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from backpass.runtime.core.functions import Array
from backpass.runtime.tables.learn import Tell
from backpass.runtime.tables.part import Part
from backpass.runtime.tables.spelling import counted, listed, quoted
from backpass.runtime.tables.table import Table

MOST_UNSEEN = 100_000  # different values that are remembered


@dataclass
class Unseen:
    place: str
    rows: int = 0
    values: dict[object, None] = field(default_factory=dict)


class Remarks:
    def __init__(self, table: Table, tell: Tell) -> None:
        self.table, self.tell, self.left_out = table, tell, 0
        self.lacking: dict[str, bool] = defaultdict(bool)
        self.filled: Counter[tuple[str, str]] = Counter()  # cells, by remedy and column
        self.filled_in_piece: dict[tuple[str, str], int] = {}  # where a column that two inputs take counts once
        self.unseen: dict[tuple[str, str], Unseen] = {}

    @property
    def what_lacks(self) -> str:
        return " or ".join(f"'{name}'" for name, lacks in self.lacking.items() if lacks)

    def note_gaps(self, part: Part, count: int, remedy: str) -> None:
        self.filled_in_piece[remedy, part.name] = max(count, self.filled_in_piece.get((remedy, part.name), 0))

    def note_unseen(self, part: Part, rows: Array, meaning: str) -> None:
        unseen = self.unseen.setdefault((part.name, meaning), Unseen(part.place(int(rows.argmax()))))
        unseen.rows += int(rows.sum())
        if len(unseen.values) < MOST_UNSEEN:
            unseen.values |= dict.fromkeys(part.cells.filter(rows).unique(maintain_order=True).to_list())

    def end_piece(self, left_out: int) -> None:
        self.filled.update(self.filled_in_piece)
        self.filled_in_piece, self.left_out = {}, self.left_out + left_out

    def tell_all(self, keeps_rows: bool) -> None:
        for (_, meaning), unseen in self.unseen.items():
            values, rows = quoted(list(unseen.values)), counted(unseen.rows, "row")
            self.tell(f"warning: {unseen.place}: {values} not seen in training, and read as {meaning} ({rows})")
        filled: dict[str, Counter[str]] = defaultdict(Counter)
        for (remedy, name), count in (+self.filled).items():
            filled[remedy][name] = count
        parts = [f"{counted(cells.total(), 'cell')} {remedy} ({listed(cells)})" for remedy, cells in filled.items()]
        if self.left_out:
            parts.append(f"{counted(self.left_out, 'row')} left out for lack of {self.what_lacks}")
        if parts := parts + (self._empty_rows() if keeps_rows else []):
            self.tell(f"missing in {self.table.name}: {'; '.join(parts)}")

    def _empty_rows(self) -> list[str]:
        skipped, first, last = 0, 0, np.empty(0, np.int64)
        for piece in self.table.row_numbers:
            rows = np.append(last, piece().to_numpy())
            between = np.diff(rows) - 1
            if between.any() and not skipped:
                first = rows[(between > 0).argmax()] + 1
            skipped, last = skipped + int(between.sum()), rows[-1:]
        return [f"no prediction for {counted(skipped, 'empty row')} (the first is row {first})"] * bool(skipped)
