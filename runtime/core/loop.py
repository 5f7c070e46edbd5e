"""The one training loop: stages, epochs and runs of steps."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from backpass.runtime.core.clock import Clock
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.early_stopping import EarlyStopping
from backpass.runtime.core.engine import Job, Sums
from backpass.runtime.core.errors import DataError, TrainingError
from backpass.runtime.core.order import Order, row_order
from backpass.runtime.core.run import Run, on_host, run_all_rows
from backpass.runtime.core.spec import Stage

# The loop comes up for air this often, to report progress and to notice Ctrl-C.
SECONDS_PER_RUN = 0.2
MOST_SENT = 64
#: In the state of a run that shuffles and holds out among all its rows at once, however many they are.
SHUFFLES_WHOLE = "run/shuffles_whole"


@dataclass
class Progress:
    stage: str
    epoch: int
    last_epoch: int
    rows_done: int
    rows: int
    values: dict[str, float]  # over this epoch so far

    @property
    def is_last(self) -> bool:
        return (self.epoch, self.rows_done) == (self.last_epoch, self.rows)

    @property
    def entry(self) -> dict[str, Any]:
        return {"stage": self.stage, "epoch": self.epoch, **self.values}


@dataclass
class Sent:
    """A run of steps that a device may still be working on."""

    progress: Progress
    sums: Sums
    rows: int  # that the sums cover
    steps: int
    last_step: int


@dataclass
class Trainer:
    run: Run
    seconds_per_step: dict[str, float] = field(default_factory=dict)
    stopping: EarlyStopping | None = None  # while a stage trains
    timer: Callable[[], float] = time.perf_counter  # ranks share one, so that they all cut the same runs of steps

    def fit(
        self,
        given: Mapping[str, Any] | Dataset,
        valid: Mapping[str, Any] | Dataset | None = None,
        only: str | None = None,
        watched: bool = False,
        settings: Mapping[str, Any] | None = None,
        resume: bool = False,
    ) -> Generator[Progress, None, None]:
        """Goes on from the stage that the run has reached, or trains `only` one. Settings replace each stage's.

        Unless `watched`, a report may come when the weights are already some epochs further on. With `resume`,
        epochs count from where the last fit began, so one that was cut short ends where it would have.
        """
        run, spec = self.run, self.run.spec
        data = given if isinstance(given, Dataset) else Dataset(spec, given)
        held_out = valid if valid is None or isinstance(valid, Dataset) else Dataset(spec, valid)
        stages = [
            (number, replace(stage, **settings) if settings else stage)
            for number, stage in enumerate(spec.stages)
            if (number >= run.count("stage") if only is None else stage.name == only)
        ]
        planned = [stage.name for _, stage in stages]
        stages = [(number, self._what_is_left(stage) if resume else stage) for number, stage in stages]
        stages = [(number, stage) for number, stage in stages if stage.epochs > 0]
        for rows, what in ((data, "training"), (held_out, "validation")):
            if rows:
                rows.require(dict.fromkeys(name for _, stage in stages for name in stage.needs), what)
                if not rows.rows:
                    raise DataError(f"the {what} data has no rows")
        for _, stage in stages:
            if stage.patience and not (held_out or stage.holdout):
                raise DataError("'patience' needs validation rows: set holdout, or give them as valid")
        if not any(name in run.state for routine in spec.data_means for name in routine.needs):
            # Once there are means, they set the scale on which a difference counts.
            routines = [*spec.data_means, *(stage.step for stage in spec.stages), spec.predict]
            data.require_variation(name for routine in routines if routine for name in routine.reads)

        @lru_cache(maxsize=1)
        def split(share: float) -> tuple[Dataset, Dataset | None]:
            return (data, held_out) if held_out else self.split(data, share)

        if spec.data_means or spec.check_clamps:
            first_rows = split(spec.stages[0].holdout if spec.stages else 0)[0]
            run.learn_data_means(first_rows, checked=filter(None, (data, held_out)))
        for name in [] if resume else planned:
            run.state[f"run/{name}/began"] = np.array(run.count(f"{name}/epoch"))
            run.state.pop(f"run/{name}/gave_up", None)
        for number, stage in stages:
            self._enter(number, stage)
            yield from self._train_and_validate(number, stage, *split(stage.holdout), watched)

    def split(self, data: Dataset, share: float) -> tuple[Dataset, Dataset | None]:
        return data.split(share, self.run.count("seed"), SHUFFLES_WHOLE in self.run.state)

    def _order(self, number: int, epoch: int, rows: int) -> Order:
        return row_order(self.run.count("seed"), number, epoch, rows, SHUFFLES_WHOLE in self.run.state)

    def _what_is_left(self, stage: Stage) -> Stage:
        done, began, gave_up = (self.run.count(f"{stage.name}/{key}") for key in ("epoch", "began", "gave_up"))
        return replace(stage, epochs=0 if gave_up else began + stage.epochs - done)

    def _enter(self, number: int, stage: Stage) -> None:
        spec, state = self.run.spec, self.run.state
        state["run/stage"] = np.array(max(number, self.run.count("stage")))
        if any(f"{name}/follows" in state for name in spec.followers):
            for name, value in on_host(spec, stage.retake, state).items():
                if state.pop(f"{name}/follows", None):
                    state[name] = value
        if any(name not in state for name in stage.optimizer_keeps):
            self.run.add_missing(on_host(spec, stage.optimizer_state, state))

    def _train_and_validate(
        self, number: int, stage: Stage, data: Dataset, held_out: Dataset | None, watched: bool
    ) -> Iterator[Progress]:
        run = self.run
        job = held_out and run.job(stage.evaluate, held_out)

        def validate(clock: Clock) -> dict[str, float]:
            assert job and held_out
            return run.report(stage.evaluate, run_all_rows(job, clock, held_out.rows).sums(), held_out, held_out.rows)

        now = run.clock(number, None)
        stopping = self.stopping = EarlyStopping(run.state, number, stage, now, lambda clock: validate(clock)["loss"])
        try:
            for progress in self._train(number, stage, data, watched, held_out is not None):
                if held_out and progress.rows_done == progress.rows:
                    now = run.clock(number, None)
                    progress.values |= {f"valid_{key}": value for key, value in validate(now).items()}
                    if stopping.should_stop(progress.values["valid_loss"], now):
                        run.state[f"run/{stage.name}/gave_up"] = np.array(1)
                yield progress
                if run.count(f"{stage.name}/gave_up"):
                    break
        finally:
            run.state.update(stopping.at_rest())
            self.stopping = None

    def _train(self, number: int, stage: Stage, data: Dataset, watched: bool, validated: bool) -> Iterator[Progress]:
        """Waking a device can take longer than a small epoch, so several are sent before any is waited for."""
        run = self.run
        job = run.engine.job(stage.step, data, min(stage.batch, data.rows), training=True)
        self.seconds_per_step.setdefault(stage.name, job.seconds_per_step)
        sent: list[Sent] = []
        started = self.timer()
        for latest in self._send_steps(number, stage, data, job):
            sent.append(latest)
            steps, progress = sum(each.steps for each in sent), latest.progress
            is_due = steps * self.seconds_per_step[stage.name] > SECONDS_PER_RUN / 2 or len(sent) == MOST_SENT
            if not (watched or validated or is_due or progress.is_last):
                continue
            for each in sent:
                each.progress.values = _checked(run.report(stage.step, each.sums, data, each.rows), each)
            self.seconds_per_step[stage.name] = (self.timer() - started) / steps
            yield from (each.progress for each in sent)
            sent, started = [], self.timer()

    def _send_steps(
        self, number: int, stage: Stage, data: Dataset, job: Job, most_steps: int = 2**62
    ) -> Iterator[Sent]:
        run, name, batch = self.run, stage.name, min(stage.batch, data.rows)
        epochs = range(run.count(f"{name}/epoch") + 1, run.count(f"{name}/epoch") + 1 + stage.epochs)
        for epoch in epochs:
            order = self._order(number, epoch, data.rows) if stage.shuffle else None
            if epoch == epochs[0] and stage.first_chains:
                first_batch = np.arange(batch) if order is None else order[:batch]
                run.start_chains(stage, data, first_batch, run.clock(number, None, next_step=True))
            job.begin(order)
            first = done = run.count(f"{name}/row") if run.count(f"{name}/row") < data.rows else 0
            while done < data.rows:
                clock = run.clock(number, None, next_step=True)
                affordable = math.ceil(SECONDS_PER_RUN / (self.seconds_per_step[name] + 1e-7))
                steps = min(affordable, math.ceil((data.rows - done) / batch), most_steps)
                start, done, step = done, min(done + steps * batch, data.rows), clock.step + steps - 1
                job.run(clock, start, done)
                position = {"step": step, "epoch": epoch - (done < data.rows), "row": done % data.rows}
                run.state.update({f"run/{name}/{key}": np.array(value) for key, value in position.items()})
                yield Sent(
                    Progress(name, epoch, epochs[-1], done, data.rows, {}), job.sums(), done - first, steps, step
                )
                if (most_steps := most_steps - steps) == 0:
                    return


def _checked(values: dict[str, float], sent: Sent) -> dict[str, float]:
    if not math.isfinite(values["loss"]):
        place = f"in epoch {sent.progress.epoch} of '{sent.progress.stage}', by step {sent.last_step}"
        raise TrainingError(f"the loss became {values['loss']} {place}; try a lower learning rate, or scale the inputs")
    return values
