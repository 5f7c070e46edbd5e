"""The functions that an exported module offers."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.runtime.core.engine import NumPyEngine
from backpass.runtime.core.run import Run
from backpass.runtime.core.spec import ModelSpec


def unpacked_array(dtype: str, shape: tuple[int, ...], text: str) -> Array:
    return np.frombuffer(base64.b64decode(text), dtype).reshape(shape)


@dataclass
class Exported:
    spec: ModelSpec
    weights: dict[str, Array]
    labels: dict[str, list[Any]]  # for an output that is a class of a table's column
    encoder: Callable[[Any], dict[str, Array]] | None  # makes the inputs from that table's columns

    def predict(self, data: Any, seed: int | None = None) -> dict[str, Array]:
        """Each output whose inputs were given, with one row for each example, and classes as a table's labels."""
        is_table = not isinstance(data, Mapping) or not data.keys() & self.spec.inputs
        # A model with no stage reads its clock under an empty stage name.
        state = self.weights | {f"run//{name}": self.weights[f"run/{name}"] for name in ("step", "epoch", "last_step")}
        outputs = Run(self.spec, NumPyEngine(state)).predict(
            self.encode(data) if self.encoder and is_table else data, seed
        )
        return outputs | {name: np.array(self.labels[name])[outputs[name]] for name in outputs.keys() & self.labels}

    def encode(self, columns: Any) -> dict[str, Array]:
        """The inputs, from a DataFrame or a dict of columns. A gap is None, NaN or empty text."""
        if not self.encoder:
            raise DataError("this model was trained on arrays, so it takes a dict of arrays by input name")
        return self.encoder(columns)
