"""Holds the arrays that a user gives to the model's input types."""

import copy
import math
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from backpass.base.errors import DataError, closest
from backpass.base.functions import Array
from backpass.runtime.core.axes import require_axes_in_order
from backpass.runtime.core.lazy import LazyArray, Rows, Sliding, converted, covering_slices
from backpass.runtime.core.order import Stretch, Subset, first_held, kept_and_held
from backpass.runtime.core.ragged import padded, sequence_lengths
from backpass.runtime.core.rounding import may_round, require_variation_kept
from backpass.runtime.core.spec import ModelSpec, Port


class Dataset:
    """Checked arrays with one row for each example. Bytes stay bytes."""

    def __init__(self, spec: ModelSpec, data: Mapping[str, Any], rows: int = 1) -> None:
        """`rows` counts only if no input is given."""
        data = by_input_name(data, spec.inputs)
        self.spec = spec
        self.arrays: dict[str, Rows] = {}
        self.unrounded: dict[str, Rows] = {}  # as given, until `require_variation` has passed them
        self.subset: Subset | Stretch | None = None  # of the arrays' rows, if not all
        self.sliding: Sliding | None = None
        self.given = [name for name in spec.inputs if name in data]
        self.strangers = [name for name in data if name not in spec.inputs]
        for name in self.strangers:
            if close := closest(name, (other for other in spec.inputs if other not in data), cutoff=0.8):
                raise DataError(f"the model has no input '{name}'; did you mean '{close}'?")
        for name in self.given:
            self._add(name, spec.inputs[name], data[name])
        lengths = {name: len(self.arrays[name]) for name in self.given}
        if len(set(lengths.values())) > 1:
            counts = ", ".join(f"'{name}' has {length}" for name, length in lengths.items())
            raise DataError(f"the inputs must have the same number of rows, but {counts}")
        self.rows = self.stored_rows = max(lengths.values(), default=rows)

    @property
    def is_lazy(self) -> bool:
        return any(isinstance(array, LazyArray) for array in self.arrays.values())

    def places(self, rows: Array | slice) -> Array | slice:
        """Where these rows are in the stored arrays."""
        return rows if self.subset is None else self.subset[rows]

    def take(self, rows: Array | slice) -> "Dataset":
        """These rows by themselves, in memory."""
        part, places = copy.copy(self), self.places(rows)
        part.arrays, part.subset = {key: array[places] for key, array in self.arrays.items()}, None
        part.rows = part.stored_rows = len(range(self.rows)[rows] if isinstance(rows, slice) else rows)
        return part

    def split(self, share: float, seed: int) -> tuple["Dataset", "Dataset | None"]:
        """The rows to train on, and those held out. Both share these arrays."""
        if not share:
            return self, None
        if self.rows < 2 and not self.sliding:
            raise DataError("one row cannot be split into training and validation rows; set holdout to 0")
        kept, held = self._start_and_end(self.sliding, share) if self.sliding else kept_and_held(self.rows, share, seed)
        return self._only(kept), self._only(held)

    def _only(self, subset: Subset | Stretch) -> "Dataset":
        part = copy.copy(self)
        part.subset, part.rows = subset, subset.rows
        return part

    def _start_and_end(self, sliding: Sliding, share: float) -> tuple[Stretch, Stretch]:
        """Windows overlap, so the end is held out, and those that would lie across its start are left out."""
        boundary = first_held(sliding.items, share, sliding.span)
        starts = range(self.rows) if sliding.starts is None else sliding.starts
        kept, held = bisect_right(starts, boundary - sliding.span), bisect_left(starts, boundary)
        if not kept or held == self.rows:
            raise DataError(
                f"the data is too short to hold out its end, since each part needs {sliding.span:,} items in a row; "
                "use a shorter window, or set holdout to 0"
            )
        return Stretch(range(kept)), Stretch(range(held, self.rows, sliding.held_step))

    def has(self, names: Iterable[str]) -> bool:
        return not self._missing(names)

    def require(self, names: Iterable[str], user: str) -> None:
        if missing := self._missing(names):
            unused = f" (the model has no input {_listed(self.strangers, 'or')})" if self.strangers else ""
            raise DataError(f"{user} needs the input {_listed(missing, 'and')}, which the data lacks{unused}")

    def require_variation(self, names: Iterable[str]) -> None:
        """Refuses to train on an input whose values the model's reals cannot keep apart."""
        for name in names:
            if name in self.unrounded and self.rows:
                given, is_rescaled = self.unrounded[name], bool(self.spec.data_means)
                require_variation_kept(f"the input '{name}'", given, self.spec.real, is_rescaled)
                del self.unrounded[name]

    def _missing(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self.given and not self.spec.inputs[name].optional]

    def stored(self, key: str) -> Rows:
        """An input, or its `/known` or `/given` flags. What was not given is zeros, and nothing reported uses it."""
        if key not in self.arrays:
            name, _, flags = key.partition("/")
            shape = (self.stored_rows, *(() if flags == "given" else self.spec.inputs[name].shape))
            if self.is_lazy:
                return np.broadcast_to(np.uint8(name in self.given), shape)
            self.arrays[key] = np.ones(shape, np.uint8) if name in self.given else np.zeros(shape, np.uint8)
        return self.arrays[key]

    def array(self, key: str) -> Array:
        """Like `stored`, but only this data set's rows, and in memory."""
        return np.ascontiguousarray(self.stored(key)[self.places(slice(None))])

    def _add(self, name: str, port: Port, given: Any) -> None:
        what = f"the input '{name}'"
        size, lengths = math.prod(port.shape), set(sequence_lengths(given)) if port.shape else set()
        if len(lengths) > 1 and not port.optional:
            raise DataError(f"{what} has rows of different lengths; to have them padded, declare it as optional")
        if port.optional and lengths and (len(lengths) > 1 or numbers(next(iter(given)), what).size != size):
            given = padded([numbers(each, what) for each in given], port.shape[0], port.shape[1:], what)
        array = rows_of_numbers(given, what)
        self.sliding = array.sliding if isinstance(array, LazyArray) else None
        if not array.shape or (len(array) and math.prod(array.shape[1:]) != size):
            advice = "; for one example, add a first axis" if math.prod(array.shape) == size else ""
            raise DataError(
                f"{what} is {port}, so each row needs {size} value{'s' * (size != 1)}, "
                f"but the array's shape is {array.shape}{advice}"
            )
        if len(array):
            require_axes_in_order(f"{what} is {port}", array.shape[1:], port.shape)
        array = array.reshape((len(array), *port.shape))
        if port.kind == "real" and may_round(array.dtype, self.spec.real):
            self.unrounded[name] = array
        if port.optional:
            self.arrays[f"{name}/known"] = converted(array, lambda some: _known(some, port).astype(np.uint8, "C"))
            array = converted(array, lambda some: np.where(_known(some, port), some, 0))
        are_bytes = array.dtype in (np.uint8, bool) if port.kind == "real" else port.classes <= 256
        dtype = np.uint8 if are_bytes else self.spec.real if port.kind == "real" else np.int32
        if isinstance(array, LazyArray) and array.dtype == dtype:
            stored: Rows = array
        else:
            stored = converted(array, lambda some: _as_type(some, dtype))
        if not (are_bytes and port.kind == "real"):
            _check(what, port, array, stored)
        self.arrays[name] = stored


