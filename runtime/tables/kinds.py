"""Decides what a column holds."""

import re

import numpy as np
import polars as pl

from backpass.runtime.tables.column import Column
from backpass.runtime.tables.spelling import quoted

FEW_VALUES = 20
MOST_CATEGORIES = 1000
DATE = re.compile(r"\d{1,4}[-/. ](\d{1,2}|[^\W\d]{3,})[-/. ]\d{1,4}([T ].*)?|[^\W\d]{3,} \d{1,2}, \d{4}|\d{1,2}:\d\d.*")
KEPT_SPELLING = r"(?i)^(0[0-9]|true$|false$|-?[0-9]{16,}$)"
QUANTITY = re.compile(r"[-+(]?[$€£¥]?\s?[-+]?\d[\d.,\s]*([-)%$€£¥]|[^\d\s]{1,5})?")


def is_empty(column: Column) -> bool:
    return column.tally == (0, 0)


def holds_numbers(column: Column) -> bool:
    """For a feature. Words among numbers are mistakes, unless they are a regular part of a scale: 1, 2, 3+."""
    numbers, words = column.tally
    if not words or numbers < words:
        return not words
    return words < max(2, 0.05 * numbers) or len(column.values(False, FEW_VALUES)) > FEW_VALUES


def has_numeric_labels(column: Column) -> bool:
    """Labels may be anything, so only a rare word among numbers is a mistake. 007 and `true` keep their spelling."""
    numbers, words = column.tally
    if words and (numbers < FEW_VALUES or words > max(1, numbers / 100)):
        return False
    return not any(part.cells.cast(pl.String).str.contains(KEPT_SPELLING).any() for part in column.parts())


def counts_rows(column: Column) -> bool:
    """Whether it is 1, 2, 3 and so on, which says nothing but where a row stands."""
    numbers, words = column.tally
    if numbers <= FEW_VALUES or words:
        return False
    last = np.empty(0)
    for part in column.parts():
        if not (np.diff(np.append(last, part.numbers())) == 1).all():
            return False
        last = part.numbers()[-1:]
    return True


def never_repeats(column: Column) -> bool:
    """Of a column of numbers. In a table of several pieces, it looks within each."""
    return all(len(np.unique(part.numbers())) == len(part.cells) for part in column.parts())


def flaw_as_feature(column: Column) -> str | None:
    """Why a column of text makes no categories to learn from."""
    counts = column.counts(as_numbers=False, most=MOST_CATEGORIES)
    del counts[None]
    distinct, filled, sample = len(counts), counts.total(), list(counts)[:200]
    for pattern, what in ((DATE, "dates or times"), (QUANTITY, "numbers with units or signs")):
        alike = [value for value in sample if pattern.fullmatch(str(value))]
        if distinct > FEW_VALUES and len(alike) > 0.9 * len(sample):
            return f"holds {what}, such as {quoted(alike[:1])}, which must be plain numbers to be of use"
    if distinct > MOST_CATEGORIES or (distinct >= 10 and distinct > filled / 2):
        return f"is text with {distinct:,} different values in {filled:,} cells, like an id or a name"
    return None
