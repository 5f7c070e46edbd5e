"""Asks the compiler for source, and turns that source into a module."""

import hashlib
import linecache
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from backpass.base.errors import CompileError, DeviceError
from backpass.compiler import limits, pipeline
from backpass.compiler.open_sizes import SizesNeeded
from backpass.compiler.pipeline import Request
from backpass.compiler.targets.opencl.profile import Profile
from backpass.runtime.devices import Device, find_device

if TYPE_CHECKING:
    from backpass.runtime.core.spec import ModelSpec

COMMON_DEVICES = {
    "cpu": Profile(vector_bytes=32, workers=4),
    # OpenCL 1.2 promises every GPU this much local memory.
    "gpu": Profile(workers=64, style="gpu", group_items=256, local_bytes=32768),
}


@dataclass(frozen=True)
class Summary:
    warnings: list[str]
    parameters: dict[str, tuple[int, ...]]
    inputs: dict[str, str]
    outputs: dict[str, str]
    stages: list[str]
    open_sizes: list[str]  # what depends on these has not been checked


def read_source(path: str | os.PathLike[str]) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            source = file.read(limits.SOURCE_CHARACTERS + 1)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise CompileError(
            f"{os.fspath(path)}:{line}:1: error: this is not UTF-8 text; save the file as UTF-8"
        ) from None
    if not source.strip():
        raise CompileError(f"{os.fspath(path)}:1:1: error: the file is empty")
    return source


def as_source(name: str, value: Any, depth: int = 0) -> str:
    """A constant or a setting from Python, as the text that a model file would have."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    match value:
        case str():
            return value
        case bool():
            return str(int(value))
        case int() | float():
            return (
                repr(value) if abs(value) < math.inf else "(0 / 0)" if value != value else f"{'-' * (value < 0)}1e999"
            )
        case list() | tuple() if depth > limits.RANK:
            raise CompileError(f"'{name}' nests too deeply: a value may have at most {limits.RANK} axes")
        case list() | tuple():
            return f"[{', '.join(as_source(name, item, depth + 1) for item in value)}]"
    raise CompileError(f"'{name}' must be a number, a list or source text, but is {value!r}")


def as_sources(values: Mapping[str, Any] | None) -> dict[str, str]:
    return {name: as_source(name, value) for name, value in (values or {}).items()}


def profile_of(device: Device, schedule: str | None = None) -> Profile | None:
    if schedule not in (None, "cpu", "gpu"):
        raise DeviceError(f"schedule must be 'cpu' or 'gpu', not {schedule!r}")
    found = device.opencl
    if found is None:
        return None
    items = min(256, 2 ** (found.handle.max_work_group_size.bit_length() - 1))
    style = schedule or ("cpu" if found.is_cpu else "gpu")
    return Profile(found.vector_bytes, found.cores, style, items, found.handle.local_mem_size)


def dtype_name(dtype: Any) -> str:
    for name in ("float32", "float64"):
        if dtype in (name, np.dtype(name), np.dtype(name).type):
            return name
    raise DeviceError(f"dtype must be float32 or float64, not {dtype!r}")


def with_sizes(request: Request, data: Mapping[str, Any]) -> dict[str, str]:
    """The constants, and those that the model takes from this data."""
    from backpass.building.sizes import sizes_from

    try:
        pipeline.elaborated(request)
    except SizesNeeded as needed:
        return {**request.consts, **sizes_from(data, needed)}
    return dict(request.consts)


def check(source: str, filename: str, consts: Mapping[str, Any] | None, lenient: bool = False) -> Summary:
    request = Request(source, filename, as_sources(consts), lenient=lenient)
    try:
        program = pipeline.elaborated(request)
    except SizesNeeded as needed:
        return Summary([], {}, needed.inputs, {}, [], needed.sizes)
    return Summary(
        pipeline.differentiated(program).warnings,
        {kept.name: kept.leaf.shape for kept in program.parameters},
        {name: node.type_text for name, node in program.inputs.items()},
        {name: node.type_text for name, node in program.outputs.items()},
        [stage.name for stage in program.stages],
        [],
    )


def _profile_for_file(device: Device, schedule: str | None) -> Profile:
    """A file is carried elsewhere, so a style that is not this device's own gets a common device of its kind."""
    own, asked = profile_of(device), profile_of(device, schedule)
    return own if own and own == asked else COMMON_DEVICES[schedule or "cpu"]


def generate(
    source: str,
    filename: str,
    *,
    target: str,
    consts: Mapping[str, Any] | None = None,
    dtype: str = "float32",
    device: str = "auto",
    schedule: str | None = None,
    emit: str | None = None,
    lenient: bool = False,
) -> pipeline.Compiled:
    profile = _profile_for_file(find_device(device), schedule) if target == "opencl" or emit == "schedule" else None
    request = Request(
        source, filename, as_sources(consts), dtype=dtype_name(dtype), profile=profile, standalone=True, lenient=lenient
    )
    return pipeline.compile_source(request, emit or "module")


@lru_cache(maxsize=32)
def spec_of(text: str) -> "ModelSpec":
    """Runs a generated module. Tracebacks and debuggers can show its lines."""
    name = f"backpass_generated_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
    linecache.cache[f"<{name}>"] = (len(text), None, text.splitlines(keepends=True), f"<{name}>")
    module = ModuleType(name)
    exec(compile(text, f"<{name}>", "exec"), vars(module))
    spec: ModelSpec = module.MODEL
    return spec
