"""The order of an epoch's rows, and which are held out. Neither takes memory for each row of a large data set."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

import numpy as np

from backpass.base.functions import Array

MOST_SHUFFLED_WHOLE = 2**17 - 1  # a prime, so that it is no multiple of a period in the data
RUNS_IN_WINDOW = 2048
GOLDEN_SHARE = 0.6180339887  # its multiples fall most evenly


def shuffled(rows: int, key: list[int]) -> Array:
    """Sorts the row numbers by random bits. Raw bits, unlike NumPy's shuffle, are the same in each of its versions."""
    numbers = np.uint64((1 << rows.bit_length()) - 1)
    keyed = np.random.PCG64(key).random_raw(rows)
    keyed &= ~numbers
    keyed |= np.arange(rows, dtype=np.uint64)
    keyed.sort()
    keyed &= numbers
    return keyed.view(np.int64)


def run_rows(rows: int) -> int:
    """Short runs mix better. Few rows outgrow memory only if they are wide, and then a short run is a long read."""
    return min(max(rows // 2**16, 8), 32)


def window_rows(rows: int) -> int:
    """How many rows are shuffled together. All windows are about equally full."""
    if rows <= MOST_SHUFFLED_WHOLE:
        return rows
    run = run_rows(rows)
    windows = -(-rows // (run * RUNS_IN_WINDOW))
    return run * -(-rows // (run * windows))


class Windows:
    """An order that a disk can serve: runs of neighbouring rows are dealt into windows, and each window is shuffled.

    Every stretch of the data gives one run to each window, so sorted data is mixed evenly. Where neighbours are
    nearly the same, as overlapping windows are, a run's rows are `spread` over all the data instead.
    """

    def __init__(self, rows: int, key: list[int], spread: bool) -> None:
        self.stride = next(n for n in count(round(rows * GOLDEN_SHARE)) if math.gcd(n, rows) == 1) if spread else 1
        self.rows, self.key, self.size, self.run = rows, key, window_rows(rows), run_rows(rows)
        stretches, windows, last = self.size // self.run, -(-rows // self.size), (rows - 1) // self.run
        dealt = np.random.PCG64(key).jumped().random_raw((stretches, windows)).argsort(kind="stable")
        dealt += shuffled(stretches, key)[:, None] * windows
        self.runs = np.append(dealt.T[last > dealt.T], last)  # which may be short
        self.latest = -1, self.runs

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, place: slice) -> Array:
        start, stop, _ = place.indices(self.rows)
        firsts = range(start - start % self.size, stop, self.size)
        parts = [self._window(first)[max(start - first, 0) : stop - first] for first in firsts]
        return np.concatenate([self.runs[:0], *parts])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def _window(self, first: int) -> Array:
        known, rows = self.latest
        if known != first:
            runs = self.runs[first // self.run : (first + self.size) // self.run]
            rows = (runs[:, None] * self.run + np.arange(self.run)).ravel()
            rows = rows[shuffled(min(self.size, self.rows - first), [first + 1, *self.key])] * self.stride % self.rows
            self.latest = first, rows
        return rows


#: Row numbers, to be taken by slices.
Order = Array | Windows


@lru_cache(maxsize=1)  # the runs of a sweep ask for the same one in turn
def row_order(seed: int, stage: int, epoch: int, rows: int, spread: bool = False) -> Order:
    key = [stage, epoch, seed]
    return shuffled(rows, key) if rows <= MOST_SHUFFLED_WHOLE else Windows(rows, key, spread)


@dataclass(frozen=True)
class Epoch:
    """A stretch of the passes over the data, laid end to end. No batch lies across two of them."""

    pass_rows: int
    first: int
    rows: int

    @staticmethod
    def of_steps(steps: int, batch: int, pass_rows: int, passes: int, row: int) -> "Epoch":
        """So many batches, after so many whole passes and from this row of the next."""
        row = min(row, pass_rows)  # the data may have been longer before
        beyond = steps - -(-(pass_rows - row) // batch)
        whole, rest = divmod(beyond, -(-pass_rows // batch))
        rows = steps * batch if beyond < 0 else pass_rows - row + whole * pass_rows + rest * batch
        return Epoch(pass_rows, passes * pass_rows + row, rows)

    def place(self, rows_done: int) -> tuple[int, int]:
        """The passes that have ended by then, and the row reached in the next."""
        return divmod(self.first + rows_done, self.pass_rows)

    def steps_left(self, rows_done: int, batch: int) -> int:
        (passes, row), (last_pass, last_row) = self.place(rows_done), self.place(self.rows)
        if passes == last_pass:
            return -(-(last_row - row) // batch)
        whole = (last_pass - passes - 1) * -(-self.pass_rows // batch)
        return -(-(self.pass_rows - row) // batch) + whole + -(-last_row // batch)


class Subset:
    """The row numbers that a pattern picks in each period of the data."""

    def __init__(self, pattern: Array, period: int, rows: int) -> None:
        self.pattern, self.period = np.sort(pattern), period
        self.rows = rows // period * len(pattern) + int((pattern < rows % period).sum())

    def __getitem__(self, rows: Array | slice) -> Array:
        wanted = np.arange(*rows.indices(self.rows)) if isinstance(rows, slice) else rows
        periods, places = np.divmod(wanted, len(self.pattern))
        found: Array = periods * self.period + self.pattern[places]
        return found


def kept_and_held(rows: int, share: float, seed: int) -> tuple[Subset, Subset]:
    """A larger share holds out the same rows and more."""
    period = min(rows, MOST_SHUFFLED_WHOLE)
    held, order = min(max(round(share * period), 1), period - 1), shuffled(period, [seed])
    return Subset(order[held:], period, rows), Subset(order[:held], period, rows)


class Stretch:
    """Row numbers at even steps."""

    def __init__(self, numbers: range) -> None:
        self.numbers, self.rows = numbers, len(numbers)

    def __getitem__(self, rows: Array | slice) -> Array:
        wanted = np.arange(*rows.indices(self.rows)) if isinstance(rows, slice) else rows
        return self.numbers.start + self.numbers.step * wanted


def first_held(items: int, share: float, span: int) -> int:
    """Where the end of a sequence that is held out begins. It has room for one window."""
    return items - max(round(share * items), span)
