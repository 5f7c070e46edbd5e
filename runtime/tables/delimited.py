"""CSV and its relatives."""

import codecs
import io
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

import numpy as np
import polars as pl

from backpass.base.errors import DataError
from backpass.runtime.streaming import memory
from backpass.runtime.tables.encoding import Encoding, Form
from backpass.runtime.tables.grid import PADDING, Grid, Keeper
from backpass.runtime.tables.layout import COMMENT, table_from
from backpass.runtime.tables.spelling import any_number
from backpass.runtime.tables.table import Table

SEPARATORS = ["\t", ";", "|", ",", " ", "  "]  # the rarest in a cell comes first; two spaces allow one in a cell
SNIFFED, SNIFFED_LINES = 1 << 18, 100
PIECE_BYTES, FEWEST_PIECE_BYTES = 1 << 22, 1 << 20  # each piece costs a little memory for every column
PIECE_GROWTH = 100  # at the peak of parsing cells of one letter
LONGEST_ROW = 1 << 24
QUOTED = r'"(?:[^"]|"")*'
ONE_NAME_ABOVE_NUMBERS = re.compile(r"[^\W\d][^,;\t|\n]*(?:\n+-?\d+(?:,\d+)?)+\n*")


class UndecodableError(DataError):
    pass


def read_delimited(name: str, stream: IO[bytes], form: Form, known: Encoding | None, is_long: bool) -> Table:
    """Bytes do not tell one code page from another, so any but Unicode's must have been named, now or in training."""

    def read(encoding: str) -> Table:
        size = min(PIECE_BYTES, int(max(min(memory.room(), 2**40) / (1.5 * PIECE_GROWTH), FEWEST_PIECE_BYTES)))
        sample = next(_texts(name, stream, encoding, SNIFFED))
        separator = form.separator or _separator(sample, known)
        grids = _grids(name, _texts(name, stream, encoding, size), separator)
        return table_from(name, grids, replace(form, separator=separator[0], encoding=encoding), known, Keeper(is_long))

    try:
        return read(form.encoding or json.detect_encoding(stream.read(4)).removesuffix("-sig"))
    except UndecodableError:
        if form.encoding or not (known and known.form.encoding) or "utf" in known.form.encoding.lower():
            raise
        return read(known.form.encoding)


def _texts(name: str, stream: IO[bytes], encoding: str, size: int) -> Iterator[str]:
    """The last one ends with a line break."""
    stream.seek(0)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    line, is_last = 1, False
    while not is_last:
        try:
            text = decoder.decode(raw := stream.read(size), is_last := len(raw) < size)
        except UnicodeError as error:
            line += raw[: getattr(error, "start", 0)].count(b"\n")
            raise UndecodableError(
                f"{name}, line {line} is not text in {encoding}; save the table as UTF-8, or name its code page, "
                "as in --encoding windows-1252 (Western Europe and the Americas) or --encoding windows-1251 (Cyrillic)"
            ) from error
        memory.require(PIECE_GROWTH * len(raw) + sum(memory.set_aside.values()), f"reading {name}")
        line += text.count("\n")
        yield text.lstrip("\ufeff") + "\n" * is_last


def _grids(name: str, texts: Iterable[str], separator: str) -> Iterator[Grid]:
    first, rest = 1, ""
    for text in texts:
        text = rest + text
        grid, unfinished = _split(text[: (end := text.rfind("\n") + 1)], separator, first)
        first, rest = first + len(grid.starts), unfinished + text[end:]
        yield grid
        if len(rest) > LONGEST_ROW:
            break
    if rest:
        raise DataError(f"{name}, row {first} has a quote that is never closed, or more than {LONGEST_ROW:,} letters")


