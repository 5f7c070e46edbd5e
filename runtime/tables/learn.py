"""Learns an encoding from a model's first table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.runtime.core.labels import Label
from backpass.runtime.tables import kinds
from backpass.runtime.tables.encoding import Encoding, Field, InputEncoding
from backpass.runtime.tables.spelling import counted, listed, loosened, quoted
from backpass.runtime.tables.table import Column, Table

Tell = Callable[[str], object]


@dataclass(frozen=True)
class Declared:
    """An input, as the model's source has it."""

    name: str
    kind: str  # "real", "binary" or "class"
    cells: int | None  # in a row; None where the data decides
    classes: int | None
    mapping: str  # the name of its labels, which several inputs may share
    optional: bool
    columns: tuple[str | int, ...]  # with `rest`, those to leave out
    rest: bool
    categories: tuple[str | int, ...]  # the columns that hold categories, whatever they look like


def learn(table: Table, inputs: Sequence[Declared], tell: Tell) -> tuple[Encoding, list[Array]]:
    """Each column's kind and labels, but no statistic yet; and which rows of each piece can be trained on."""
    if not table.rows:
        raise DataError(f"{table.name} has no rows")
    claims, sharers = _claims(table, inputs, tell), defaultdict[str | None, list[tuple[Declared, Column, Field]]](list)
    encoding = Encoding([column.name for column in table.columns], table.form, {}, labels={})
    for each, columns in claims.items():
        single = each.cells == 1 and len(columns) == 1
        has_labels = each.kind == "class" or (each.kind == "binary" and single and not kinds.quantity(columns[0], True))
        fields = (
            [kinds.label_field(column) for column in columns] if has_labels else _features(table, each, columns, tell)
        )
        mapping = each.mapping if has_labels else None
        encoding.inputs[each.name] = InputEncoding(each.kind, each.optional, single, fields, mapping)
        sharers[mapping] += [(each, *pair) for pair in zip(columns, fields, strict=True)]
    for group in (group for mapping, group in sharers.items() if mapping):
        for *_, field in group if any(field.kind == "text" for *_, field in group) else ():
            field.kind = "text"  # labels that several columns share are all numbers, or all text
    kept = [np.ones(piece.size, bool) for piece in table.pieces]
    for each, column, field in (member for group in sharers.values() for member in group):
        if encoding.inputs[each.name].single and not each.optional:
            for rows, part in zip(kept, column.parts(), strict=True):
                rows &= part.has_value(field)
            if not any(rows.any() for rows in kept):
                raise DataError(f"{table.name} has no row to train on: each lacks '{column.name}' or another input")
    for each, column, field in sharers.pop(None, []):
        if field.categories is not None:
            found = kinds.counts(column, field, kept)
            field.categories = _in_order(column, found, not each.optional and None in found, tell)
    encoding.labels = {str(mapping): _labels(group, kept, tell) for mapping, group in sharers.items()}
    for each in claims:
        _check_width(table, each, encoding.inputs[each.name])
    marks = {field.style for field in encoding.fields if field.kind == "number"} - {""}
    encoding.form = replace(table.form, decimal=marks.pop() if len(marks) == 1 else None)
    return encoding, kept


def _claims(table: Table, inputs: Sequence[Declared], tell: Tell) -> dict[Declared, list[Column]]:
    """Each input, with the columns that it takes."""
    taken: dict[Declared, list[Column]] = {}
    for each in inputs:
        keys = each.columns or (each.name,)
        if not each.rest and not (each.optional and not each.columns and table.find(each.name) is None):
            advice = f'; name the columns of \'{each.name}\' with `from "a", "b"` or `from rest`' * (not each.columns)
            taken[each] = [table.column(key, f" for the input '{each.name}'", advice) for key in keys]
    claimed = {column for columns in taken.values() for column in columns}
    for each in (each for each in inputs if each.rest):
        left_out = claimed | {table.column(key, ", which `except` names") for key in each.columns}
        rest = [column for column in table.columns if column not in left_out]
        for flaw, has_it in (("having no values", kinds.is_empty), ("only numbering the rows", _is_index)):
            if each.cells != len(rest) and (useless := [column for column in rest if has_it(column)]):
                tell(f"left out for {flaw}: {quoted([column.name for column in useless])}")
                rest = [column for column in rest if column not in useless]
        if not rest and (each.cells or each.kind == "class"):
            raise DataError(f"{table.name} has no column left for the input '{each.name}', which takes the rest")
        taken[each] = rest
    for column in (column for columns in taken.values() for column in columns):
        table.column(column.name)  # later tables are matched by name, so it must be the only one
    return {each: taken[each] for each in inputs if each in taken}


