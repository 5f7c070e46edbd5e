"""Turns a table into the arrays that a model takes."""

from collections.abc import Collection, Iterator

import numpy as np

from backpass.runtime.core.errors import DataError
from backpass.runtime.core.functions import Array
from backpass.runtime.core.lazy import Rows
from backpass.runtime.streaming import memory
from backpass.runtime.streaming.file_array import ArrayWriter
from backpass.runtime.streaming.holding import mapped_if_small
from backpass.runtime.tables.column import Column
from backpass.runtime.tables.encoding import Encoding, Field, InputEncoding, Label
from backpass.runtime.tables.learn import Tell
from backpass.runtime.tables.part import Part
from backpass.runtime.tables.remarks import Remarks
from backpass.runtime.tables.spelling import counted, folded, quoted
from backpass.runtime.tables.table import Table

GAP, UNSEEN = -1, -2
VALUES_AT_ONCE = 2**22


def encode(
    table: Table, encoding: Encoding, dtype: str, tell: Tell, wanted: Collection[str] | None = None
) -> dict[str, Rows]:
    """With `wanted`, the inputs of a prediction, every row is kept, and a one-column input may be absent."""
    inputs = {name: each for name, each in encoding.inputs.items() if wanted is None or name in wanted}
    columns = _matched(table, encoding, inputs, strict=wanted is None)
    remarks, keeps_rows = Remarks(table, tell), wanted is not None
    width = 1 + sum(each.width for name in columns for each in inputs[name].fields)

    def pieces(most_rows: int) -> Iterator[dict[str, Array]]:
        for piece in range(table.pieces):
            whole = {name: [column.part(piece) for column in found] for name, found in columns.items()}
            rows = len(table.row_numbers[piece]())
            for first in range(0, max(rows, 1), most_rows):
                parts = {name: [part.some(first, most_rows) for part in found] for name, found in whole.items()}
                yield Encoder(min(most_rows, rows - first), encoding, dtype, remarks, keeps_rows).arrays(parts)

    arrays: dict[str, Rows] = {}
    if table.pieces == 1 and memory.fits(table.rows * width * np.dtype(dtype).itemsize):
        arrays |= next(pieces(table.rows + 1))
    else:
        writers = {name: ArrayWriter() for name in columns}
        for piece in pieces(max(VALUES_AT_ONCE // width, 1)):
            for name, array in piece.items():
                writers[name].append(array)
        arrays |= {name: writer.finished() for name, writer in writers.items()}
    remarks.tell_all(keeps_rows)
    if table.rows and remarks.left_out == table.rows:
        raise DataError(f"{table.name} has no usable row: each lacks {remarks.what_lacks}")
    return mapped_if_small(arrays)


def _matched(
    table: Table, encoding: Encoding, inputs: dict[str, InputEncoding], strict: bool
) -> dict[str, list[Column]]:
    if not (encoding.has_header and table.has_header):
        return _by_position(table, encoding, inputs)
    present = [name for name, each in inputs.items() if any(table.find(field.column) for field in each.fields)]
    return {
        name: [table.column(field.column, ", which the model was trained with") for field in each.fields]
        for name, each in inputs.items()
        if name in present or (not each.optional and (strict or not present or not each.single))
    }


def _by_position(table: Table, encoding: Encoding, inputs: dict[str, InputEncoding]) -> dict[str, list[Column]]:
    if encoding.has_header:
        raise DataError(
            f"{table.name} has no header, but the model finds its columns by name: {quoted(encoding.columns)}"
        )
    spare = {field.column for name, each in encoding.inputs.items() if name not in inputs for field in each.fields}
    for names in (encoding.columns, [name for name in encoding.columns if name not in spare]):
        if len(names) == len(table.columns):
            columns = dict(zip(names, table.columns, strict=True))
            return {name: [columns[field.column] for field in each.fields] for name, each in inputs.items()}
    raise DataError(
        f"{table.name} has {counted(len(table.columns), 'column')}, but the model takes them by position, "
        f"and its first table had {len(encoding.columns)}"
    )


class Encoder:
    """Of one piece."""

    def __init__(self, rows: int, encoding: Encoding, dtype: str, remarks: Remarks, keeps_rows: bool) -> None:
        self.rows, self.encoding, self.dtype, self.remarks, self.keeps_rows = rows, encoding, dtype, remarks, keeps_rows
        self.kept = np.ones(rows, bool)

    def arrays(self, parts: dict[str, list[Part]]) -> dict[str, Array]:
        for name, found in parts.items():
            self.drop_rows(self.encoding.inputs[name], found[0])
        arrays = {name: self.input(self.encoding.inputs[name], found) for name, found in parts.items()}
        self.remarks.end_piece(int((~self.kept).sum()))
        return arrays if self.kept.all() else {name: array[self.kept] for name, array in arrays.items()}

    def drop_rows(self, each: InputEncoding, column: Part) -> None:
        """Comes first, so that nothing is said of the other cells of a row that is left out."""
        if each.single and not (each.optional or self.keeps_rows):
            labels = None if each.mapping is None else self.encoding.labels[each.mapping]
            gaps = np.isnan(column.numbers()) if labels is None else _places(column, labels) == GAP
            self.kept &= ~gaps
            self.remarks.lacking[column.name] |= bool(gaps.any())

    def input(self, each: InputEncoding, columns: list[Part]) -> Array:
        width = sum(field.width for field in each.fields)
        array = np.zeros((self.rows, width), self.dtype if each.mapping is None else np.int32)
        start = 0
        for field, column in zip(each.fields, columns, strict=True):
            if each.mapping is not None:
                array[:, start] = self._classes(each, field, column, self.encoding.labels[each.mapping])
            elif field.categories is None:
                array[:, start] = self._numbers(each, field, column)
            else:
                self._one_hot(each, column, field.categories, array[:, start : start + field.width])
            start += field.width
        if each.kind == "binary" and each.mapping is not None and each.optional:
            return np.where(array == GAP, np.nan, array)
        return array

    def _numbers(self, each: InputEncoding, field: Field, column: Part) -> Array:
        values = column.numbers()
        gaps = np.isnan(values)
        if each.kind == "binary" and (bad := ~gaps & (values != 0) & (values != 1)).any():
            column.refuse(bad, "is neither 0 nor 1, as a binary input must be")
        if (huge := np.abs(values) > np.finfo(self.dtype).max).any():
            column.refuse(huge, f"is too large for {self.dtype}")
        self._note_gaps(each, column, gaps, "given the training mean")
        return values if each.optional else np.where(gaps, field.fill, values)

    def _classes(self, each: InputEncoding, field: Field, column: Part, labels: list[Label]) -> Array:
        places = _places(column, labels, each.optional)
        if (unseen := (places == UNSEEN) & self.kept).any():
            if not self.keeps_rows:
                column.refuse(unseen, f"is not one of the labels that the model learned: {quoted(labels)}")
            self.remarks.note_unseen(column, unseen, "unknown" if each.optional else repr(labels[int(field.fill)]))
        if None in labels and not (each.optional or each.single):
            self._note_gaps(each, column, places == GAP, "a category of their own")
            places[places == GAP] = labels.index(None)
        self._note_gaps(each, column, places == GAP, "given the commonest label")
        return np.where(places < 0, GAP if each.optional else int(field.fill), places)

    def _one_hot(self, each: InputEncoding, column: Part, categories: list[Label], block: Array) -> None:
        places = _places(column, categories)
        gaps, unseen = places == GAP, (places == UNSEEN) & self.kept
        self._note_gaps(each, column, gaps, "a category of their own")
        if unseen.any():
            self.remarks.note_unseen(column, unseen, "none of the known ones")
        if each.optional:
            block[gaps] = np.nan
        elif None in categories:
            places[gaps] = categories.index(None)
        rows = np.flatnonzero(places >= 0)
        block[rows, places[rows]] = 1

    def _note_gaps(self, each: InputEncoding, column: Part, gaps: Array, remedy: str) -> None:
        self.remarks.note_gaps(column, int((gaps & self.kept).sum()), "left unknown" if each.optional else remedy)


def _places(column: Part, labels: list[Label], minus_one_is_gap: bool = False) -> Array:
    """Each cell's place among the labels. Another spelling counts if it can mean only one of them."""
    numeric = not any(isinstance(label, str) for label in labels)
    cells = column.labels(as_numbers=numeric)
    exact: dict[Label, int] = {label: place for place, label in enumerate(labels)} | (
        {-1: GAP} if minus_one_is_gap else {}
    )
    alike: dict[str, int] = {}
    if not numeric and not exact.keys() >= set(cells.values):
        for place, label in enumerate(labels):
            if isinstance(label, str):
                alike[folded(label)] = UNSEEN if folded(label) in alike else place
    places = [exact[value] if value in exact else alike.get(folded(str(value)), UNSEEN) for value in cells.values]
    found: Array = np.array([*places, GAP], np.int32)[cells.codes]
    return found
