"""All that a prediction depends on: the parameters, the states and the means of the data."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.building.live_model import Built
from backpass.building.weight_files import WeightFile
from backpass.compiler import pipeline
from backpass.compiler.diagnostics import printable
from backpass.runtime.core.dataset import checked_parameters
from backpass.runtime.core.early_stopping import forget_stopping
from backpass.runtime.core.run import Run, on_host

MOST_LISTED = 6


def weight_names(built: Built) -> list[str]:
    program = pipeline.elaborated(built.request)
    return [*(name for name in program.kept if "/" not in name), *program.data_means]


def copies(state: Mapping[str, Array], names: Collection[str]) -> dict[str, Array]:
    if any(name not in state for name in names):
        raise DataError("this model takes values from its training data; train it first (0 epochs do only that)")
    return {name: np.array(state[name], order="C") for name in names}


def set_weights(run: Run, values: Mapping[str, Any]) -> None:
    """Replaces all of them, or none if one does not fit."""
    spec, state = run.spec, run.state
    states = {name: state[name].shape for name in values if name in state and not name.startswith("run/")}
    checked = checked_parameters(replace(spec, parameters=spec.parameters | spec.from_data | states), values)
    forget_stopping(state)
    for name, value in checked.items():
        state[name] = value
        state.pop(f"{name}/follows", None)
    means = [name for routine in spec.data_means for name in routine.needs]
    if any(name in checked for name in means) and all(name in state for name in means):
        # No fit will now make what follows from them. A table of draws always follows.
        made = on_host(spec, spec.initial_from_data, state)
        state.update({name: value for name, value in made.items() if name not in state or "/" in name})


def load_weights(built: Built, file: WeightFile) -> str:
    """Copies the values whose names the model has, and gives the lines that say so."""
    own = weight_names(built)
    if not (both := [name for name in own if name in file.names]):
        names = f"it has {_listed(file.names)}, and the model has {_listed(own)}"
        raise DataError(f"no name in {file.path} is one of the model's: {names}")
    try:
        set_weights(built.run, file.read(both))
    except DataError as error:
        raise error if file.path in str(error) else DataError(f"{file.path} does not fit: {error}") from None
    lines = {
        f"copied from {file.path}": both,
        "not in that file, and so left as they were": [name for name in own if name not in both],
        "not in the model, and so not copied": [name for name in file.names if name not in both],
    }
    return "\n".join(f"{what}: {_listed(names)}" for what, names in lines.items() if names)


def _listed(names: list[str]) -> str:
    more = f" and {len(names) - MOST_LISTED:,} more" * (len(names) > MOST_LISTED)
    return printable(", ".join(names[:MOST_LISTED]) or "none") + more
