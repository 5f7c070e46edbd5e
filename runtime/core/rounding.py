"""Finds a column whose variation is lost when its numbers become the model's reals."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.runtime.core.lazy import Rows, small_slices

ROWS_SAMPLED = 32
# Rounding may move a value by this share of its column's range, which is about 1% of a standard deviation.
LARGEST_SHARE = 1 / 300
# Fractions that differ by less than this share of their size are one value, with float64's own rounding.
FLOAT64_NOISE = 1e-12
# A smaller error shows only in a model that rescales its data.
SMALLEST_ERROR = 1e-6


def may_round(given: np.dtype[Any], real: Any) -> bool:
    width: int = np.dtype(real).itemsize
    return given.itemsize > width if given.kind == "f" else given.itemsize >= width


@np.errstate(all="ignore")
def require_variation_kept(what: str, given: Rows, real: Any, is_rescaled: bool) -> None:
    """A few rows clear nearly every column, so only those that look constant are read whole."""
    sample = given[np.arange(0, len(given), len(given) // ROWS_SAMPLED + 1)]
    sample = sample.reshape(len(sample), -1)
    low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
    columns = np.flatnonzero(_is_narrow(low, high, real))
    low, high = low[columns], high[columns]
    for some in _pieces(given, columns):
        low, high = np.fmin(low, np.fmin.reduce(some)), np.fmax(high, np.fmax.reduce(some))
    columns, low, high = (each[_is_narrow(low, high, real) & (low < high)] for each in (columns, low, high))
    error, has_fractions = np.zeros(len(columns)), np.zeros(len(columns), bool)
    for some in _pieces(given, columns):
        error = np.fmax(error, np.fmax.reduce(np.abs(some.astype(real) - some.astype(np.longdouble))))
        has_fractions |= (some % 1 > 0).any(axis=0)
    is_noise = has_fractions & (high - low < FLOAT64_NOISE * np.abs(high))
    # Among many columns of two rows, some pair is close by chance.
    is_seen = error > (0 if is_rescaled and len(given) > 2 else SMALLEST_ERROR)
    for place in np.flatnonzero((error > LARGEST_SHARE * (high - low)) & is_seen & ~is_noise):
        index = [int(number) for number in np.unravel_index(columns[place], given.shape[1:] or (1,))]
        where = f" at {index} in its rows" if len(given.shape) > 1 else ""
        wider = ', or use --dtype float64 (in Python, dtype="float64")' * (real != np.float64)
        raise DataError(
            f"{what} runs from {low[place]} to {high[place]}{where}, and {np.dtype(real)} cannot keep those values "
            f"apart: it moves them by up to {error[place]:.2g}; subtract an offset from it first{wider}"
        )


def _is_narrow(low: Array, high: Array, real: Any) -> Array:
    """Whether rounding could matter to a column with values at these two ends, which are NaN if none is known."""
    low, high, limits = low.astype(np.float64), high.astype(np.float64), np.finfo(real)
    size = np.maximum(-low, high)
    narrow: Array = ~((high - low) * LARGEST_SHARE > size * limits.eps + limits.tiny) & (size != 0)
    return narrow


def _pieces(given: Rows, columns: Array) -> Iterator[Array]:
    width = math.prod(given.shape[1:])
    for rows in small_slices(len(given) if columns.size else 0, width):
        yield given[rows].reshape(-1, width)[:, columns]
