"""Reads a table from a file of any format, told by its content, or from a DataFrame."""

import csv
import gzip
import itertools
import os
import zlib
from collections.abc import Iterable
from functools import partial
from typing import IO, Any, cast

import numpy as np
import polars as pl

from backpass.runtime.atomic import StrPath
from backpass.runtime.core.errors import DataError
from backpass.runtime.files import GZIP_MAGIC, ZIP_MAGIC
from backpass.runtime.streaming import memory
from backpass.runtime.tables.column import Column, Origin
from backpass.runtime.tables.keeping import Kept, in_memory, on_disk
from backpass.runtime.tables.layout import trimmed
from backpass.runtime.tables.table import Table, unnamed

PARQUET_MAGIC = b"PAR1"
XLS_MAGIC = b"\xd0\xcf\x11\xe0"
# What reading a table whole takes, for each byte of its text and for each cell of a Parquet file.
TEXT_GROWTH, CELL_BYTES = 8, 24
PIECE_CELLS, MOST_PIECE_ROWS = 2**21, 2**17
ROW_GROUP_ROWS = 2**20  # the most that writers usually put in one
READING_ERRORS = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    csv.Error,
    EOFError,
    gzip.BadGzipFile,
    zlib.error,
)


def read_file(path: StrPath, sheet: str | None = None) -> Table:
    name = os.fspath(path)
    try:
        with open(path, "rb") as file:
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(GZIP_MAGIC) else file
            if os.path.isfile(path) and (table := _read_if_long(name, stream, is_gzipped=stream is not file)):
                return table
            raw = stream.read()
        if raw.startswith((*ZIP_MAGIC, XLS_MAGIC)):
            from backpass.runtime.tables.workbook import read_workbook

            return read_workbook(name, raw, sheet)
        if raw.startswith(PARQUET_MAGIC):
            return _typed(name, pl.read_parquet(raw).get_columns())
        from backpass.runtime.tables.delimited import as_utf8, read_delimited

        raw = as_utf8(name, raw)  # rebinding frees the first copy
        return read_delimited(name, raw)
    except READING_ERRORS as error:
        reason = str(error).partition("\n")[0][:200]
        advice = "it may be damaged, be cut short or have a quote that is never closed"
        raise DataError(f"{name} cannot be read as a table; {advice}: {reason}") from error


def _read_if_long(name: str, stream: IO[bytes], is_gzipped: bool) -> Table | None:
    """Reads the table in pieces if memory cannot hold it, or else leaves the stream at its start."""
    start, most = stream.read(4), int(memory.most_held() / TEXT_GROWTH)
    is_long = stream.seek(most) == most and bool(stream.read(1)) if is_gzipped else os.path.getsize(name) > most
    stream.seek(0)
    if start == PARQUET_MAGIC and not is_gzipped:
        frame = pl.scan_parquet(os.path.abspath(name), glob=False, hive_partitioning=False)
        rows, width = frame.select(pl.len()).collect().item(), len(frame.collect_schema())
        if rows and width and (is_long or not memory.fits(rows * width * CELL_BYTES)):
            return _read_long_parquet(name, frame, rows)
    elif is_long and not start.startswith((*ZIP_MAGIC, XLS_MAGIC, PARQUET_MAGIC)):
        from backpass.runtime.tables.delimited import read_long_delimited

        return read_long_delimited(name, stream)
    return None


def _read_long_parquet(name: str, frame: pl.LazyFrame, rows: int) -> Table:
    """A row group is decoded whole, so it takes a few columns at a time, and cuts them into pieces itself."""
    keep, titles = on_disk(), frame.collect_schema().names()
    step = min(max(PIECE_CELLS // len(titles), 1), MOST_PIECE_ROWS)
    block = min(max(ROW_GROUP_ROWS // step, 1) * step, rows)
    columns: dict[str, list[Kept]] = {title: [] for title in titles}
    together = max(PIECE_CELLS // block, 1)
    for first, left in itertools.product(range(0, rows, block), range(0, len(titles), together)):
        for cells in frame.select(pl.nth(range(len(titles))[left : left + together])).slice(first, block).collect():
            columns[cells.name] += [keep(trimmed(cells[at : at + step])) for at in range(0, len(cells), step)]
    return _from_pieces(name, columns.items(), [range(rows)[first : first + step] for first in range(0, rows, step)])


def read_frame(frame: Any) -> Table:
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return _typed("the DataFrame", frame.lazy().collect().get_columns())
    if not hasattr(frame, "iloc"):
        raise DataError(f"a table must be a path, or a DataFrame of pandas or Polars, not {type(frame).__name__}")
    return _typed("the DataFrame", [_from_pandas(str(name), cells) for name, cells in frame.items()])


def _from_pandas(name: str, cells: Any) -> pl.Series:
    """Polars' own conversion needs PyArrow, and refuses a column that mixes numbers and text."""
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind in "biuf":
        return pl.Series(name, cells.to_numpy())
    codes, values = cells.map(str, na_action="ignore").factorize()
    return pl.Series(name, [*values, None], pl.String).gather(codes)


def _typed(name: str, series: list[pl.Series]) -> Table:
    if not series:
        raise DataError(f"{name} has no columns")
    return _from_pieces(name, [(cells.name, [in_memory(trimmed(cells))]) for cells in series], [range(len(series[0]))])


def _from_pieces(name: str, titled: Iterable[tuple[str, list[Kept]]], rows: list[range]) -> Table:
    numbers: list[Kept] = [partial(pl.Series, piece) for piece in rows]
    origin, columns = Origin(name, numbers, rows[-1].stop, is_typed=True), []
    for position, (title, pieces) in enumerate(titled):
        if not title.strip().startswith("__index_level_"):  # where pandas keeps its index in Parquet
            columns.append(Column(title.strip() or unnamed(position), pieces, origin, bool(title.strip())))
    return Table(origin, columns)
