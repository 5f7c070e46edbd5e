"""Holds a prediction to what an ONNX file can say, and writes it."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from backpass.base.errors import Error
from backpass.base.extras import needing
from backpass.base.functions import Array
from backpass.compiler.diagnostics import printable
from backpass.compiler.exporting import inputs_read
from backpass.compiler.ir.leaves import Uniform
from backpass.compiler.ir.node import topological
from backpass.compiler.ir.program import Routine
from backpass.compiler.pipeline import Request
from backpass.compiler.routines.assemble import Derived

# A protocol buffer holds less than 2 GiB. The rest is room for the graph.
MOST_WEIGHTS = (2**31 - 2**24) // 4


def onnx_bytes(
    request: Request, derived: Derived, values: Mapping[str, Array], labels: Mapping[str, Array], table: dict[str, Any]
) -> bytes:
    _refuse_draws(derived.predict)
    if sum(value.size for value in values.values()) > MOST_WEIGHTS:
        raise Error("the weights take more than the 2 GB that an ONNX file holds; export them as .safetensors")
    for name, value in values.items():
        if (np.isfinite(value) & (np.abs(value) > np.finfo(np.float32).max)).any():
            raise Error(f"'{name}' is too large for the float32 of an ONNX file; a .py export keeps float64")
    with needing("onnx", "writing an ONNX file"):
        from backpass.compiler.targets.onnx.model import onnx_model

    read = inputs_read(derived)
    inputs = {name: node for name, node in derived.program.inputs.items() if name in read}
    name = printable(Path(request.filename).stem) or "model"
    model = onnx_model(name, replace(derived.program, inputs=inputs), derived.predict, values, labels)
    if table:
        model.metadata_props.add(key="table", value=json.dumps(table))
    return bytes(model.SerializeToString())


def _refuse_draws(predict: Routine) -> None:
    """ONNX leaves the generator of random numbers to each runtime, so no file could give the same answers."""
    draws = {
        name: draw
        for name, output in predict.outputs.items()
        if (draw := next((node for node in topological([output]) if isinstance(node.op, Uniform)), None))
    }
    if draws:
        places = [
            f"'{name}'" + (f" (line {draw.origin.span.line})" if draw.origin else "") for name, draw in draws.items()
        ]
        others = " ".join(f"--only {name}" for name in predict.outputs if name not in draws)
        advice = f"leave that out with {others}" if others else "add an output that does not"
        raise Error(f"ONNX cannot repeat the random draws in {' and '.join(places)}; {advice}, or export a .py file")
