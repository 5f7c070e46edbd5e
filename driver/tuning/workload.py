"""What `tune` and `profile` both start from: a model for one OpenCL device, and some rows to train it on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from backpass.base.errors import DataError, DeviceError, TrainingError
from backpass.base.functions import Array
from backpass.building import build
from backpass.compiler import pipeline
from backpass.compiler.pipeline import Request
from backpass.data.random_rows import random_rows
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.spec import ModelSpec
from backpass.runtime.devices import Device, find_device

BATCHES = 32  # in an epoch of a trial
MOST_ROWS = 2**14  # unless one batch is more


class Setup(NamedTuple):
    request: Request
    device: Device
    data: Mapping[str, Any] | None


def set_up(
    source: str,
    filename: str = "<model>",
    *,
    consts: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    device: str = "auto",
    schedule: str | None = None,
    dtype: str = "float32",
    batch: int | None = None,
) -> Setup:
    found = find_device("opencl" if device == "auto" else device)
    profile = build.profile_of(found, schedule)
    if profile is None:
        raise DeviceError("NumPy has no kernels; choose an OpenCL device")
    request = Request(source, filename, build.as_sources(consts), dtype=dtype, profile=profile)
    stages = [stage.name for stage in pipeline.elaborated(request).stages]
    if not stages:
        raise TrainingError(f"{filename} has no train block, so it has no training step to time")
    if batch is not None:
        request = replace(request, settings=dict.fromkeys(stages, {"batch": str(batch)}))
    return Setup(request, found, data)


def trial_rows(spec: ModelSpec, data: Mapping[str, Any] | None) -> dict[str, Array]:
    """Whole batches, in the types that the kernels read, so that no turn spends its time on converting them."""
    batch = max(stage.batch for stage in spec.stages)
    count = batch * max(1, min(BATCHES, MOST_ROWS // batch))
    given = random_rows(spec, count, np.random.default_rng(0)) if data is None else data
    dataset = Dataset(spec, given)
    if not dataset.rows:
        raise DataError("the data has no rows")
    dataset.require([name for stage in spec.stages for name in stage.needs], "training")
    random = np.random.default_rng(0)
    dataset = dataset.take(np.resize(random.choice(dataset.rows, min(count, dataset.rows), replace=False), count))
    rows = {name: dataset.array(name) for name in dataset.given}
    for name in rows:
        if spec.inputs[name].optional:
            rows[name] = np.where(dataset.array(f"{name}/known"), rows[name], np.nan)
    return rows
