"""Compares the derived gradients with central differences, in float64."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.base.functions import Array
from backpass.building import build
from backpass.building.live_model import make_engine
from backpass.compiler import pipeline
from backpass.compiler.routines.probe import HELD, probed
from backpass.data.random_rows import random_rows
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.run import Run, new_state
from backpass.runtime.devices import find_device

ROWS = 8
DIRECTIONS = 3
# A right gradient agrees at some step size: large ones meet curvature, and small ones rounding.
STEPS = (1e-6, 1e-4, 1e-8)
TOLERANCE = 1e-5


@dataclass(frozen=True)
class Check:
    stage: str
    parameter: str
    error: float

    @property
    def ok(self) -> bool:
        return self.error <= TOLERANCE


def gradcheck(
    source: str,
    filename: str = "<model>",
    *,
    consts: Mapping[str, Any] | None = None,
    data: Mapping[str, Any] | None = None,
    device: str = "auto",
    schedule: str | None = None,
    seed: int = 0,
    lenient: bool = False,
) -> list[Check]:
    """One check for each parameter that each stage trains, on the first few rows or on random ones."""
    found = find_device(device)
    if device == "auto" and found.opencl and not found.opencl.has_float64:
        found = find_device("numpy")
    request = pipeline.Request(
        source,
        filename,
        build.as_sources(consts),
        dtype="float64",
        profile=build.profile_of(found, schedule),
        lenient=lenient,
    )
    derived = pipeline.differentiated(pipeline.elaborated(request))
    random = np.random.default_rng(seed)
    checks: list[Check] = []
    for number in range(len(derived.stages)):
        spec = build.spec_of(pipeline.generate(request, probed(derived, number)).text)
        run = Run(spec, make_engine(found, new_state(spec, seed)))
        rows = random_rows(spec, ROWS, random) if data is None else data
        run.learn_data_means(Dataset(spec, rows))
        few = Dataset(spec, {name: np.asarray(rows[name][:ROWS]) for name in rows if name in spec.inputs})
        few.require(spec.stages[number].needs, "the objective")
        checks += _check_stage(run, number, few, random)
    return checks


def _check_stage(run: Run, stage: int, data: Dataset, random: np.random.Generator) -> Iterator[Check]:
    spec, state, clock = run.spec, run.state, run.clock(stage, None, next_step=True)
    assert spec.gradients and spec.evaluate
    run.start_chains(spec.stages[stage], data, np.arange(data.rows), clock)
    for name in spec.parameters:
        # A weight that starts at 0 would hide the gradient of all before it.
        noise = random.uniform(0.01, 0.1, spec.parameters[name])
        state[name] = state[HELD + name] = np.where(state[name] == 0, noise, state[name] * (1 + noise))

    def loss(name: str, value: Array) -> float:
        assert spec.evaluate
        state[name] = value
        result = run.means_of(spec.evaluate, data, clock)["loss"]
        state[name] = state[HELD + name]
        return float(result)

    for name, gradient in run.means_of(spec.gradients, data, clock).items():
        weight, errors = state[name], []
        scale = np.linalg.norm(gradient) + 1e-5 * (1 + abs(loss(name, weight)))
        for direction in random.standard_normal((DIRECTIONS, *weight.shape)):
            slopes = (
                (loss(name, weight + h * direction) - loss(name, weight - h * direction)) / (2 * h) for h in STEPS
            )
            errors.append(np.fmin.reduce([abs(slope - (gradient * direction).sum()) / scale for slope in slopes]))
        yield Check(spec.stages[stage].name, name, float(np.max(errors)))
