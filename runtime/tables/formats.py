"""Reads a table from a file of any format, told by its content."""

import gzip
import io
import itertools
import os
import zlib
from dataclasses import replace
from typing import IO, cast

import numpy as np
import polars as pl

from backpass.base.errors import DataError
from backpass.base.magic import GZIP_MAGIC, ZIP_MAGIC
from backpass.runtime.streaming import memory
from backpass.runtime.tables.delimited import read_delimited
from backpass.runtime.tables.encoding import Encoding, Form
from backpass.runtime.tables.grid import PADDING, Keeper
from backpass.runtime.tables.layout import table_from
from backpass.runtime.tables.table import Table

PARQUET_MAGIC = b"PAR1"
XLS_MAGIC = b"\xd0\xcf\x11\xe0"
# What reading a table whole takes, for each byte of its text and for each cell.
TEXT_GROWTH, CELL_BYTES = 8, 24
SAMPLE_BYTES = 2**16
PIECE_CELLS, MOST_PIECE_ROWS = 2**21, 2**17
ROW_GROUP_ROWS = 2**20  # the most that writers usually put in one
READING_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException, EOFError, gzip.BadGzipFile, zlib.error)


def read_file(name: str, sheet: str | None, form: Form, known: Encoding | None) -> Table:
    try:
        with open(name, "rb") as opened:
            file = opened if os.path.isfile(name) else io.BufferedReader(io.BytesIO(opened.read()))
            stream = cast(IO[bytes], gzip.GzipFile(fileobj=file)) if file.peek(2).startswith(GZIP_MAGIC) else file
            head = stream.read(SAMPLE_BYTES)
            growth = TEXT_GROWTH + CELL_BYTES * sum(map(head.count, b",;\t|\n")) / (len(head) + 1)
            start, most = head[:4], min(int(memory.most_held() / growth), 2**40)
            is_long = stream.seek(most) == most and bool(stream.read(1))
            stream.seek(0)
            if start.startswith((*ZIP_MAGIC, XLS_MAGIC)):
                from backpass.runtime.tables.workbook import read_sheet

                return table_from(name, iter([read_sheet(name, stream.read(), sheet)]), form, known, Keeper(False))
            if start == PARQUET_MAGIC:
                source = os.path.abspath(name) if stream is opened else io.BytesIO(stream.read())
                return _read_parquet(name, pl.scan_parquet(source, glob=False, hive_partitioning=False), form, is_long)
            return read_delimited(name, stream, form, known, is_long)
    except READING_ERRORS as error:
        reason = str(error).partition("\n")[0][:200]
        raise DataError(f"{name} cannot be read as a table; it may be damaged or cut short: {reason}") from error


def _read_parquet(name: str, frame: pl.LazyFrame, form: Form, is_long: bool) -> Table:
    """A row group is decoded whole, so a long file gives a few columns at a time, which are then cut into pieces."""
    titles = [title for title in frame.collect_schema() if not title.startswith("__index_level_")]  # pandas' index
    if not titles:
        raise DataError(f"{name} has no columns")
    rows = frame.select(pl.len()).collect().item()
    is_long = bool(rows) and (is_long or not memory.fits(rows * len(titles) * CELL_BYTES))
    step = min(max(PIECE_CELLS // len(titles), 1), MOST_PIECE_ROWS) if is_long else rows + 1
    block, keeper = max(min(ROW_GROUP_ROWS, rows) // step, 1) * step, Keeper(is_long)
    together = max(PIECE_CELLS // block, 1)
    for at in range(0, max(rows, 1), step):
        keeper.add(np.arange(at, min(at + step, rows)), [])
    for first, left in itertools.product(range(0, max(rows, 1), block), range(0, len(titles), together)):
        for cells in frame.select(pl.selectors.by_name(titles[left : left + together])).slice(first, block).collect():
            if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
                cells = cells.cast(pl.String).str.strip_chars(PADDING).fill_null("")
            for at in range(0, max(len(cells), 1), step):
                keeper.kept[(first + at) // step][1].append(keeper.keep(cells[at : at + step]))
    return Table(name, titles, keeper.pieces(range(len(titles))), replace(form, header=True), "parquet")
