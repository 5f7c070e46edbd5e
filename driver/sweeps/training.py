"""Trains a sweep's runs, as many at a time as share a build and fit the device."""

import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from backpass.base.errors import TrainingError
from backpass.base.functions import Array
from backpass.base.names import WITHOUT_PENALTIES
from backpass.building.live_model import make_engine
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.engine import Engine
from backpass.runtime.core.loop import Trainer
from backpass.runtime.core.run import Run, new_state, on_host
from backpass.runtime.core.spec import ModelSpec
from backpass.runtime.devices import Device
from backpass.runtime.sweeps.lock_step import in_lock_step
from backpass.sweeps.builds import Build
from backpass.sweeps.ledger import Ledger


@dataclass(frozen=True)
class Task:
    """What the runs of one build have in common."""

    build: Build
    data: Dataset
    valid: Dataset | None
    settings: Mapping[str, Any]  # the loop's


class SweepRun:
    """One run in training."""

    def __init__(self, number: int, run: Run, task: Task, ledger: Ledger) -> None:
        self.number, self.run, self.task, self.ledger = number, run, task, ledger
        self.trainer, self.share_done = Trainer(run), 0.0
        self._reports = self._train()

    @property
    def has_ended(self) -> bool:
        return self.ledger.entries[self.number].result is not None

    def advance(self) -> None:
        """Goes on to the next report, where the state is whole."""
        try:
            next(self._reports, None)
        except TrainingError as error:
            self.ledger.end(self.number, {}, str(error), None)

    def state_at_rest(self) -> dict[str, Array]:
        stopping, swept = self.trainer.stopping, self.task.build.points[self.ledger.place(self.number)[0]]
        state = {**self.run.state, **(stopping.at_rest() if stopping else {})}
        return {name: array for name, array in state.items() if name not in swept}

    def _train(self) -> Iterator[None]:
        run, task, stages = self.run, self.task, self.run.spec.stages
        is_resumed = self.ledger.entries[self.number].state is not None
        for report in self.trainer.fit(task.data, task.valid, settings=task.settings, resume=is_resumed):
            # Checked before early stopping can put earlier weights in their place.
            is_doubtful = report.is_last or not math.isfinite(report.values.get("valid_loss", 0))
            if is_doubtful and not run.weights_are_finite():
                raise TrainingError(f"the weights were not finite in epoch {report.epoch} of '{report.stage}'")
            epochs = report.epoch - 1 + report.rows_done / report.rows
            self.share_done = (run.count("stage") + epochs / report.last_epoch) / len(stages)
            yield
        self.ledger.end(self.number, self._scores(), None, self.state_at_rest())

    def _scores(self) -> dict[str, float]:
        """A loss with its penalties would favour the runs whose penalties are smallest."""
        run, task = self.run, self.task
        stage, kept, held = self.trainer.arranged(replace(run.spec.stages[-1], **task.settings), task.data, task.valid)
        rows = held or (task.data if task.data.given else kept)
        sums = run.finished_job(stage.evaluate, rows, run.clock(-1, None)).sums()()
        sums["loss"] = sums.get(WITHOUT_PENALTIES, sums["loss"])
        return run.report(stage.evaluate, lambda: sums, rows, rows.rows)


class Moment(NamedTuple):
    """One at which the runs can be saved."""

    under_way: list[SweepRun]
    share_done: float


def train(tasks: list[Task], numbers: list[int], ledger: Ledger, device: Device) -> Generator[Moment, None, None]:
    begun = 0
    for task in tasks:
        own = [number for number in numbers if ledger.place(number)[0] in task.build.points]
        if not own:
            continue
        spec, width = task.build.arranged(len(own), [task.data, *filter(None, [task.valid])], device)
        for first in range(0, len(own), width):
            # Neighbours with one seed share the work of shuffling.
            turn = sorted(own[first : first + width], key=lambda number: ledger.place(number)[1])
            states = {number: _first_state(spec, task, ledger, number) for number in turn}
            begun += len(states)
            with _engines(list(states.values()), device) as engines:
                lanes = [
                    SweepRun(number, Run(spec, each), task, ledger)
                    for number, each in zip(states, engines, strict=True)
                ]
                while lanes := _advanced(lanes):
                    yield Moment(lanes, (begun - sum(1 - lane.share_done for lane in lanes)) / len(numbers))
            yield Moment([], begun / len(numbers))


def _advanced(lanes: list[SweepRun]) -> list[SweepRun]:
    """Gives those that have not ended."""
    in_lock_step(lane.advance for lane in lanes)
    # With one idea of how long a step takes, all ask for the same rows next, and so share a launch.
    pace = {stage: seconds for lane in lanes for stage, seconds in lane.trainer.seconds_per_step.items()}
    for lane in lanes:
        lane.trainer.seconds_per_step.update(pace)
    return [lane for lane in lanes if not lane.has_ended]


def _first_state(spec: ModelSpec, task: Task, ledger: Ledger, number: int) -> dict[str, Array]:
    point, seed = ledger.place(number)
    with np.errstate(over="ignore"):
        swept = {name: np.array(value, spec.real) for name, value in task.build.points[point].items()}
    if saved := ledger.entries[number].state:
        return saved | swept
    state = new_state(replace(spec, initial=None), seed) | swept
    return state | on_host(spec, spec.initial, state)


@contextmanager
def _engines(states: list[dict[str, Array]], device: Device) -> Iterator[list[Engine]]:
    if len(states) == 1:
        yield [make_engine(device, states[0])]
        return
    from backpass.runtime.sweeps.side_by_side import SideBySide, SweepEngine

    assert device.opencl
    with closing(SideBySide(device.opencl, len(states))) as shared:
        yield [SweepEngine(state, shared, lane) for lane, state in enumerate(states)]
