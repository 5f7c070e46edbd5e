"""Checks an OpenCL device against NumPy, for `backpass devices --test`."""

import platform
from dataclasses import dataclass, replace
from importlib.metadata import version

import numpy as np

from backpass.base.errors import Error
from backpass.base.functions import Array
from backpass.building import build
from backpass.building.cache import compiled_once
from backpass.checks.selftest_models import CHECKS as CHECKS
from backpass.checks.selftest_models import Check
from backpass.compiler.pipeline import Request
from backpass.compiler.targets.opencl.profile import Profile
from backpass.model import Data, Model
from backpass.runtime.core.spec import Port
from backpass.runtime.devices import NUMPY, Device

# Of a result's largest value. OpenCL lets some functions be 16 ulp out, and the order of a sum is the device's own.
TOLERANCE = 2e-4


@dataclass(frozen=True)
class Outcome:
    passed: bool
    detail: str


def facts(device: Device) -> dict[str, str]:
    """What a bug report needs to know."""
    opencl, profile = device.opencl, build.profile_of(device)
    assert opencl and profile
    handle = opencl.handle
    packages = ", ".join(f"{name} {version(name)}" for name in ("backpass", "numpy", "pyopencl"))
    return {
        "device": device.label,
        "driver": f"{handle.vendor}, {handle.driver_version}; {handle.version}; {handle.opencl_c_version}",
        "memory": f"{opencl.memory:,} bytes, {opencl.largest_buffer:,} in one buffer, {profile.local_bytes:,} local",
        "limits": f"{handle.max_work_group_size} items in a group, {opencl.argument_bytes:,} bytes of arguments",
        "float64": "yes" if opencl.has_float64 else "no",
        "schedule": profile.style,
        "software": f"{packages}, Python {platform.python_version()}",
        "system": platform.platform(),
    }


def run_check(check: Check, device: Device) -> Outcome:
    try:
        return compare(check, device, build.profile_of(device))
    except Error as error:
        return Outcome(False, str(error))


def compare(check: Check, device: Device, profile: Profile | None, data: Data | None = None) -> Outcome:
    """Trains for an epoch and predicts, here and on NumPy."""
    request = Request(check.source, check.name, build.as_sources(check.consts), dtype=check.dtype)
    reference = Model(request, NUMPY, seed=0)
    model = Model(replace(request, profile=profile and replace(profile, tuning=check.tuning)), device, seed=0)
    random, ports = np.random.default_rng(0), build.spec_of(compiled_once(request).text).inputs
    data = data or {name: _random_rows(port, check.rows, random) for name, port in ports.items()}
    actual, expected = _results(model, data), _results(reference, data)
    errors = {name: _error(actual[name], expected[name]) for name in expected}
    worst = max(errors, key=errors.__getitem__)
    return Outcome(errors[worst] <= TOLERANCE, f"largest error {errors[worst]:.1e}, in {worst}")


def _random_rows(port: Port, rows: int, random: np.random.Generator) -> Array:
    shape = (rows, *port.shape)
    return random.standard_normal(shape) if port.kind == "real" else random.integers(port.classes or 2, size=shape)


def _results(model: Model, data: Data) -> dict[str, Array]:
    losses = np.array([entry["loss"] for entry in model.fit(data, epochs=1)])
    weights = {f"the parameter {name}": value for name, value in model.params.items()}
    return {"the loss": losses} | weights | {f"the output {name}": value for name, value in model.predict(data).items()}


def _error(actual: Array, expected: Array) -> float:
    error = np.abs(actual - expected).max() / max(np.abs(expected).max(), 1e-2)
    return float(np.nan_to_num(error, nan=np.inf))
