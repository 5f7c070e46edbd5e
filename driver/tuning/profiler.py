"""Finds where the time of a training step goes."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from backpass.base.functions import Array
from backpass.building import build
from backpass.compiler import pipeline
from backpass.compiler.diagnostics import Span
from backpass.compiler.targets.opencl.planning.plan import Plan, title
from backpass.compiler.targets.opencl.planning.tasks import Task
from backpass.compiler.targets.opencl.profile import Machine
from backpass.compiler.targets.opencl.schedule import schedule
from backpass.runtime.core.loop import Trainer
from backpass.runtime.core.run import Run, new_state
from backpass.runtime.core.spec import Stage
from backpass.runtime.opencl.drivers.discovery import OpenCLDevice
from backpass.runtime.opencl.engine import OpenCLEngine
from backpass.runtime.opencl.queue import Queue
from backpass.runtime.opencl.stopwatch import Watched
from backpass.tuning.workload import trial_rows

SECONDS = 0.5  # of timed training, for each stage


@dataclass(frozen=True)
class Piece:
    name: str
    seconds: float  # in each step
    operations: int = 0  # of its products, with no zero skipped
    work: str = ""
    spans: tuple[Span, ...] = ()


@dataclass(frozen=True)
class StageProfile:
    stage: Stage
    pieces: list[Piece]


def profile(request: pipeline.Request, device: OpenCLDevice, data: Mapping[str, Any] | None) -> Iterator[StageProfile]:
    """Trains a new model, stage by stage, and throws it away."""
    assert request.profile
    machine = Machine(request.profile, request.dtype)
    derived = pipeline.differentiated(pipeline.elaborated(request))
    spec = build.spec_of(pipeline.generate(request, derived).text)
    rows = trial_rows(spec, data)
    engine = OpenCLEngine(new_state(spec, 0), device)
    engine.queue, trainer = Queue(device, timed=True), Trainer(Run(replace(spec, check_clamps=None), engine))
    for stage, routines in zip(spec.stages, derived.stages, strict=True):
        plan = schedule(pipeline.simplified(routines.step), machine)
        watched = Watched(stage.step.code, engine.queue, sum(map(len, plan.waves.waves)))
        engine.loaded[watched.kernels] = watched
        _train(trainer, stage, rows, 1)  # builds and uploads
        epochs = math.ceil(SECONDS / _train(trainer, stage, rows, 1)[0])
        stopwatch = watched.stopwatch
        assert stopwatch
        stopwatch.reset()
        seconds, steps = _train(trainer, stage, rows, epochs)
        each = stopwatch.seconds() / steps
        pieces = _by_phase(plan, each) if stopwatch.times_phases else _by_wave(plan, each)
        yield StageProfile(stage, [*pieces, Piece("(host and driver)", max(0, seconds / steps - each.sum()))])


def _train(trainer: Trainer, stage: Stage, rows: Mapping[str, Array], epochs: int) -> tuple[float, int]:
    """The seconds and the steps that it took."""
    before, started = trainer.run.count(f"{stage.name}/step"), time.perf_counter()
    list(trainer.fit(rows, only=stage.name, settings={"epochs": epochs, "steps": 0, "holdout": 0, "patience": 0}))
    return time.perf_counter() - started, trainer.run.count(f"{stage.name}/step") - before


def _by_phase(plan: Plan[object], seconds: Array) -> list[Piece]:
    pieces = [
        _piece(title(task.phase), each, [task], plan, plan.summary(task))
        for task, each in zip(plan.waves.tasks, seconds, strict=False)
    ]
    return [*pieces, Piece("(waiting for other cores)", seconds[-1])]


def _by_wave(plan: Plan[object], seconds: Array) -> list[Piece]:
    return [
        _piece(
            f"wave {number}",
            seconds[plan.waves.places(number)].sum(),
            wave,
            plan,
            ", ".join(title(task.phase) for task in wave),
        )
        for number, wave in enumerate(plan.waves.waves)
    ]


def _piece(name: str, seconds: float, tasks: list[Task], plan: Plan[object], work: str) -> Piece:
    phases = [task.phase for task in tasks]
    operations = sum(phase.multiply_adds(plan.rows) for phase in phases) * 2
    spans = {span.line: span for phase in phases for span in phase.spans}
    return Piece(name, seconds, operations, work, tuple(spans[line] for line in sorted(spans)))
