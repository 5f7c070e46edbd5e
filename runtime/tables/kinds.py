"""Decides what a column holds."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.runtime.core.labels import Label
from backpass.runtime.tables.encoder import DAY
from backpass.runtime.tables.encoding import Field
from backpass.runtime.tables.spelling import SYMBOLS, is_date, quoted, read_duration, read_number
from backpass.runtime.tables.table import Column

FEW_VALUES = 20
MOST_CATEGORIES = 1000
CODE = r"^0[0-9]+$"  # such as a postcode
KEPT_SPELLING = r"(?i)^(0[0-9]|true$|false$|-?[0-9]{16,}$|\(|.+-$)"
TEXT = Field("", "text")


def counts(column: Column, field: Field, kept: Sequence[Array] = (), most: float = math.inf) -> Counter[Label]:
    """Of each label in the rows that are `kept`, or in all, and under None of the gaps.

    It stops after the piece that brings more than `most` labels.
    """
    found: Counter[Label] = Counter()
    for number, part in enumerate(column.parts()):
        labels, codes = part.labels(field)
        for label, count in zip(labels, np.bincount(codes[kept[number]] if kept else codes).tolist(), strict=False):
            found[label] += count
        if len(found) - 1 > most:
            break
    return +found


def values_of(column: Column, field: Field = TEXT, most: int = MOST_CATEGORIES) -> list[Label]:
    """Its different labels: all of them, or else more than `most`."""
    return [label for label in counts(column, field, most=most) if label is not None]


def is_empty(column: Column) -> bool:
    return column.tally(_number(column)) == (0, 0)


def _number(column: Column) -> Field:
    return Field(column.name, style=column.mark.strip("?"))


def quantity(column: Column, must_be_one: bool = False) -> Field | None:
    """How it reads as numbers, dates or durations, unless it holds categories.

    Words among those are mistakes, unless they are a regular part of a scale: 1, 2, 3+.
    """
    field, is_few = _number(column), False
    if column.tally(field)[1]:
        sample = [str(x) for x in values_of(column)[: MOST_CATEGORIES + 1] if not column.table.form.is_gap(str(x))]
        is_few = len(sample) <= FEW_VALUES and not must_be_one
        field = _likeliest(field, sample, is_few)
        read, words = column.tally(replace(field, style=column.order.strip("?")) if field.kind == "date" else field)
        if read < words or (is_few and words >= max(2, 0.05 * read)):
            return None
    if field.kind == "number" and not must_be_one and column.count(CODE):
        return None
    try:
        field = column.as_read(field, column.table.columns)
    except DataError:
        if field.kind == "date" and is_few:  # they are of use as categories, whatever their order
            return None
        raise
    if field.kind == "date" and not must_be_one:
        has_hours = any((part.parse(field)[0] % DAY > 0).any() for part in column.parts())
        field.cycles = ["season", "weekday", *["hour"] * has_hours]
    return field


def _likeliest(number: Field, sample: list[str], is_few: bool) -> Field:
    """The reading that suits most of these different cells. A few sizes, such as 5kg and 15kg, are no quantity."""
    if sum(map(is_date, sample)) > len(sample) / 2:
        return Field(number.column, "date")
    units = Counter(found[1] for cell in sample if (found := read_number(cell, number.style or ".")))
    unit = max(sorted(units.keys() - {""}), key=units.__getitem__, default="")
    if set(unit) & set(SYMBOLS) or (units[unit] > 0.9 * max(units.total(), len(sample) / 2) and not is_few):
        return replace(number, unit=unit)
    if sum(read_duration(cell, "") is not None for cell in sample) > max(len(sample) / 2, units[unit]):
        return Field(number.column, "duration", "m:ss" * ({cell.count(":") for cell in sample} >= {1, 2}))
    return number


def label_field(column: Column) -> Field:
    """Labels are numbers if that loses nothing of how they were typed, as of 007, `true`, 1.10, or +1 beside 1."""
    read, words = column.tally(number := _number(column))
    spelled = re.compile(KEPT_SPELLING + rf"|^[-+]?\d*[{column.mark}]\d*[1-9]0+$" * bool(column.mark))
    cells = {cell for part in column.parts() for cell in part.cells.distinct[0] if isinstance(cell, str)}
    mark = number.style or "."
    values = [found for cell in {x.removesuffix(f"{mark}0") for x in cells} if (found := read_number(cell, mark))]
    is_spelled = any(map(spelled.match, cells)) or len(set(values)) < len(values)
    if is_spelled or (words and (read < FEW_VALUES or words > max(1, read / 100))):
        return replace(TEXT, column=column.name)
    number = column.as_read(number, column.table.columns)
    for part in column.parts():
        part.values(number)  # a rare word is a mistake
    return number


def numbers_rows(column: Column, field: Field | None, is_named_so: bool = False) -> bool:
    """Whether it is whole numbers that never repeat, and that rise, fall, fill a range or are named as ids are."""
    if not field or field.kind != "number" or field.unit or column.table.rows <= FEW_VALUES * (not is_named_so):
        return False
    directions, last, count, low, high = set[float](), np.empty(0), 0, math.inf, -math.inf
    for values in (part.parse(field)[0] for part in column.parts()):
        values = values[~np.isnan(values)]
        if any(len(np.unique(some[some == some.round()])) < len(some) for some in (values[:100], values)):
            return False
        directions |= set(np.unique(np.sign(np.diff(last := np.append(last[-1:], values)))))
        count, low, high = count + len(values), values.min(initial=low), values.max(initial=high)
    is_unix_time = any(low > 0.6 * scale and high < 2.5 * scale for scale in (1e9, 1e12))
    runs = (len(directions) == 1 and not is_unix_time) or high - low + 1 == column.table.rows
    return count > 0.9 * column.table.rows and (is_named_so or runs)


def flaw_as_categories(column: Column, is_chosen: bool = False) -> str | None:
    """Why its labels are nothing to learn from. If the user has chosen it, only their number counts."""
    found = counts(column, TEXT, most=MOST_CATEGORIES)
    del found[None]
    if len(found) > MOST_CATEGORIES or (not is_chosen and len(found) >= 10 and len(found) > found.total() / 2):
        many = f"over {MOST_CATEGORIES:,}" if len(found) > MOST_CATEGORIES else f"{len(found):,}"
        return f"has {many} different values, such as {quoted(list(found)[:2])}, like an id, a code or free text"
    return None
