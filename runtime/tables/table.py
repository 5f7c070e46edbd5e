"""A table's columns, and finding them by name or position."""

from collections import defaultdict

from backpass.runtime.core.errors import DataError, closest
from backpass.runtime.tables.column import Column, Origin
from backpass.runtime.tables.spelling import folded, quoted


def unnamed(position: int) -> str:
    return f"column {position}"


class Table:
    def __init__(self, origin: Origin, columns: list[Column], has_header: bool = True, skipped: int = 0) -> None:
        """`skipped` counts the rows of text above the table."""
        self.name, self.rows, self.has_header, self.skipped = origin.name, origin.count, has_header, skipped
        self._columns, self.row_numbers, self.pieces = columns, origin.rows, len(origin.rows)
        self._by_name: dict[str, list[Column]] = defaultdict(list)
        for column in columns:
            self._by_name[folded(column.name)].append(column)

    @property
    def columns(self) -> list[Column]:
        return self._columns

    def find(self, key: str | int) -> Column | None:
        if isinstance(key, int):
            return self.columns[key] if -len(self.columns) <= key < len(self.columns) else None
        alike = self._by_name.get(folded(key), [])
        found = [column for column in alike if column.name == key] or alike
        if len(found) > 1:
            raise DataError(f"{self.name} has {len(found)} columns that are called '{key}'; give each its own name")
        return found[0] if found else None

    def chosen(self, text: str) -> Column:
        """The column that a command line names, by its name or else its position."""
        return self.column(int(text) if text.removeprefix("-").isdecimal() and self.find(text) is None else text)

    def column(self, key: str | int, purpose: str = "", advice: str = "") -> Column:
        if found := self.find(key):
            return found
        names = [column.name for column in self.columns]
        if isinstance(key, int):
            hint = f"it has {len(names)}, counted from 0"
        elif not self.has_header:
            hint = "its first row is not a header, so add one, or take columns by position, as in `from -1`"
        elif close := closest(key, names):
            hint = f"did you mean '{close}'?"
        else:
            hint = f"it has {quoted(names, 20)}{advice}"
        raise DataError(f"{self.name} has no column {key!r}{purpose}; {hint}")
