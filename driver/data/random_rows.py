"""Rows for a command that was given no data."""

import numpy as np

from backpass.base.functions import Array
from backpass.runtime.core.spec import ModelSpec


def random_rows(spec: ModelSpec, count: int, random: np.random.Generator) -> dict[str, Array]:
    return {
        name: random.random((count, *port.shape))
        if port.kind == "real"
        else random.integers(port.classes or 2, size=(count, *port.shape))
        for name, port in spec.inputs.items()
    }
