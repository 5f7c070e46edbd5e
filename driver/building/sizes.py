"""Takes the sizes that a model leaves open from its training data."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from backpass.base.errors import DataError
from backpass.compiler.open_sizes import SizesNeeded
from backpass.runtime.core.axes import axis_orders, require_axes_in_order
from backpass.runtime.core.dataset import by_input_name, numbers, rows_of_numbers
from backpass.runtime.core.lazy import Rows, covering_slices
from backpass.runtime.core.ragged import padded, sequence_lengths


def sizes_from(data: Mapping[str, Any], needed: SizesNeeded) -> dict[str, str]:
    """Constants for the open sizes. An axis decides its size; otherwise the largest class does."""
    data = by_input_name(data, needed.inputs)
    arrays = {name: _rows(name, data[name], each.shape) for name, each in needed.open_inputs.items() if name in data}
    if any(0 in array.shape for array in arrays.values()):
        raise DataError("the training data has no rows")
    found: dict[str, int] = {}
    for name, array in arrays.items():
        found = _axes(needed.open_inputs[name].shape, array.shape[1:], found) | found
    classes: dict[str, int] = {}
    for name, array in arrays.items():
        if isinstance(size := needed.open_inputs[name].classes, str):
            classes[size] = max(classes.get(size, 0), _largest(array) + 1)
    found = classes | found
    for name, declared in needed.open_inputs.items():
        for size in declared.sizes:
            if size not in found:
                lack = (
                    f"the shape of '{name}', {arrays[name].shape}, does not tell"
                    if name in arrays
                    else f"there is no '{name}'"
                )
                raise DataError(f"the size '{size}' comes from the training data, but {lack}; set it as a constant")
    for name, array in arrays.items():
        shape = tuple(found[size] if isinstance(size, str) else size for size in needed.open_inputs[name].shape)
        require_axes_in_order(f"the input '{name}' is {needed.inputs[name]}", array.shape[1:], shape)
    return {size: str(value) for size, value in found.items()}


def _rows(name: str, given: Any, shape: list[str | int]) -> Rows:
    """Of sequences, the longest decides an open length."""
    what, lengths = f"the input '{name}'", sequence_lengths(given) if shape else []
    if len(set(lengths)) < 2:
        return rows_of_numbers(given, what)
    sequences = [numbers(each, what) for each in given]
    return padded(
        sequences, shape[0] if isinstance(shape[0], int) else max(lengths), max(sequences, key=len).shape[1:], what
    )


def _largest(array: Rows) -> int:
    pieces = (array[rows] for rows in covering_slices(array)) if array.shape else [array]
    return max(int(np.max(piece, where=np.isfinite(piece), initial=0)) for piece in pieces)


def _axes(declared: list[str | int], row: tuple[int, ...], known: Mapping[str, int]) -> dict[str, int]:
    sizes = [known.get(size, size) if isinstance(size, str) else size for size in declared]
    if len(sizes) == len(row):
        # Rows that fit only when transposed get those sizes, so that the refusal can name the transpose.
        turned = (tuple(row[axis] for axis in order) for order in axis_orders(len(row)))
        row = next((shape for shape in turned if _has_fixed_axes(shape, sizes)), row)
        return {size: length for size, length in zip(sizes, row, strict=True) if isinstance(size, str)}
    names, fixed = [size for size in sizes if isinstance(size, str)], math.prod(s for s in sizes if isinstance(s, int))
    return {names[0]: math.prod(row) // fixed} if len(names) == 1 and math.prod(row) % fixed == 0 else {}


def _has_fixed_axes(row: tuple[int, ...], sizes: list[str | int]) -> bool:
    return all(isinstance(size, str) or size == length for size, length in zip(sizes, row, strict=True))
