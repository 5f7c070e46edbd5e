"""Decides whether arrays are held whole, or read piece by piece."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from backpass.runtime.core.lazy import LazyArray, Rows
from backpass.runtime.streaming import memory
from backpass.runtime.streaming.file_array import FileArray

ORDER_BYTES = 16  # for each row, while a whole epoch's order is made


def mapped_if_small(arrays: Mapping[str, Rows]) -> dict[str, Rows]:
    """Maps the arrays that are in files, if memory can hold them all."""
    in_files = {name: array for name, array in arrays.items() if isinstance(array, FileArray)}
    if memory.fits(sum(len(array) * array.row_bytes for array in in_files.values())):
        return {**arrays, **{name: array.mapped() for name, array in in_files.items()}}
    return dict(arrays)


def lazy_if_large(arrays: Mapping[str, Any], real: Any) -> Mapping[str, Any]:
    """Has arrays converted piece by piece, if memory cannot hold their files' pages and their converted copies."""
    if not isinstance(arrays, dict):  # another mapping may load each array that is looked at
        return arrays
    plain = {name: array for name, array in arrays.items() if type(array) in (np.ndarray, np.memmap) and array.ndim}
    if memory.fits(_bytes_to_hold(plain.values(), np.dtype(real))):
        return arrays
    return arrays | {name: LazyArray(array) for name, array in plain.items()}


def _bytes_to_hold(arrays: Collection[Any], real: np.dtype[Any]) -> int:
    size = ORDER_BYTES * max(map(len, arrays), default=0)
    for array in arrays:
        is_used_as_it_is = array.dtype in (np.uint8, real) and array.flags.c_contiguous
        size += array.nbytes * isinstance(array, np.memmap)
        size += 0 if is_used_as_it_is else math.prod(array.shape) * real.itemsize
    return size