def by_input_name(data: Mapping[str, Any], inputs: Collection[str]) -> dict[str, Any]:
    """With its keys spelled as the model's source is read. What is no input's is not touched: it may load lazily."""
    if not isinstance(data, Mapping):
        names = ", ".join(f'"{name}": ...' for name in inputs)
        raise DataError(f"data must be a dict of arrays by input name, as in {{{names}}}")
    keys = {unicodedata.normalize("NFKC", str(key)): key for key in data}
    return {name: data[key] if name in inputs else None for name, key in keys.items()}


def rows_of_numbers(given: Any, what: str) -> Rows:
    if isinstance(given, LazyArray):
        numbers(given[:0], what)
        return given
    return numbers(given, what)


def numbers(given: Any, what: str) -> Array:
    try:
        array = np.asarray(given)
    except (ValueError, TypeError, RuntimeError) as error:
        raise DataError(f"{what} is not an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise DataError(f"{what} must hold numbers, but its type is {array.dtype}")
    if hasattr(given, "mask") and np.ma.is_masked(given):  # numpy.ma is slow to import
        return np.where(given.mask, np.nan, array)
    return array.astype(np.uint8) if array.dtype == bool else array


def checked_parameters(spec: ModelSpec, given: Mapping[str, Any]) -> dict[str, Array]:
    """Copies of weights from outside, in the model's own type."""
    checked = {}
    for name, value in given.items():
        if name not in spec.parameters:
            close = closest(str(name), spec.parameters)
            hint = f"did you mean '{close}'?" if close else f"it has {', '.join(list(spec.parameters)[:20]) or 'none'}"
            raise DataError(f"the model has no parameter '{name}'; {hint}")
        array = numbers(value, f"the parameter '{name}'")
        if array.shape != spec.parameters[name]:
            raise DataError(f"the parameter '{name}' has the shape {spec.parameters[name]}, but is given {array.shape}")
        with np.errstate(over="ignore"):
            checked[name] = np.array(array, spec.real, order="C")
        if np.isnan(checked[name]).any():
            raise DataError(f"the parameter '{name}' is given a NaN")
    return checked


def _known(values: Array, port: Port) -> Array:
    known: Array = (values == values) & (values != -1 if port.classes else True)
    return known


@np.errstate(over="ignore", invalid="ignore")
def _as_type(values: Array, dtype: Any) -> Array:
    return np.ascontiguousarray(values, dtype)


def _check(what: str, port: Port, given: Rows, stored: Rows) -> None:
    limit = port.classes or 2
    for rows in covering_slices(given):
        if port.kind == "real":
            good = np.isfinite(stored[rows])
        else:
            values = given[rows]
            good = (values >= 0) & (values < limit) & (values.dtype.kind != "f" or values == np.floor(values))
        if not good.all():
            first = np.unravel_index(good.argmin(), good.shape)
            allowed = f"whole numbers from 0 to {limit - 1}" if port.classes else "0 and 1"
            reason = (
                f"which is not a finite {stored.dtype}" if port.kind == "real" else f"but {port} takes only {allowed}"
            )
            row = rows.start + first[0] * rows.step
            raise DataError(f"{what} has {given[rows][first]} in row {row} (counting from 0), {reason}")


def _listed(names: list[str], joiner: str) -> str:
    return f" {joiner} ".join(f"'{name}'" for name in names)
