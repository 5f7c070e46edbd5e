"""CSV and its relatives."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import IO

import clevercsv
import numpy as np
import polars as pl
from bs4.dammit import EncodingDetector, UnicodeDammit

from backpass.runtime.core.errors import DataError
from backpass.runtime.tables.keeping import Keep, in_memory, on_disk
from backpass.runtime.tables.layout import SAMPLE_ROWS, table_from
from backpass.runtime.tables.spelling import counted
from backpass.runtime.tables.table import Table

ENCODINGS = ["utf-8", "windows-1252"]  # unless a byte-order mark says otherwise
SEPARATORS = [",", ";", "\t", "|"]
SNIFFED_BYTES = 1 << 14
PIECE_BYTES = 1 << 22
LONGEST_ROW = 1 << 24
ONE_NAME_ABOVE_NUMBERS = re.compile(r"[^\W\d][^,;\t|\n]*(?:\n+-?\d+(?:,\d+)?)+\n*")


def as_utf8(name: str, raw: bytes) -> bytes:
    text = UnicodeDammit(raw, user_encodings=ENCODINGS).unicode_markup
    if text is None:
        raise _no_text(name)
    return text.replace("\r\n", "\n").replace("\r", "\n").encode()


def _no_text(name: str) -> DataError:
    return DataError(f"{name} is neither an array nor a table in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")


def read_delimited(name: str, text: bytes) -> Table:
    return _read_pieces(name, lambda: iter([text]), in_memory)


def read_long_delimited(name: str, stream: IO[bytes]) -> Table:
    """Like `as_utf8` and `read_delimited`, with no more than a piece of the text in memory."""
    stream.seek(0)
    head = stream.read(SNIFFED_BYTES)
    unmarked, marked_as = EncodingDetector.strip_byte_order_mark(head)
    start = len(head) - len(unmarked)
    with suppress(UnicodeDecodeError):
        return _read_pieces(name, lambda: _texts(stream, start, marked_as or ENCODINGS[0], "strict"), on_disk())
    return _read_pieces(name, lambda: _texts(stream, start, ENCODINGS[1], "replace"), on_disk())


def _texts(stream: IO[bytes], start: int, encoding: str, errors: str) -> Iterator[bytes]:
    """Pieces in UTF-8 that end where a row does, which is outside quotes."""
    stream.seek(start)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(errors), translate=True)
    rest = b""
    while raw := stream.read(PIECE_BYTES):
        text = rest + decoder.decode(raw).encode()
        end, quotes = len(text), text.count(b'"')
        while end and (quotes % 2 or text[end - 1 : end] != b"\n"):
            earlier = text.rfind(b"\n", 0, end - 1) + 1
            end, quotes = earlier, quotes - text.count(b'"', earlier, end)
        if len(rest := text[end:]) > LONGEST_ROW:
            raise csv.Error(f"a row has more than {LONGEST_ROW:,} bytes")
        yield text[:end]
    yield rest + decoder.decode(b"", final=True).encode()


def _read_pieces(name: str, texts: Callable[[], Iterator[bytes]], keep: Keep) -> Table:
    head = b""
    for text in texts():
        if (head := head + text).find(b"\n", SNIFFED_BYTES) >= 0:
            break
    if head.count(b"\0", 0, 100) > 25:
        raise _no_text(name)
    separator = _separator(head[: head.find(b"\n", SNIFFED_BYTES) + 1 or len(head)].decode().replace("\0", ""))
    width = max(map(len, itertools.islice(_records(texts(), separator), SAMPLE_ROWS)), default=0)
    # A header of our own makes every row data, and its spare column catches a row that is too long.
    header = separator.join(map(str, range(width + 1))).encode() + b"\n"
    grids = (
        pl.read_csv(header + text, separator=separator, infer_schema=False, truncate_ragged_lines=True)
        for text in texts()
    )
    table = table_from(name, grids, separator == ";", keep)
    last = table.columns[-1]
    if (table.has_header and not last.is_named) or any(part.cells.null_count() for part in last.parts()):
        _refuse_ragged(table, map(len, _records(texts(), separator)), keep)
    return table


def _separator(sample: str) -> str:
    if "," in sample and ONE_NAME_ABOVE_NUMBERS.fullmatch(sample):
        return ";"  # its commas are decimal marks
    dialect = clevercsv.Detector().detect(sample, delimiters=SEPARATORS) if sample.strip() else None
    return (dialect and dialect.delimiter) or ","


def _records(texts: Iterable[bytes], separator: str) -> Iterator[list[str]]:
    lines = (io.TextIOWrapper(io.BytesIO(text), "utf-8", newline="") for text in texts)
    return csv.reader(itertools.chain.from_iterable(lines), delimiter=separator)


def _refuse_ragged(table: Table, all_lengths: Iterator[int], keep: Keep) -> None:
    """Once a row has lost or gained a cell, nothing says which of its values are in the wrong column."""
    kept, counts, done = [], Counter[int](), 0
    for numbers in table.row_numbers if table.rows else []:
        rows = numbers().to_numpy()
        lengths = np.fromiter(itertools.islice(all_lengths, rows[-1] - done), np.int32)
        lengths, done = np.take(lengths, rows - 1 - done, mode="clip"), rows[-1]
        kept.append(keep(pl.Series(lengths)))
        counts.update(dict(enumerate(np.bincount(lengths).tolist())))
    named = sum(column.is_named for column in table.columns)
    usual = named if counts[named] else max(max(sorted(counts), key=counts.__getitem__, default=0), named)
    for last, numbers, piece in zip(table.columns[-1].parts(), table.row_numbers, kept, strict=False):
        lengths = piece().to_numpy()
        odd = (lengths < usual) | ((lengths > usual) & last.cells.is_not_null().to_numpy())
        if table.columns[-1].is_named:
            odd &= lengths < named
        if odd.any():
            row = int(odd.argmax())
            is_long = lengths[row] > usual
            advice = "put quotes around a cell that holds the separator" if is_long else "complete or delete it"
            raise DataError(
                f"{table.name}, row {numbers()[row]} has {counted(int(lengths[row]), 'cell')}, but the table has "
                f"{counted(usual, 'column')}; {advice}"
            )
