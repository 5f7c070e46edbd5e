"""Opens whatever holds a table, and only then loads the libraries that read it."""

import os
from typing import TYPE_CHECKING, Any

from backpass.runtime.core.errors import DataError
from backpass.runtime.extras import needing

if TYPE_CHECKING:
    from backpass.runtime.tables.table import Table


def is_table(data: object) -> bool:
    """A path, a DataFrame, or a table that is already open."""
    return isinstance(data, str | os.PathLike) or hasattr(type(data), "columns")


def open_table(data: Any, sheet: str | None = None) -> "Table":
    with needing("tables", "reading a table", DataError):
        from backpass.runtime.tables import formats
        from backpass.runtime.tables.table import Table

        if isinstance(data, Table):
            return data
        return formats.read_file(data, sheet) if isinstance(data, str | os.PathLike) else formats.read_frame(data)
