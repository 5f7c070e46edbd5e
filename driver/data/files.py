"""Reading the data that a command line names: `NAME=FILE` for one input, `FILE.npz` or a table for several."""

import gzip
import math
import os
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import Any, cast

import numpy as np
from isal import igzip, isal_zlib  # twice as fast as gzip

from backpass.base.errors import DataError
from backpass.base.magic import GZIP_MAGIC, ZIP_MAGIC
from backpass.data.array_formats import read_array, unknown_format
from backpass.runtime.core.lazy import Rows
from backpass.runtime.streaming.holding import mapped_if_small

Arrays = dict[str, Any]  # arrays, which are lazy if memory cannot hold them

ARRAY_MAGIC = (np.lib.format.MAGIC_PREFIX, b"\0\0")
MOST_DEFLATE_RATIO = 1032  # at best, two bits stand for a run of 258 bytes
# All that gzip and zipfile raise for a damaged, encrypted or unsupported archive.
DECOMPRESSION_ERRORS = (
    EOFError,
    OSError,
    RuntimeError,
    UnicodeDecodeError,
    zipfile.BadZipFile,
    zlib.error,
    cast(type[Exception], isal_zlib.error),
)


@dataclass(frozen=True)
class DataSource:
    input_name: str | None
    path: Path
    sheet: str | None = None

    @classmethod
    def parse(cls, argument: str) -> "DataSource":
        name, equals, path = argument.partition("=")
        # A path such as lr=0.1/data.npz is taken whole.
        if equals and name.isidentifier() and not os.path.exists(argument):
            if not path:
                raise DataError(f"no file follows {argument!r}; write {name}=FILE, with no spaces")
            return cls(name, Path(os.path.expanduser(path)))  # not every shell expands a ~ that follows =
        book, _, sheet = argument.rpartition("#")
        if os.path.isfile(book) and not os.path.exists(argument):
            return cls(None, Path(book), sheet)
        return cls(None, Path(argument))

    def is_table(self) -> bool:
        """Whether it has no input's name and holds no arrays. A pipe is not looked into, which would use it up."""
        if self.input_name is not None:
            return False
        if not self.path.is_file():
            return self.path.exists()
        with open(self.path, "rb") as file, suppress(*DECOMPRESSION_ERRORS):
            if file.peek(4).startswith(ZIP_MAGIC):
                with zipfile.ZipFile(file) as archive:
                    return not all(entry.endswith(".npy") for entry in archive.namelist())
            stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
            return not stream.read(6).startswith(ARRAY_MAGIC)
        return False  # reading it as arrays reports the damage


def read_data(sources: Iterable[DataSource]) -> Arrays:
    data: Arrays = {}
    origins: dict[str, Path] = {}
    for source in sources:
        for name, values in _read_source(source).items():
            if name in data:
                raise DataError(f"input {name} is given twice: in {origins[name]} and in {source.path}")
            data[name], origins[name] = values, source.path
    return mapped_if_small(data)


def _read_source(source: DataSource) -> Arrays:
    name, path = source.input_name, source.path
    with open(path, "rb") as file:
        try:
            if file.peek(4).startswith(ZIP_MAGIC):
                return _read_npz(file, source)
            values = _read_single(file, path)
        except DECOMPRESSION_ERRORS as error:
            raise DataError(f"{path} cannot be read, and may be damaged or cut short: {error}") from error
    if name is None:
        raise DataError(f"{path} holds one array with no name; say which input it is, as in x={path}")
    return {name: values}


def _read_single(file: BufferedReader, path: Path) -> Rows:
    size = path.stat().st_size if path.is_file() else math.inf  # a pipe has no size
    if file.peek(2).startswith(GZIP_MAGIC):
        with igzip.IGzipFile(fileobj=file) as unzipped:  # type: ignore[no-untyped-call]
            return read_array(unzipped, str(path), size * MOST_DEFLATE_RATIO)
    return read_array(file, str(path), size, is_file=path.is_file())


def _read_npz(file: BufferedReader, source: DataSource) -> Arrays:
    with zipfile.ZipFile(file) as archive:
        if not all(entry.endswith(".npy") for entry in archive.namelist()):
            raise unknown_format(str(source.path))
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if not members:
            raise DataError(f"{source.path} holds no arrays")
        if source.input_name is not None:
            members = {source.input_name: _choose_member(members, source.input_name, source.path)}
        return {name: _read_member(archive, member, source.path) for name, member in members.items()}


def _choose_member(members: dict[str, zipfile.ZipInfo], name: str, path: Path) -> zipfile.ZipInfo:
    if name in members:
        return members[name]
    if len(members) == 1:
        return next(iter(members.values()))
    raise DataError(f"{path} has no array named {name}; it holds {', '.join(members)}")


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path) -> Rows:
    with archive.open(member) as stream:
        return read_array(cast(BufferedIOBase, stream), f"{member.filename} in {path}", member.file_size)
