"""Learns an encoding from a model's first table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from backpass.runtime.core.errors import DataError
from backpass.runtime.tables import kinds
from backpass.runtime.tables.column import Column
from backpass.runtime.tables.encoding import Declared, Encoding, Field, InputEncoding, Label
from backpass.runtime.tables.spelling import counted, folded, listed, quoted
from backpass.runtime.tables.table import Table

Tell = Callable[[str], object]
#: For each piece of a table, which of its rows are trained on.
KeptRows = list[pl.Series]


@dataclass
class Claim:
    """An input, with the columns that it takes."""

    declared: Declared
    columns: list[Column]

    @property
    def is_single(self) -> bool:
        return self.declared.cells == 1 and len(self.columns) == 1

    @property
    def has_labels(self) -> bool:
        is_two_words = self.declared.kind == "binary" and self.is_single and not kinds.holds_numbers(self.columns[0])
        return self.declared.kind == "class" or is_two_words


def learn(table: Table, inputs: Sequence[Declared], tell: Tell) -> Encoding:
    if not table.rows:
        raise DataError(f"{table.name} has no rows")
    claims = _claims(table, inputs, tell)
    sharers: dict[str, list[Claim]] = defaultdict(list)
    for claim in claims:
        if claim.has_labels:
            sharers[claim.declared.mapping].append(claim)
    numeric = {
        mapping: all(kinds.has_numeric_labels(column) for claim in group for column in claim.columns)
        for mapping, group in sharers.items()
    }
    kept = [pl.repeat(True, len(rows()), eager=True) for rows in table.row_numbers]
    for claim in claims:
        if claim.is_single and not claim.declared.optional:
            [column] = claim.columns
            if claim.has_labels:
                present = (part.labels(numeric[claim.declared.mapping]).codes >= 0 for part in column.parts())
            else:
                _require_numbers(table, claim)
                present = (~np.isnan(part.numbers()) for part in column.parts())
            kept = [rows & pl.Series(has_value) for rows, has_value in zip(kept, present, strict=True)]
            if not any(rows.any() for rows in kept):
                raise DataError(f"{table.name} has no row to train on: each lacks '{column.name}' or another input")
    encoding = Encoding([column.name for column in table.columns], table.has_header, {}, {})
    commonest = {}
    for mapping, group in sharers.items():
        encoding.labels[mapping], commonest[mapping] = _labels(table, group, numeric[mapping], kept, tell)
    for claim in claims:
        declared, mapping = claim.declared, claim.declared.mapping
        if claim.has_labels:
            fields = [Field(column.name, commonest[mapping]) for column in claim.columns]
        else:
            fields = [_feature(table, column, declared, kept, tell) for column in claim.columns]
        _check_width(table, declared, fields)
        encoding.inputs[declared.name] = InputEncoding(
            declared.kind, declared.optional, claim.is_single, fields, mapping if claim.has_labels else None
        )
    return encoding


def _claims(table: Table, inputs: Sequence[Declared], tell: Tell) -> list[Claim]:
    taken: dict[str, list[Column]] = {}
    for each in inputs:
        keys = each.columns or (each.name,)
        if not each.rest and not (each.optional and not each.columns and table.find(each.name) is None):
            advice = f'; name the columns of \'{each.name}\' with `from "a", "b"` or `from rest`' * (not each.columns)
            taken[each.name] = [table.column(key, f" for the input '{each.name}'", advice) for key in keys]
    claimed = {column for columns in taken.values() for column in columns}
    for each in inputs:
        if each.rest:
            left_out = claimed | {table.column(key, ", which `except` names") for key in each.columns}
            rest = [column for column in table.columns if column not in left_out]
            if each.cells != len(rest) and (empty := [column.name for column in rest if kinds.is_empty(column)]):
                tell(f"left out for having no values: {quoted(empty)}")
                rest = [column for column in rest if column.name not in empty]
            if not rest:
                raise DataError(f"{table.name} has no column left for the input '{each.name}', which takes the rest")
            taken[each.name] = rest
    for column in (column for columns in taken.values() for column in columns):
        table.column(column.name)  # later tables are matched by name, so it must be the only one
    return [Claim(each, taken[each.name]) for each in inputs if each.name in taken]


def _require_numbers(table: Table, claim: Claim) -> None:
    [column], name = claim.columns, claim.declared.name
    if not kinds.holds_numbers(column):
        examples = quoted(column.values(False, 3), 3)
        raise DataError(
            f"{table.name}: the input '{name}' is one number, but the column '{column.name}' holds text ({examples}); "
            "declare it as class(k) for labels, or as real[n] for one-hot features"
        )


def _labels(table: Table, group: list[Claim], numeric: bool, kept: KeptRows, tell: Tell) -> tuple[list[Label], int]:
    """The labels in order, and the place of the commonest."""
    counts: Counter[Label] = Counter()
    has_gaps, declared, first = False, group[0].declared, group[0].columns[0]
    for claim in group:
        for column in claim.columns:
            found = column.counts(numeric, kept)
            has_gaps |= bool(found.pop(None, 0)) and not claim.declared.optional
            counts.update({label: n for label, n in found.items() if not (claim.declared.optional and label == -1)})
    if not counts:
        raise DataError(f"{table.name}: the column '{first.name}' has no labels for the input '{declared.name}'")
    labels, limit = _in_order(counts, has_gaps), 2 if declared.kind == "binary" else declared.classes
    if limit and all(isinstance(label, int) and 0 <= label < limit for label in labels):
        labels = list(range(limit))  # they are class numbers already
    if limit and len(labels) > limit:
        raise DataError(
            f"{table.name}: the column '{first.name}' has {len(labels):,} labels ({quoted(labels)}), but the input "
            f"'{declared.name}' has room for {limit}; write class(k) to take their number from the data"
        )
    _tell_of_twins(table, first, counts, tell)
    return labels, labels.index(counts.most_common(1)[0][0])


def _feature(table: Table, column: Column, declared: Declared, kept: KeptRows, tell: Tell) -> Field:
    if declared.rest and table.has_header and not column.is_named:
        raise _unusable(table, column, declared, "has no name in the header, like a column of row numbers")
    if declared.cells == 1 or kinds.holds_numbers(column):
        mean = _mean(column, kept)
        if declared.rest and kinds.counts_rows(column):
            tell(f"warning: '{column.name}' only counts the rows; {_to_leave_out(table, column, declared)}")
        return Field(column.name, round(mean) if declared.kind == "binary" else mean)
    if flaw := kinds.flaw_as_feature(column):
        raise _unusable(table, column, declared, flaw)
    counts = column.counts(False, kept)
    _tell_of_twins(table, column, counts, tell)
    return Field(column.name, 0, _in_order(counts, not declared.optional and None in counts))


def _mean(column: Column, kept: KeptRows) -> float:
    """A running sum is the same to the bit however the table is cut into pieces."""
    total, count = 0.0, 0
    for part, rows in zip(column.parts(), kept, strict=True):
        values = part.numbers()[rows.to_numpy() & ~np.isnan(part.numbers())]
        total, count = float(np.append(total, values).cumsum()[-1]), count + len(values)
    return total / max(count, 1)


def _in_order(counts: dict[Label, int], has_gaps: bool) -> list[Label]:
    labels: list[Label] = [*sorted(label for label in counts if label is not None)]
    return labels + [None] * has_gaps


def _tell_of_twins(table: Table, column: Column, counts: dict[Label, int], tell: Tell) -> None:
    """They may be meant, as in a vocabulary, so they are not merged."""
    spellings = defaultdict(list)
    for label in counts:
        if isinstance(label, str):
            spellings[folded(label)].append(label)
    if twins := [" and ".join(map(repr, alike)) for alike in spellings.values() if len(alike) > 1]:
        tell(f"warning: {table.name}, column '{column.name}': {listed(twins, 3)} look alike, but count as different")


def _unusable(table: Table, column: Column, declared: Declared, flaw: str) -> DataError:
    return DataError(f"{table.name}: the column '{column.name}' {flaw}; {_to_leave_out(table, column, declared)}")


def _to_leave_out(table: Table, column: Column, declared: Declared) -> str:
    if not declared.rest:
        return f"take it out of the columns of '{declared.name}'"
    keys = [f'"{key}"' if isinstance(key, str) else str(key) for key in declared.columns]
    return (
        f"to leave it out of '{declared.name}', write: from rest except {', '.join([*keys, as_source(table, column)])}"
    )


def as_source(table: Table, column: Column) -> str:
    """How a `from` clause names this column."""
    return (
        f'"{column.name}"'
        if column.is_named and not {'"', "\n"} & set(column.name)
        else str(table.columns.index(column))
    )


def _check_width(table: Table, declared: Declared, fields: list[Field]) -> None:
    width = sum(field.width for field in fields)
    if declared.cells not in (None, width):
        parts = listed((f"{field.column} ({field.width})" if field.width > 1 else field.column for field in fields), 12)
        raise DataError(
            f"{table.name}: the input '{declared.name}' takes {counted(declared.cells or 0, 'value')}, but its columns "
            f"give {width:,}: {parts}; write its size as a name, such as n, to take it from the data"
        )
