"""The functions that an exported module offers."""

import base64
import unicodedata
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.runtime.core.engine import NumPyEngine
from backpass.runtime.core.errors import DataError
from backpass.runtime.core.functions import Array
from backpass.runtime.core.run import Run
from backpass.runtime.core.spec import ModelSpec


def unpacked_array(dtype: str, shape: tuple[int, ...], text: str) -> Array:
    return np.frombuffer(base64.b64decode(text), dtype).reshape(shape)


@dataclass
class Exported:
    spec: ModelSpec
    weights: dict[str, Array]
    labels: dict[str, list[Any]]  # for an output that is a class of a table's column
    table: dict[str, Any]  # how that table's columns became the inputs

    def predict(self, data: Any, seed: int | None = None) -> dict[str, Array]:
        """Each output whose inputs were given, with one row for each example, and classes as a table's labels."""
        is_table = not isinstance(data, Mapping) or not data.keys() & self.spec.inputs
        # A model with no stage reads its clock under an empty stage name.
        state = self.weights | {f"run//{name}": self.weights[f"run/{name}"] for name in ("step", "epoch")}
        outputs = Run(self.spec, NumPyEngine(state)).predict(
            self.encode(data) if self.table and is_table else data, seed
        )
        return outputs | {name: np.array(self.labels[name])[outputs[name]] for name in outputs.keys() & self.labels}

    def encode(self, columns: Any) -> dict[str, Array]:
        """The inputs, from a DataFrame or a dict of columns. A gap is None, NaN or empty text."""
        if not self.table:
            raise DataError("this model was trained on arrays, so it takes a dict of arrays by input name")
        names, inputs = {str(name).strip(): name for name in getattr(columns, "columns", columns)}, {}
        for name, each in self.table["inputs"].items():
            missing = [field["column"] for field in each["fields"] if field["column"] not in names]
            if missing and (len(missing) < len(each["fields"]) or not (each["optional"] or each["single"])):
                raise DataError(f"the table lacks {', '.join(map(repr, missing))}, which the model was trained with")
            if not missing:
                blocks = [self._block(each, field, columns[names[field["column"]]]) for field in each["fields"]]
                if len(set(map(len, blocks))) > 1:
                    raise DataError("the table's columns must have the same number of rows")
                inputs[name] = np.column_stack(blocks)
        return inputs

    def _block(self, each: dict[str, Any], field: dict[str, Any], column: Any) -> Array:
        """A column as numbers, as classes or as one-hot rows."""
        if np.ndim(column) != 1:  # the letters of a word, or the keys of a dict, would pass for cells
            raise DataError(f"the column '{field['column']}' must be a list or an array, with one cell for each row")
        labels = field["categories"] if each["mapping"] is None else self.table["labels"][each["mapping"]]
        is_text = any(isinstance(label, str) for label in labels or ())
        cells = [self._cell(field["column"], cell, is_text) for cell in column]
        gaps, fill = np.array([cell is None for cell in cells], bool), np.nan if each["optional"] else field["fill"]
        if labels is None:
            return np.where(gaps, fill, np.array(cells, float))
        known = {label: place for place, label in enumerate(labels)}
        known = {word.title(): known[word] for word in ("true", "false") if word in known} | known  # Python's spelling
        if each["optional"] or (each["single"] and each["mapping"] is not None):
            known.pop(None, None)
        if unseen := set(cells) - known.keys() - {None, -1}:
            warnings.warn(f"'{field['column']}' has {sorted(unseen)[:6]}, which training did not see", stacklevel=2)
        places = np.array([known.get(cell, -1) for cell in cells], int)
        if each["mapping"] is not None:
            return np.where(places < 0, fill, places)
        return np.where(gaps[:, None] & each["optional"], np.nan, places[:, None] == np.arange(len(labels)))

    @staticmethod
    def _cell(column: str, cell: Any, is_text: bool) -> Any:
        text = str(cell).strip()
        if cell is None or text in ("", "<NA>") or (text in ("nan", "NaT") and not isinstance(cell, str)):
            return None
        try:
            value = unicodedata.normalize("NFC", text) if is_text else float(cell)
        except (TypeError, ValueError):
            raise DataError(f"the column '{column}' has {cell!r}, which is not a number") from None
        return value if value == value else None
