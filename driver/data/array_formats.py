"""Decoding one array from a stream of .npy or IDX bytes."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from io import BufferedIOBase
from tokenize import TokenError
from typing import IO, Any, Literal, cast

import numpy as np
from numpy.typing import NDArray

from backpass.base.errors import DataError
from backpass.runtime.core.lazy import Rows
from backpass.runtime.streaming import memory
from backpass.runtime.streaming.file_array import FileArray, OpenFile, rows_of_columns, spilled

IDX_TYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
CHUNK_BYTES = 1 << 18  # a decompressor makes copies of all that it is asked for
TRANSPOSED_BYTES = 1 << 23


@dataclass(frozen=True)
class Header:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"] = "C"

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.dtype.name} values of shape {list(self.shape)}"


def read_array(stream: BufferedIOBase, name: str, most_bytes: float, is_file: bool = False) -> Rows:
    """The stream's array. `most_bytes` bounds what the stream can hold; `name` is for errors.

    A large array stays in the stream's file if it `is_file`, and goes to a temporary one if memory cannot hold it.
    """
    header = _read_header(stream, name)
    if header.dtype.kind not in "biuf":
        raise DataError(f"{name} holds values of type {header.dtype}; an input takes booleans, integers or reals")
    if header.size > most_bytes:
        raise _cut_short(name, header)
    if is_file and header.size > memory.ALWAYS_FITS:
        if (left := most_bytes - stream.tell()) != header.size:
            raise _cut_short(name, header) if left < header.size else _too_long(name, header)
        stored = FileArray(OpenFile(cast(IO[bytes], stream), name), stream.tell(), header.shape, header.dtype)
    elif memory.fits(header.size):
        return _in_memory(stream, name, header)
    else:
        stored = FileArray(spilled(_chunks(stream, name, header)).file, 0, header.shape, header.dtype)
    if header.order == "C" or len(header.shape) == 1:
        return stored
    if memory.fits(header.size):
        return cast(FileArray, stored.reshape(header.shape[::-1])).mapped().T
    return spilled(rows_of_columns(stored, TRANSPOSED_BYTES))


def _in_memory(stream: BufferedIOBase, name: str, header: Header) -> NDArray[Any]:
    try:
        raw = np.empty(header.size, np.uint8)
        values = raw.view(header.dtype).reshape(header.shape, order=header.order)
    except (MemoryError, ValueError, OverflowError) as error:
        raise DataError(f"{name} is too large to load: its header promises {header}") from error
    filled = 0
    for chunk in _chunks(stream, name, header):
        raw[filled : filled + len(chunk)] = chunk
        filled += len(chunk)
    if not header.dtype.isnative:
        values = values.byteswap(inplace=True).view(header.dtype.newbyteorder("="))
    return values


def _chunks(stream: BufferedIOBase, name: str, header: Header) -> Iterator[NDArray[np.uint8]]:
    left = header.size
    while left:
        if not (chunk := stream.read(min(left, CHUNK_BYTES))):
            raise _cut_short(name, header)
        left -= len(chunk)
        yield np.frombuffer(chunk, np.uint8)
    if stream.read(1):  # reading to the end also makes gzip and zip verify their checksums
        raise _too_long(name, header)


def _cut_short(name: str, header: Header) -> DataError:
    return DataError(f"{name} is cut short: its header promises {header}, more than the file holds")


def _too_long(name: str, header: Header) -> DataError:
    return DataError(f"{name} holds more than the {header} that its header promises")


def _read_header(stream: BufferedIOBase, name: str) -> Header:
    start = stream.read(4)
    if not start:
        raise DataError(f"{name} is empty")
    if start == b"\x93NUM" and stream.read(2) == b"PY":
        return _read_npy_header(stream, name)
    if len(start) == 4 and start[:2] == b"\0\0" and start[2] in IDX_TYPES:
        rank = start[3]
        sizes = stream.read(4 * rank)
        if len(sizes) < 4 * rank:
            raise DataError(f"{name} is cut short inside its IDX header")
        return Header(struct.unpack(f">{rank}I", sizes), np.dtype(IDX_TYPES[start[2]]))
    raise unknown_format(name)


def _read_npy_header(stream: BufferedIOBase, name: str) -> Header:
    # Version 3 differs from 2 only in how the field names of records are encoded.
    is_version_1 = stream.read(2) == b"\x01\x00"
    read = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    damaged = DataError(f"{name} has a damaged .npy header")
    try:
        shape, is_fortran, dtype = read(stream)
    except (ValueError, TypeError, SyntaxError, TokenError) as error:
        raise damaged from error
    if any(size < 0 for size in shape):
        raise damaged
    return Header(shape, dtype, "F" if is_fortran else "C")


def unknown_format(name: str) -> DataError:
    return DataError(
        f"{name} is not a .npy, .npz or IDX file; a table goes with no input's name before it, "
        "and the model's `from` chooses its columns"
    )
