"""Writes a trained model for use without Backpass."""

import os
import unicodedata
from collections.abc import Collection
from pathlib import Path

import numpy as np

from backpass.base.atomic import StrPath, atomic_write
from backpass.base.errors import Error
from backpass.base.functions import Array
from backpass.building.live_model import Built
from backpass.building.weights import copies, weight_names
from backpass.compiler.exporting import exported_module, inputs_read, prediction_only
from backpass.compiler.ir.program import variables_of
from backpass.export.onnx_file import onnx_bytes
from backpass.export.weights import weights_bytes
from backpass.runtime.core.labels import Labelling
from backpass.runtime.tables.encoding import Encoding

FORMATS = (".py", ".onnx", ".safetensors")


def export(built: Built, labelling: Labelling | None, path: StrPath, only: Collection[str] | None) -> None:
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise Error(f"cannot export to {os.fspath(path)}: the name must end in .py, .onnx or .safetensors")
    if suffix != ".safetensors":
        contents = _prediction(built, labelling, _outputs(built, only), as_onnx=suffix == ".onnx")
    elif only is not None:
        raise Error("a .safetensors file takes all the weights, so there are no outputs to choose")
    else:
        contents = weights_bytes(_values(built, weight_names(built)), path)
    with atomic_write(path) as file:
        file.write(contents)


def _outputs(built: Built, only: Collection[str] | None) -> list[str]:
    outputs = list(built.run.spec.outputs)
    wanted = outputs if only is None else [only] if isinstance(only, str) else only
    names = [unicodedata.normalize("NFKC", name) for name in wanted]
    if not names:
        raise Error("there is no output to export; declare one, as in `output p = ...`")
    for name in names:
        if name not in outputs:
            raise Error(f"the model has no output '{name}'; it has {', '.join(outputs) or 'none'}")
    return names


def _values(built: Built, names: list[str]) -> dict[str, Array]:
    """As `save` would write them: in the midst of a fit that may stop early, the best weights so far."""
    return copies(built.state_at_rest(), names)


def _prediction(built: Built, labelling: Labelling | None, outputs: list[str], as_onnx: bool) -> bytes:
    run, derived = built.run, prediction_only(built.request, outputs)
    clock = run.clock(run.count("stage"), None)
    values = _values(built, variables_of(*derived.predict.roots))
    values |= {
        f"run/{name}": np.array(getattr(clock, name), np.uint64) for name in ("seed", "step", "epoch", "last_step")
    }
    values["run/progress"] = np.array(clock.progress)
    labels, table = {}, {}
    if labelling:
        classes = {name: np.arange(run.spec.outputs[name].classes) for name in outputs if name in labelling.outputs}
        labels = labelling.with_labels(classes)
        table = labelling.to_json() if isinstance(labelling, Encoding) else {}
    if as_onnx:
        if labelling:
            inputs = {name: each for name, each in table.get("inputs", {}).items() if name in inputs_read(derived)}
            scores = {name: names for name, names in labelling.score_names().items() if name in outputs}
            table = {"inputs": inputs, "labels": labelling.labels, "scores": scores}
        return onnx_bytes(built.request, derived, values, labels, table)
    if isinstance(labelling, Encoding) and labelling.is_series:
        table = {}  # the file takes windows as arrays
    return exported_module(built.request, derived, values, labels, table).encode()
