"""Spreadsheets."""

import io
from contextlib import suppress

import numpy as np
import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError, SheetVisibleEnum

from backpass.base.errors import DataError
from backpass.runtime.tables.grid import PADDING, Grid
from backpass.runtime.tables.spelling import quoted


def read_sheet(name: str, raw: bytes, title: str | None) -> Grid:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        if title is not None and title not in book.sheet_names:
            raise DataError(f"{name} has no sheet '{title}'; it has {quoted(book.sheet_names)}")
        sheet = _sheet(book, title) if title else _only_table(name, book)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True) or [[""]]
    except CalamineError as error:
        advice = "in Python, open a .npz file with np.load"
        raise DataError(f"{name} cannot be read as a workbook ({advice}): {error}") from error
    cells = np.array([[cell.value if isinstance(cell, CellError) else cell for cell in row] for row in rows], object)
    with suppress(CalamineError):  # an ods file does not tell
        for (top, left), (bottom, right) in sheet.merged_cell_ranges:
            # A title across the whole sheet stays one cell.
            if top < len(cells) and left < cells.shape[1] and (right - left + 1 < sheet.width or bottom > top):
                cells[top : bottom + 1, left : right + 1] = cells[top, left]
    texts = pl.Series([str(cell).removesuffix(".0" * isinstance(cell, float)) for cell in cells.flat], dtype=pl.String)
    height, width = cells.shape
    return Grid(1, texts.str.strip_chars(PADDING), np.arange(height) * width, np.full(height, width), cells)


def _sheet(book: CalamineWorkbook, title: str) -> CalamineSheet:
    with suppress(CalamineError):
        return book.get_sheet_by_name(title, load_merged_cells=True)
    return book.get_sheet_by_name(title, load_merged_cells=False)


def _only_table(name: str, book: CalamineWorkbook) -> CalamineSheet:
    shown = [_sheet(book, s.name) for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    # A cover, or a sheet of notes, has one column.
    sheets = [s for s in shown if s.height > 1 and s.width > 1] or [s for s in shown if s.height]
    if not sheets:
        raise DataError(f"{name} is empty")
    if len(titles := [s.name for s in sheets]) > 1:
        raise DataError(f"{name} has several sheets, {quoted(titles)}; choose one, as in '{name}#{titles[0]}'")
    return sheets[0]
