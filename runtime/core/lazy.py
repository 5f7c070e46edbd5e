"""Arrays that are too large to hold, or to convert, all at once."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from backpass.base.functions import Array

# A piece that fits the cache is read from memory once, however many operations look at it.
ELEMENTS_IN_CACHE = 2**16


class Sliding(NamedTuple):
    """Of rows that are windows on one sequence of items."""

    items: int
    span: int  # the items that one row reaches over, in all the inputs
    held_step: int = 1  # from one held-out row to the next
    starts: Array | None = None  # each row's first item, if some items start none


class LazyArray:
    """Reads and converts rows of its source only when they are asked for."""

    is_sparse = False  # then its source is in memory, and serves scattered rows as fast as neighbours
    sliding: Sliding | None = None
    covering_step = 1  # rows so far apart, with the last, hold all its values

    def __init__(self, source: Any, convert: Callable[[Any], Array] = np.asarray, is_sparse: bool = False) -> None:
        self.source, self.convert, self.is_sparse = source, convert, is_sparse
        self.shape: tuple[int, ...] = source.shape
        self.dtype: np.dtype[Any] = convert(source[:0]).dtype

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array | slice) -> Array:
        found = self.convert(self.source[rows])
        return found.reshape(len(found), *self.shape[1:])

    def read(self, rows: Array, into: Array) -> None:
        """The rows must ascend."""
        copy_rows(self, rows, into)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def reshape(self, shape: tuple[int, ...]) -> "LazyArray":
        """The same rows, each in another shape."""
        reshaped = copy.copy(self)
        reshaped.shape = shape
        return reshaped


Rows = Array | LazyArray


def converted(array: Rows, convert: Callable[[Array], Array]) -> Rows:
    if not isinstance(array, LazyArray):
        return convert(array)
    lazy = LazyArray(array, convert, array.is_sparse)
    lazy.sliding, lazy.covering_step = array.sliding, array.covering_step
    return lazy


def sliding_windows(items: Array, length: int, sliding: Sliding) -> LazyArray:
    """Only the rows that are asked for are copied."""
    view = np.moveaxis(np.lib.stride_tricks.sliding_window_view(items, length, axis=0), -1, 1)
    if sliding.starts is None:
        windows = LazyArray(view, is_sparse=True)
        windows.covering_step = length
    else:
        windows = LazyArray(sliding.starts, view.__getitem__, is_sparse=True)
        windows.shape = (len(sliding.starts), *view.shape[1:])
    windows.sliding = sliding
    return windows


def covering_slices(array: Rows) -> Iterator[slice]:
    """Small ones, whose rows hold all its values: of windows that overlap, only a few are needed."""
    step = array.covering_step if isinstance(array, LazyArray) else 1
    for some in small_slices(-(-len(array) // step), math.prod(array.shape[1:])):
        yield slice(some.start * step, some.stop * step, step)
    if step > 1:
        yield slice(len(array) - 1, len(array), 1)


def row_bytes(array: Rows) -> int:
    return int(math.prod(array.shape[1:]) * array.dtype.itemsize)


def copy_rows(array: Rows, rows: Array, into: Array) -> None:
    for some in small_slices(len(rows), into[0].size // 8):
        into[some] = array[rows[some]]


def small_slices(rows: int, row_elements: int) -> Iterator[slice]:
    step = max(ELEMENTS_IN_CACHE // max(row_elements, 1), 1)
    return (slice(first, first + step) for first in range(0, rows, step))
