"""Cuts a model down to its prediction, and writes that as a NumPy module that holds its weights."""

import base64
import pprint
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from backpass.compiler import pipeline
from backpass.compiler.ir.program import Routine, inputs_of, variables_of
from backpass.compiler.passes.simplify_routine import simplify_routine
from backpass.compiler.routines.assemble import Derived
from backpass.compiler.targets.embedding import runtime_for
from backpass.compiler.targets.module import CORE, numpy_code, write_spec
from backpass.compiler.templating import render

RUNTIME = (*CORE, "backpass.runtime.core.exported")
ENCODER = "backpass.runtime.tables.encoder"


def prediction_only(request: pipeline.Request, outputs: Collection[str]) -> Derived:
    program = pipeline.elaborated(request)
    chosen = {name: node for name, node in program.outputs.items() if name in outputs}
    derived = pipeline.differentiated(replace(program, outputs=chosen, metrics={}, stages=[]))
    predict, nothing = simplify_routine(derived.predict), Routine("", "")
    read = set(variables_of(*predict.roots))
    program = replace(derived.program, kept={name: kept for name, kept in program.kept.items() if name in read})
    return Derived(program, nothing, [], nothing, predict, nothing, nothing, nothing, [])


def inputs_read(derived: Derived) -> set[str]:
    return {key.partition("/")[0] for key in inputs_of(*derived.predict.roots)}


def exported_module(
    request: pipeline.Request,
    derived: Derived,
    values: Mapping[str, NDArray[Any]],
    labels: Mapping[str, NDArray[Any]],
    table: Mapping[str, Any],
) -> str:
    """`values` has each variable, `run/seed`, `run/step` and `run/epoch`. `table` is the JSON of an encoding."""
    model_code = render("functions.py.j2", host_functions=[], batch_functions=numpy_code(derived).functions)
    spec_code = write_spec(derived)
    # What the template itself defines, and what it takes from the runtime.
    own = "real, LABELS, TABLE, WEIGHTS, exported, predict, encode = np, Exported, unpacked_array"
    own += ", encode_frame" * bool(table)
    imports, runtime = runtime_for(f"{own}\n{model_code}{spec_code}", [*RUNTIME, *[ENCODER] * bool(table)], embed=True)
    return render(
        "exported.py.j2",
        filename=request.filename,
        imports=imports,
        dtype=request.dtype,
        model_code=model_code,
        runtime=runtime,
        spec_code=spec_code,
        labels=_python({name: array.tolist() for name, array in labels.items()}),
        table=_python(dict(table)),
        read=_python(sorted(inputs_read(derived))),
        arrays={name: (a.dtype.str, a.shape, base64.encodebytes(a.tobytes()).decode()) for name, a in values.items()},
    )


def _python(value: object) -> str:
    return pprint.pformat(value, width=110, compact=True, sort_dicts=False)