def _is_index(column: Column) -> bool:
    return column.may_be_index and kinds.numbers_rows(column, kinds.quantity(column), is_named_so=True)


def _features(table: Table, each: Declared, columns: list[Column], tell: Tell) -> list[Field]:
    fields = []
    chosen = [table.column(key, ", which `category` names") for key in each.categories]
    if strangers := [column.name for column in chosen if column not in columns]:
        raise DataError(f"`category` names {quoted(strangers)}, which the input '{each.name}' does not take")
    for column in columns:
        field = None if column in chosen else kinds.quantity(column, must_be_one=each.cells == len(columns))
        if field is None and each.cells == 1:
            raise DataError(
                f"{table.name}: the input '{each.name}' is one number, but the column '{column.name}' holds text "
                f"({quoted(kinds.values_of(column), 3)}); declare it as class(k) for labels, or as real[n] for "
                "one-hot features"
            )
        if field is None and (flaw := kinds.flaw_as_categories(column, column in chosen)):
            raise DataError(f"{table.name}: the column '{column.name}' {flaw}; {_to_leave_out(column, each)}")
        if each.rest and kinds.numbers_rows(column, field):
            tell(f"warning: '{column.name}' only counts the rows; {_to_leave_out(column, each)}")
        of_labels = kinds.label_field(column) if column in chosen else Field(column.name, "text")
        fields.append(field or replace(of_labels, categories=[]))
    return fields


def _labels(group: list[tuple[Declared, Column, Field]], kept: list[Array], tell: Tell) -> list[Label]:
    counts: Counter[Label] = Counter()
    has_gaps, (declared, first, _) = False, group[0]
    for each, column, field in group:
        found = kinds.counts(column, field, kept)
        has_gaps |= bool(found.pop(None, 0)) and not each.optional
        counts.update({label: n for label, n in found.items() if not (each.optional and label == -1)})
    if not counts:
        raise DataError(f"{first.table.name}: the column '{first.name}' has no labels for the input '{declared.name}'")
    labels, limit = _in_order(first, counts, has_gaps, tell), 2 if declared.kind == "binary" else declared.classes
    if limit and all(isinstance(label, int) and 0 <= label < limit for label in labels):
        return list(range(limit))  # they are class numbers already
    if limit and len(labels) > limit:
        raise DataError(
            f"{first.table.name}: the column '{first.name}' has {len(labels):,} labels ({quoted(labels)}), but the "
            f"input '{declared.name}' has room for {limit}; write class(k) to take their number from the data"
        )
    return labels


def _in_order(column: Column, counts: Counter[Label], has_gaps: bool, tell: Tell) -> list[Label]:
    """Labels that look alike may be meant, as in a vocabulary, so they are not merged."""
    labels: list[Label] = [*sorted(label for label in counts if label is not None)]
    spellings = defaultdict(list)
    for label in labels:
        spellings[loosened(str(label))].append(label)
    if twins := listed((" and ".join(map(repr, alike)) for alike in spellings.values() if len(alike) > 1), 3):
        tell(f"warning: {column.table.name}, column '{column.name}': {twins} look alike, but count as different")
    return labels + [None] * has_gaps


def _to_leave_out(column: Column, declared: Declared) -> str:
    if not declared.rest:
        return f"take it out of the columns of '{declared.name}'"
    keys = [f'"{key}"' if isinstance(key, str) else str(key) for key in declared.columns]
    return f"to leave it out of '{declared.name}', write: from rest except {', '.join([*keys, as_source(column)])}"


def as_source(column: Column) -> str:
    """How a `from` clause names this column."""
    is_only = [other.name for other in column.table.columns].count(column.name) == 1
    is_quotable = column.name != f"column {column.position}" and '"' not in column.name and column.name.isprintable()
    return f'"{column.name}"' if is_only and is_quotable else str(column.position)


def _check_width(table: Table, declared: Declared, each: InputEncoding) -> None:
    if declared.cells not in (None, each.width):
        parts = listed((f"{one.column} ({one.width})" if one.width > 1 else one.column for one in each.fields), 12)
        raise DataError(
            f"{table.name}: the input '{declared.name}' takes {counted(declared.cells or 0, 'value')}, but its columns "
            f"give {each.width:,}: {parts}; write its size as a name, such as n, to take it from the data"
        )