def _split(text: str, separator: str, first: int = 1) -> tuple[Grid, str]:
    """The rows of whole lines, and the text of a last one whose quote is still open.

    A quote counts only around a whole cell, so that an inch mark is a letter like any other.
    """
    unfinished, is_spaced, mark = "", separator[0] == " ", f"\\x{{{ord(separator[0]):x}}}"
    cell = f'(?:"[^"{mark}\n]*"|[^"{mark}\n]*)'
    if '"' in text and not is_spaced and pl.Series([text]).str.contains(f"^(?:(?:{cell}{mark})+{cell}\n|\n)*$")[0]:
        text = text.encode().translate(None, b'"').decode()  # they protect nothing, and slow the splitting
    if is_spaced:
        word = r"(?:# +)?[^ \t\n]+" + r"(?: [^ \t\n]+)*" * (separator == "  ")
        tokens = pl.Series([text]).str.extract_all(rf'(?:"[^"\n]*"|{word})[ \t]*\n?|\n')[0]
    elif '"' in text:
        tokens = pl.Series([text]).str.extract_all(rf' *{QUOTED}(?:" *[{mark}\n]|\z)|[^{mark}\n]*[{mark}\n]')[0]
    else:
        tokens = pl.Series([text.replace("\n", "\n" + separator)]).str.split(separator)[0][:-1]
    ends = np.flatnonzero(tokens.str.ends_with("\n")) + 1
    starts = np.append(0, ends)[:-1]
    if not is_spaced and tokens[-1:].str.contains(f"^ *{QUOTED}$").any():
        unfinished, tokens = "".join(tokens[starts[-1] :]), tokens[: starts[-1]]
        starts, ends = starts[:-1], ends[:-1]
    cells = tokens.str.strip_chars(PADDING + separator)
    lengths = (ends - starts) * ((ends - starts > 1) | (cells.gather(starts) != "").to_numpy())
    if '"' in text:
        inside = cells.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
        cells = inside.str.strip_chars(PADDING).zip_with(cells.str.starts_with('"') & cells.str.ends_with('"'), cells)
    return Grid(first, cells, starts, lengths), unfinished


def _separator(sample: str, known: Encoding | None) -> str:
    """The one that cuts the most rows alike. Spaces count only between numbers, and where no other does as well."""
    if known and len(known.columns) == 1 and known.form.separator and not known.form.header:
        return known.form.separator
    lines = [line for line in sample.split("\n")[:-1] or [sample] if line.strip() and not re.match(COMMENT, line)]
    if "," in (sample := "\n".join([*lines[:SNIFFED_LINES], ""])) and ONE_NAME_ABOVE_NUMBERS.fullmatch(sample):
        return ";"  # its commas are decimal marks
    saved, evenness = (known and known.form.separator) or "", {}
    grids = {each: _split(sample, each)[0] for each in dict.fromkeys([*SEPARATORS, saved]) if each and each in sample}
    for separator, grid in grids.items():
        if 2 * len(lengths := grid.lengths[grid.lengths > 1]) > len(grid.lengths):
            evenness[separator] = np.bincount(lengths).max() / len(grid.lengths)
    spaces = max((" ", "  "), key=lambda separator: evenness.get(separator, 0))
    wide, spaced = evenness.get("  ", 0), max(evenness.pop(" ", 0), evenness.pop("  ", 0))
    best = max(evenness, key=lambda separator: (evenness[separator], separator == saved), default=None)
    if best is None and spaced > 0.9 and not (known and len(known.columns) == 1):
        # One column of such cells as `New York`, or as `5 kg` below one name, stays one.
        has_columns = len(lines[0].split()) > 1 or len(lines[-1].split()) > 2
        best = spaces if has_columns and (wide > 0.9 or saved == " " or any(map(any_number, sample.split()))) else None
    elif best and spaced >= evenness[best] and (best == "\t" or not re.search(r"\D,|,\D|[;|]", sample)):
        best = min(best, spaces, key=lambda each: sum(not any_number(cell) for cell in grids[each].texts if cell))
    return best or saved or ","
