"""Spreadsheets."""

import io

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from backpass.runtime.core.errors import DataError
from backpass.runtime.tables.layout import table_from
from backpass.runtime.tables.spelling import quoted
from backpass.runtime.tables.table import Table


def read_workbook(name: str, raw: bytes, sheet: str | None) -> Table:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(raw))
        if sheet is not None and sheet not in book.sheet_names:
            raise DataError(f"{name} has no sheet '{sheet}'; it has {quoted(book.sheet_names)}")
        rows = _sheet(book, sheet or _only_table(name, book)).to_python(skip_empty_area=False)
    except CalamineError as error:
        raise DataError(
            f"{name} cannot be read as a workbook (in Python, open a .npz file with np.load): {error}"
        ) from error
    columns = [pl.Series(str(i), map(_text, cells), pl.String) for i, cells in enumerate(zip(*rows, strict=True))]
    return table_from(name, [pl.DataFrame(columns)])


def _sheet(book: CalamineWorkbook, title: str) -> CalamineSheet:
    return book.get_sheet_by_name(title, load_merged_cells=False)


def _only_table(name: str, book: CalamineWorkbook) -> str:
    shown = [_sheet(book, s.name) for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
    # A cover, or a sheet of notes, has one column.
    titles = [s.name for s in shown if s.height > 1 and s.width > 1] or [s.name for s in shown if s.height]
    if not titles:
        raise DataError(f"{name} is empty")
    if len(titles) > 1:
        raise DataError(f"{name} has several sheets, {quoted(titles)}; choose one, as in '{name}#{titles[0]}'")
    return titles[0]


def _text(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
