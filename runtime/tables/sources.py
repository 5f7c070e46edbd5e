"""Holds a table unopened until the model that reads it is known, and only then loads the libraries that it needs."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from backpass.base.errors import DataError
from backpass.base.extras import needing
from backpass.runtime.streaming import libraries
from backpass.runtime.tables.encoding import Encoding, Form

if TYPE_CHECKING:
    from backpass.runtime.tables.table import Table

MARK_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "point": "."}


class FormOptions(TypedDict, total=False):
    """What overrules the form that a table shows, or that a model has saved."""

    separator: str | None
    decimal: str | None
    encoding: str | None
    header: bool | None
    missing: str | float | Iterable[str | float] | None


def is_table(data: object) -> bool:
    return isinstance(data, str | os.PathLike | TableSource) or hasattr(type(data), "columns")


class TableSource:
    """A path or a DataFrame."""

    def __init__(self, data: Any, sheet: str | None = None, **options: Unpack[FormOptions]) -> None:
        self.data, self.sheet, self.given = data, sheet, checked_form(options)
        self.encoded: dict[object, tuple[dict[str, Any], Any]] = {}  # so that a command does it only once
        self._table: Table | None = None

    def open(self, known: Encoding | None = None, keeps_rows: bool = False) -> "Table":
        """Only the first call reads it. With `keeps_rows`, a DataFrame keeps even a row of totals."""
        from backpass.runtime.tables.footer import drop_footer
        from backpass.runtime.tables.table import frame_table

        if self._table is None:
            form = replace(self.given, missing=sorted({*self.given.missing, *(known.form.missing if known else ())}))
            if isinstance(self.data, str | os.PathLike):
                libraries.POLARS.make_room()
                with needing("tables", "reading a table", DataError):
                    from backpass.runtime.tables.formats import read_file

                    table = read_file(os.fspath(self.data), self.sheet, form, known)
            else:
                table = frame_table(self.data, form)
            if table.rows > 2 and not (keeps_rows and table.typed_by):
                drop_footer(table, known.all_labels if known else ())
            self._table = table
        return self._table


def checked_form(options: FormOptions) -> Form:
    if unknown := options.keys() - FormOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument '{unknown.pop()}'")
    separator, decimal = (
        MARK_NAMES.get(mark or "", mark) for mark in (options.get("separator"), options.get("decimal"))
    )
    encoding, header, missing = options.get("encoding"), options.get("header"), options.get("missing")
    if separator is not None and (not isinstance(separator, str) or len(separator) != 1 or separator in '"\r\n'):
        raise DataError(f"the separator must be one character, or `tab` or `space`, not {separator!r}")
    if decimal not in (None, ".", ","):
        raise DataError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    if not (header is None or isinstance(header, bool)):
        raise DataError(f"header must be True or False, not {header!r}")
    try:
        " ".encode(encoding or "utf-8")
    except (LookupError, TypeError):
        raise DataError(f"there is no encoding {encoding!r}; try utf-8, windows-1252 or shift-jis") from None
    words = [] if missing is None else [missing] if isinstance(missing, str | int | float) else missing
    return Form(separator, decimal, encoding, header, sorted({str(word).strip() for word in words}))
