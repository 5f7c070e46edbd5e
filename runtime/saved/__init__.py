"""Saved models: one safetensors file, whose metadata holds the source and how it was run."""

import json
import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backpass.base.atomic import StrPath, atomic_write
from backpass.base.errors import DataError

FORMAT_VERSION = 2
# One entry holds everything: safetensors orders several at random, and equal runs should give equal files.
METADATA_KEY = "backpass"
FIELD_TYPES = {
    "source": str,
    "filename": str,
    "consts": dict,
    "dtype": str,
    "kernels": dict,
    "command": dict,
    "table": dict,
    "classes": dict,
}


@dataclass
class SavedModel:
    source: str
    filename: str
    consts: dict[str, Any]
    dtype: str
    state: dict[str, NDArray[Any]]
    kernels: dict[str, Any] = field(default_factory=dict)  # the device that it ran on, and the choices made for it
    command: dict[str, Any] = field(default_factory=dict)  # what `backpass train` was given, for --resume
    table: dict[str, Any] = field(default_factory=dict)  # the columns and labels, if it was trained on a table
    classes: dict[str, Any] = field(default_factory=dict)  # or the labels, if on a folder of images or a text

    def __setstate__(self, pickled: dict[str, Any]) -> None:
        """A model's pickle names this class and its module, and may hold a table of format 1."""
        vars(self).update({"classes": {}} | pickled)
        if "has_header" in self.table:
            self.table = _table_from_format_1(self.table, "the pickle")


def write_saved(path: StrPath, saved: SavedModel) -> None:
    import safetensors.numpy

    if "__metadata__" in saved.state:
        raise DataError("safetensors reserves the name __metadata__; rename that value to save the model")
    description = {"format_version": FORMAT_VERSION} | {key: getattr(saved, key) for key in FIELD_TYPES}
    # safetensors copies an array's memory as it lies, whatever its strides.
    tensors = {name: np.asarray(values, order="C") for name, values in saved.state.items()}
    contents = safetensors.numpy.save(tensors, {METADATA_KEY: json.dumps(description, default=_plain_value)})
    with atomic_write(path) as file:
        file.write(contents)


def read_saved(path: StrPath, may_be_sweep: bool = False) -> SavedModel:
    import safetensors

    from backpass.runtime.saved.damage import class_faults, refuse, table_faults

    if not _starts_as_safetensors(path):
        raise DataError(f"{path} is not a saved model; `backpass train` writes one")
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            fields = _read_fields(file.metadata() or {}, path)
            state = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, ValueError, RecursionError, TypeError, AttributeError) as error:
        raise DataError(f"{path} is damaged or cut short: {error}") from error
    if "sweep" in fields["command"] and not may_be_sweep:
        raise DataError(
            f"{path} is the record of a sweep, not a model; the best model is in the sweep's output file, "
            "which `backpass sweep ... --resume` writes if it is missing"
        )
    if "sweep" not in fields["command"] and fields["dtype"] not in ("float32", "float64"):
        raise DataError(f"{path} is damaged: its dtype is neither float32 nor float64")
    if fields["table"]:
        refuse(path, table_faults(fields["table"]))
    if fields["classes"]:
        refuse(path, class_faults(fields["classes"]))
    return SavedModel(**fields, state=state)


def is_saved_model(path: StrPath) -> bool:
    """Whether the file is one for `read_saved`, which may still find it damaged, rather than a model's source."""
    return os.path.isfile(path) and _starts_as_safetensors(path)


def _starts_as_safetensors(path: StrPath) -> bool:
    # The JSON header follows its length, 64 bits little-endian. No text has the zeros of that length's upper half.
    with open(path, "rb") as file:
        return file.read(9)[4:] == b"\0\0\0\0{"


def _read_fields(metadata: dict[str, str], path: StrPath) -> dict[str, Any]:
    if METADATA_KEY not in metadata:
        raise DataError(f"{path} is a safetensors file, but not a model that Backpass saved")
    stored = json.loads(metadata[METADATA_KEY])
    description: dict[str, Any] = {"table": {}, "classes": {}, **stored} if isinstance(stored, dict) else {}
    version = description.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise DataError(
            f"{path} was saved by a newer Backpass (format {version}; this one reads {FORMAT_VERSION}); "
            "upgrade Backpass to load it"
        )
    if version not in (1, FORMAT_VERSION) or not all(
        isinstance(description.get(key), kind) for key, kind in FIELD_TYPES.items()
    ):
        raise DataError(f"{path} is damaged: its metadata does not describe a model")
    if version == 1 and description["table"]:
        description["table"] = _table_from_format_1(description["table"], path)
    return {key: description[key] for key in FIELD_TYPES}


def _table_from_format_1(table: dict[str, Any], path: StrPath) -> dict[str, Any]:
    """It kept no form but the header, and no column's kind. Its reader took what was not Unicode for Windows-1252."""
    try:
        for each in table["inputs"].values():
            for one in each["fields"]:
                labels = one["categories"] if each["mapping"] is None else table["labels"][each["mapping"]]
                one["kind"] = "text" if any(isinstance(label, str) for label in labels or ()) else "number"
        table["form"] = {"header": table.pop("has_header"), "encoding": "windows-1252"}
    except (KeyError, TypeError, AttributeError) as error:
        raise DataError(f"{path} is damaged: it does not describe its table ({error})") from error
    return table


def _plain_value(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise DataError(f"cannot save {value!r} as a constant")
