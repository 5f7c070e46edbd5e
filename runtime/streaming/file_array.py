"""An array that stays in its file."""

import math
import os
import threading
import weakref
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.runtime.core.lazy import LazyArray
from backpass.runtime.streaming.scratch import ScratchFile

ROWS_AT_ONCE = 1024
SAMPLED_EVERY = 16  # stretches, to see whether the system has them at hand
SKIPPED_BYTES = 2048  # reading so many that are not wanted costs less than another call


class OpenFile:
    """A handle of our own on a file, which outlives the file's name and is shared among threads."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name, self.lock = name, threading.Lock()
        self.file = open(os.dup(file.fileno()), "rb", buffering=0)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def read(self, starts: list[int], sizes: list[int], into: Array) -> None:
        """Lays these stretches of bytes end to end."""
        # A disk is far faster with many requests than with one.
        if len(starts) > 1 and hasattr(os, "posix_fadvise") and not all(map(self._is_cached, starts[::SAMPLED_EVERY])):
            for start, size in zip(starts, sizes, strict=True):
                os.posix_fadvise(self.file.fileno(), start, size, os.POSIX_FADV_WILLNEED)
        left = into.reshape(-1).view(np.uint8).data
        for start, size in zip(starts, sizes, strict=True):
            while size:
                if not (count := self._read_at(start, left[:size])):
                    raise DataError(f"{self.name} was cut short while it was in use")
                left, start, size = left[count:], start + count, size - count

    def _is_cached(self, start: int) -> bool:
        with suppress(OSError, AttributeError):  # only Linux can tell, and not for every file system
            return os.preadv(self.file.fileno(), [bytearray(1)], start, os.RWF_NOWAIT) == 1
        return False

    def _read_at(self, start: int, into: memoryview) -> int:
        if hasattr(os, "preadv"):  # which lets threads read at once; Windows has none
            return os.preadv(self.file.fileno(), [into], start)
        with self.lock:
            self.file.seek(start)
            return self.file.readinto(into)


class FileArray(LazyArray):
    """Reads with system calls. Unlike a mapping's pages, what they have read counts against no limit of the process."""

    def __init__(self, file: OpenFile, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.file, self.offset, self.shape, self.dtype = file, offset, shape, dtype
        self.row_bytes = math.prod(shape[1:]) * dtype.itemsize

    def __getitem__(self, rows: Array | slice) -> Array:
        if isinstance(rows, slice):
            wanted = range(len(self))[rows]
            if wanted.step == 1:
                found = self._empty(len(wanted))
                self.file.read([self.offset + wanted.start * self.row_bytes], [found.nbytes], found)
                return found
            rows = np.array(wanted)
        distinct, places = np.unique(rows, return_inverse=True)
        self.read(distinct, found := self._empty(len(distinct)))
        return found[places]

    def read(self, rows: Array, into: Array) -> None:
        """The rows must ascend. Neighbours are read in one call."""
        for first in range(0, len(rows) if self.row_bytes else 0, ROWS_AT_ONCE):
            some, target = rows[first : first + ROWS_AT_ONCE].astype(np.int64), into[first : first + ROWS_AT_ONCE]
            is_cut = np.diff(some) > 1 + SKIPPED_BYTES // self.row_bytes
            starts = some[np.append(True, is_cut)]
            counts = some[np.append(is_cut, True)] + 1 - starts
            whole = target if counts.sum() == len(some) else self._empty(counts.sum())
            self.file.read((self.offset + starts * self.row_bytes).tolist(), (counts * self.row_bytes).tolist(), whole)
            if whole is not target:
                target[:] = whole[np.append(0, np.where(is_cut, 1, np.diff(some)).cumsum())]

    def mapped(self) -> Array:
        return np.memmap(self.file.file, self.dtype, "r", self.offset, self.shape)

    def _empty(self, rows: int) -> Array:
        return np.empty((rows, *self.shape[1:]), self.dtype)


class ArrayWriter:
    """Collects pieces of one type in a temporary file."""

    def __init__(self) -> None:
        self.scratch, self.rows = ScratchFile(), 0

    def append(self, piece: Array) -> None:
        self.scratch.append(np.ascontiguousarray(piece).reshape(-1).view(np.uint8))
        self.rows, self.row_shape, self.dtype = self.rows + len(piece), piece.shape[1:], piece.dtype

    def finished(self) -> FileArray:
        return FileArray(OpenFile(self.scratch.file, "a temporary file"), 0, (self.rows, *self.row_shape), self.dtype)


def spilled(pieces: Iterable[Array]) -> FileArray:
    writer = ArrayWriter()
    for piece in pieces:
        writer.append(piece)
    return writer.finished()


def rows_of_columns(flat: FileArray, bytes_at_once: int) -> Iterator[Array]:
    """The rows of an array whose file is in Fortran's order, piece by piece."""
    rows, columns = len(flat), math.prod(flat.shape[1:])
    step = max(bytes_at_once // (columns * flat.dtype.itemsize), 1)
    for first in range(0, rows, step):
        piece = np.empty((columns, min(step, rows - first)), flat.dtype)
        starts = flat.offset + (np.arange(columns) * rows + first) * flat.dtype.itemsize
        flat.file.read(starts.tolist(), [piece[0].nbytes] * columns, piece)
        yield piece.reshape(*flat.shape[:0:-1], -1).T
