"""Turns a table into the arrays that a model takes."""

import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.runtime.core.labels import Label
from backpass.runtime.tables.cells import Cell
from backpass.runtime.tables.encoding import Encoding, Field, Form, InputEncoding
from backpass.runtime.tables.spelling import (
    CURRENCIES,
    ENDS_IN_ZERO,
    GAPS,
    SHEET_ERROR,
    counted,
    listed,
    loosened,
    quoted,
)
from backpass.runtime.tables.table import Column, Part, Piece, Table, frame_table

GAP = -1
UNSEEN = -2
DAY = 86400
YEAR = 365.2425 * DAY
MOST_REMEMBERED = 100_000  # different cells, for one remark
PLAIN_NUMBER = re.compile(r"[-+]?\d*\.?\d+(e[-+]?\d+)?")
POLARS_FRACTION = re.compile(r"(?<= \d\d:\d\d:\d\d)\.(\d{3,9})")
#: Words that may be labels in a file, and that pandas reads as NaN.
LOST_BY_PANDAS = {"None", "<NA>", "#NA", *GAPS}


class Encoder:
    """With `wanted`, the inputs of a prediction, every row is kept, and a one-column input may be absent."""

    def __init__(self, table: Table, encoding: Encoding, dtype: Any, wanted: Collection[str] | None = None) -> None:
        self.table, self.encoding, self.dtype, self.keeps_rows = table, encoding, dtype, wanted is not None
        inputs = {name: each for name, each in encoding.inputs.items() if wanted is None or name in wanted}
        matched = (self._by_name if encoding.form.header and table.form.header else self._by_place)(inputs)
        pairs = {name: [*zip(found, inputs[name].fields, strict=True)] for name, found in matched.items()}
        peers = [column for some in pairs.values() for column, one in some if one.kind in ("number", "date")]
        self.sources = {name: [(x, self._as_read(x, one, peers)) for x, one in some] for name, some in pairs.items()}
        self.left_out, self._lacking = 0, dict[str, None]()
        self.kept_rows: list[Array] = []  # a flag for each, by piece
        self._filled: dict[str, Counter[str]] = defaultdict(Counter)  # cells, by remedy and column
        self._remarks: dict[tuple[str, str], tuple[str, Counter[Cell]]] = {}  # the first place, and the cells

    def _by_name(self, inputs: dict[str, InputEncoding]) -> dict[str, list[Column]]:
        present = [name for name, each in inputs.items() if any(self.table.find(one.column) for one in each.fields)]
        return {
            name: [self.table.column(one.column, ", which the model was trained with") for one in each.fields]
            for name, each in inputs.items()
            if name in present or not (each.optional or (self.keeps_rows and present and each.single))
        }

    def _by_place(self, inputs: dict[str, InputEncoding]) -> dict[str, list[Column]]:
        table, first = self.table, self.encoding.columns
        spare = {one.column for name, each in self.encoding.inputs.items() if name not in inputs for one in each.fields}
        for names in (first, [name for name in first if name not in spare]):
            if len(names) == len(table.columns):
                columns = dict(zip(names, table.columns, strict=True))
                return {name: [columns[one.column] for one in each.fields] for name, each in inputs.items()}
        raise DataError(
            f"{table.name} has {counted(len(table.columns), 'column')}, but the model takes them by position, "
            f"and its first table had {len(first)}"
        )

    def _as_read(self, column: Column, one: Field, peers: list[Column]) -> Field:
        """A sheet stores a sum of money as a bare number, so its currency may first show in a later table."""
        if one.kind != "number":
            return column.as_read(one, peers)
        one = column.as_read(replace(one, style=one.style or self.encoding.form.decimal or ""), peers)
        if not one.unit and column.tally(one)[1]:
            return replace(one, unit=next((sign for sign in CURRENCIES if column.count(f"[{sign}]")), ""))
        return one

    def _kept(self, piece: Piece) -> Array:
        kept = np.ones(piece.size, bool)
        for name, each in self.encoding.inputs.items():
            if each.single and not (each.optional or self.keeps_rows):
                [(column, one)], none = self.sources[name], np.zeros_like(kept)
                part, labels = Part(column, piece), self.encoding.labels_of(each, one)
                gaps = np.isnan(part.values(one)) if labels is None else self._places(part, one, labels, none) == GAP
                self._note_errors(part, gaps)
                self._lacking |= {f"'{column.name}'": None} if gaps.any() else {}
                kept &= ~gaps
        self.left_out += int((~kept).sum())
        self.kept_rows.append(kept)
        return kept

    def pieces(self, most_rows: int) -> Iterator[dict[str, Array]]:
        for piece in self.table.pieces:
            count = int((kept := self._kept(piece)).sum())
            fields = {
                name: [self._field(self.encoding.inputs[name], one, Part(x, piece), kept) for x, one in sources]
                for name, sources in self.sources.items()
            }
            for first in range(0, max(count, 1), most_rows):
                yield {name: self._input(name, fields[name], first, min(most_rows, count - first)) for name in fields}
        if self.table.rows and self.left_out == self.table.rows:
            raise DataError(f"{self.table.name} has no usable row: each lacks {' or '.join(self._lacking)}")

    def _field(self, each: InputEncoding, one: Field, part: Part, kept: Array) -> Array:
        """For each row that is kept, a value or the place of a label."""
        if (labels := self.encoding.labels_of(each, one)) is None:
            values = part.values(one)
            gaps, remedy = np.isnan(values), "given the training mean"
            if each.kind == "binary":
                part.refuse_any(~gaps & (values != 0) & (values != 1), "is neither 0 nor 1, as a binary input must be")
            part.refuse_any(np.abs(values) > np.finfo(self.dtype).max, f"is too large for {np.dtype(self.dtype)}")
            if one.unit == "%" and abs(one.fill) > 1 and not (np.abs(values) > 1).any() and not part.cells.count("%"):
                self._note(part, kept & ~gaps, "with no % sign, which training had, so that 0.5 is read as 0.5%")
        else:
            values = self._places(part, one, labels, kept, -1 if each.optional and each.mapping else None)
            has_own = each.mapping is None or (None in labels and not each.single)
            gaps, remedy = values == GAP, "a category of their own" if has_own else "given the commonest label"
            unseen, meaning = (values == UNSEEN) & kept, "unknown" if each.optional else repr(labels[int(one.fill)])
            if each.mapping is not None and not self.keeps_rows:
                part.refuse_any(unseen, f"is not one of the labels that the model learned: {quoted(labels)}")
            meaning = "none of the known ones" if each.mapping is None else meaning
            self._note(part, unseen, f"not seen in training, and read as {meaning}")
            if has_own and None in labels and not each.optional:
                values[gaps] = labels.index(None)
        self._note_errors(part, gaps & kept)
        self._filled["left unknown" if each.optional else remedy][part.name] += int((gaps & kept).sum())
        return values if kept.all() else values[kept]

    def _places(self, part: Part, one: Field, labels: list[Label], kept: Array, no_class: Label = None) -> Array:
        """Each cell's place among the labels. Another spelling counts if it can mean only one of them."""
        exact: dict[Any, int] = {label: place for place, label in enumerate(labels)} | {None: GAP, no_class: GAP}
        alike: dict[Any, int] = {}
        for text in (label for label in labels if isinstance(label, str)):
            for key in (loosened(text), float(text)) if PLAIN_NUMBER.fullmatch(text) else [loosened(text)]:
                alike[key] = UNSEEN if key in alike else exact[text]
            if self.table.typed_by and "." in text:  # format 1 has the times of a DataFrame as Polars writes them
                exact.setdefault(POLARS_FRACTION.sub(_as_python_writes, text), exact[text])
        (found, codes), cells = part.labels(one), part.cells.distinct[0]
        places, loose = np.empty(len(cells), np.int32), np.zeros(len(cells), bool)
        for at, (cell, label) in enumerate(zip(cells, found, strict=True)):
            label = cell if cell in exact and cell not in self.table.form.missing else label  # NA, if it was learned
            if one.kind == "text" and label and not isinstance(cell, str):  # pandas makes 1.0 of 1, and 2134 of 02134
                places[at] = alike.get(cell, UNSEEN) if part.cells.is_numeric or label not in exact else exact[label]
            elif label in exact or (label in LOST_BY_PANDAS and None in labels):
                places[at] = exact.get(label, GAP)
            else:
                places[at] = alike.get(loosened(str(label)), UNSEEN)
                loose[at] = places[at] != UNSEEN and str(label).lower() not in ("true", "false")
        self._note(part, loose[codes] & kept, "read as known labels, apart from letter case or a final full stop")
        if one.kind == "number":
            zeros = np.array([isinstance(cell, str) and bool(ENDS_IN_ZERO.match(cell)) for cell in cells], bool)
            self._note(part, (zeros & (places >= 0))[codes] & kept, "read as known labels, apart from final zeros")
        lost = [label for label in labels if label in LOST_BY_PANDAS and label not in cells]
        if lost and "" in cells and self.table.typed_by.startswith("pandas"):
            if len(lost) == 1 and None not in labels:
                places[cells.index("")] = exact[lost[0]]
            else:
                advice = f"read as gaps, but pandas may have made them of {quoted(lost)}; use keep_default_na=False"
                self._note(part, (codes == cells.index("")) & kept, advice)
        return np.asarray(places[codes])

    def _input(self, name: str, fields: list[Array], first: int, count: int) -> Array:
        each, start = self.encoding.inputs[name], 0
        array = np.zeros((count, each.width), np.int32 if each.mapping is not None else self.dtype)
        for one, values in zip(each.fields, (values[first : first + count] for values in fields), strict=True):
            block, start = array[:, start : start + one.width], start + one.width
            if each.mapping is not None:
                block[:, 0] = np.where(values < 0, GAP if each.optional else one.fill, values)
                continue
            if one.categories is None:
                gaps = np.isnan(values)
                block[:, 0] = np.where(gaps, one.fill, measured(values, one) - one.origin)
                if one.cycles:
                    block[~gaps, 1:] = np.hstack([_cycle(values[~gaps], cycle) for cycle in one.cycles])
            else:
                gaps, rows = values == GAP, np.flatnonzero(values >= 0)
                block[rows, values[rows]] = 1
            if each.optional:
                block[gaps] = np.nan
        is_flag = each.kind == "binary" and each.mapping is not None and each.optional
        return np.where(array == GAP, np.nan, array) if is_flag else array

    def _note_errors(self, part: Part, gaps: Array) -> None:
        if gaps.any() and part.cells.some(np.flatnonzero(gaps)).count(SHEET_ERROR.pattern):
            cells, codes = part.cells.distinct
            errors = np.array([bool(SHEET_ERROR.fullmatch(str(cell))) for cell in cells])[codes]
            self._note(part, errors & gaps, "from a formula that failed, and read as missing")

    def _note(self, part: Part, rows: Array, remark: str) -> None:
        if rows.any():
            _, counts = self._remarks.setdefault((part.name, remark), (part.place(int(rows.argmax())), Counter()))
            cells, codes = part.cells.some(np.flatnonzero(rows)).distinct
            for cell, count in zip(cells, np.bincount(codes).tolist(), strict=True):
                counts[cell if len(counts) < MOST_REMEMBERED else next(iter(counts))] += count

    def doubts(self) -> list[str]:
        """Of the cells so far that may not mean what they were read as."""
        return [
            f"{place}: {quoted(list(counts))} {remark} ({counted(counts.total(), 'row')})"
            for (_, remark), (place, counts) in self._remarks.items()
        ]

    def gaps(self) -> list[str]:
        filled = [f"{counted(by.total(), 'cell')} {how} ({listed(+by)})" for how, by in self._filled.items() if +by]
        lacking = f"{counted(self.left_out, 'row')} left out for lack of {' or '.join(self._lacking)}"
        return filled + [lacking] * bool(self.left_out)


def _as_python_writes(fraction: re.Match[str]) -> str:
    return f".{fraction[1]:0<6.6}".removesuffix(".000000")


def measured(values: Array, one: Field) -> Array:
    """A date's trend counts days."""
    return values / DAY if one.kind == "date" else values


def _cycle(seconds: Array, cycle: str) -> Array:
    if cycle == "weekday":
        return np.eye(7)[(seconds // DAY + 3).astype(int) % 7]  # from Monday; 1970 began on a Thursday
    angles = 2 * np.pi * (seconds / (YEAR if cycle == "season" else DAY) % 1)
    return np.column_stack([np.sin(angles), np.cos(angles)])


def encode_frame(saved: dict[str, Any], wanted: list[str], dtype: Any, frame: Any) -> dict[str, Array]:
    """How an exported model reads a DataFrame or a dict of columns."""
    encoding = Encoding.from_json(saved)
    encoder = Encoder(frame_table(frame, Form(missing=encoding.form.missing)), encoding, dtype, wanted)
    [arrays] = encoder.pieces(encoder.table.rows + 1)
    for doubt in encoder.doubts():
        warnings.warn(doubt, stacklevel=3)
    return arrays
