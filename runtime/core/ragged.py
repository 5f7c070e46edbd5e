"""Sequences of different lengths, which become rows of one length."""

from typing import Any

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array


def sequence_lengths(given: Any) -> list[int]:
    """Of the items of a list of sequences; none for any other data, such as an array of numbers."""
    if not (isinstance(given, list | tuple) or (getattr(given, "dtype", None) == np.dtype(object) and given.ndim == 1)):
        return []
    are_sequences = all(isinstance(each, list | tuple | range) or getattr(each, "ndim", 0) for each in given)
    return [len(each) for each in given] if are_sequences else []


def padded(sequences: list[Array], length: int, item: tuple[int, ...], what: str) -> Array:
    """With NaN after each one's end."""
    rows = np.full((len(sequences), length, *item), np.nan)
    for number, sequence in enumerate(sequences):
        place = f"row {number} (counting from 0)"
        if len(sequence) > length:
            raise DataError(f"{what} takes at most {length:,} items, but {place} has {len(sequence):,}")
        if len(sequence) and sequence.shape[1:] != item:
            raise DataError(f"{what} takes items of the shape {item}, but those of {place} have {sequence.shape[1:]}")
        rows[number, : len(sequence)] = sequence.reshape(len(sequence), *item)
    return rows
