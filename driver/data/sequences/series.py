"""Makes windows of a table's consecutive rows. An example stands at one row, the last of its past."""

from collections.abc import Iterable, Mapping

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.data.declared import DeclaredInput
from backpass.runtime.core.lazy import Rows, Sliding, sliding_windows
from backpass.runtime.streaming.file_array import FileArray
from backpass.runtime.tables.encoding import Encoding


def note_windows(encoding: Encoding, inputs: Iterable[DeclaredInput]) -> None:
    for each in (each for each in inputs if each.qualifiers.window and each.name in encoding.inputs):
        if not isinstance(rows := each.shape[0], int):
            raise DataError(f"a table cannot decide how many rows '{each.name}' takes; write a number or a const")
        encoding.inputs[each.name].window = rows if each.qualifiers.window == "future" else -rows


def forecast_inputs(encoding: Encoding) -> set[str]:
    """Those that share a column with a future one, and so must keep its units."""
    columns = {one.column for each in encoding.inputs.values() if each.window > 0 for one in each.fields}
    return {name for name, each in encoding.inputs.items() if any(one.column in columns for one in each.fields)}


def first_example(encoding: Encoding) -> int:
    """The first row that has a whole past."""
    return max([1, *(-each.window for each in encoding.inputs.values())]) - 1


def span_of(encoding: Encoding, names: Iterable[str]) -> int:
    """How many rows an example of these inputs reaches over."""
    return first_example(encoding) + 1 + max([0, *(encoding.inputs[name].window for name in names)])


def windowed(arrays: Mapping[str, Rows], encoding: Encoding, kept: Array, table: str) -> dict[str, Rows]:
    """The arrays have only the table's rows that are `kept`, and no example reaches over one of the others."""
    first, span, places = first_example(encoding), span_of(encoding, arrays), np.flatnonzero(kept)
    count = max(len(places) - span + 1, 0)
    is_whole = places[span - 1 :] - places[:count] == span - 1
    if not is_whole.any():
        raise DataError(f"{table} has {len(kept):,} rows, and one example takes {span:,} consecutive ones with no gap")
    sliding = Sliding(len(places), span, starts=None if is_whole.all() else np.flatnonzero(is_whole))
    examples: dict[str, Rows] = {}
    for name, array in arrays.items():
        rows = array.mapped() if isinstance(array, FileArray) else np.asarray(array)
        window = encoding.inputs[name].window
        start, length = first + 1 + min(window, 0) if window else first, abs(window) or 1
        windows = sliding_windows(rows[start : start + count + length - 1], length, sliding)
        examples[name] = windows if window else windows.reshape((len(windows), *array.shape[1:]))
    return examples
