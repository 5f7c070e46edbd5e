"""Decides whether arrays are held whole, or read piece by piece."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from backpass.base.errors import DataError
from backpass.runtime.core.lazy import LazyArray, Rows
from backpass.runtime.streaming import memory
from backpass.runtime.streaming.file_array import FileArray, OpenFile

ROWS_COMPARED = 16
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
    return arrays | {name: _in_its_file(array) or LazyArray(array) for name, array in plain.items()}


def _in_its_file(array: Any) -> FileArray | None:
    """The file behind a mapping. A page fault reads far more than a run of rows, and only one request at a time."""
    if not (getattr(array, "filename", None) and array.mode != "c" and array.flags.c_contiguous and array.size):
        return None
    whole = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    with suppress(OSError, DataError), open(array.filename, "rb") as file:
        found = FileArray(OpenFile(file, file.name), offset, array.shape, array.dtype)
        some = np.linspace(0, len(array) - 1, ROWS_COMPARED).astype(int)
        if found[some].tobytes() == array[some].tobytes():  # else another file has taken its name
            return found
    return None


def _bytes_to_hold(arrays: Collection[Any], real: np.dtype[Any]) -> int:
    size = ORDER_BYTES * max(map(len, arrays), default=0)
    for array in arrays:
        is_used_as_it_is = array.dtype in (np.uint8, real) and array.flags.c_contiguous
        size += array.nbytes * isinstance(array, np.memmap)
        size += 0 if is_used_as_it_is else math.prod(array.shape) * real.itemsize
    return size
