"""The one training loop: stages, epochs and runs of steps."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from backpass.base.errors import CompileError, DataError, TrainingError
from backpass.base.functions import Array
from backpass.runtime.core.clock import Clock
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.early_stopping import EarlyStopping
from backpass.runtime.core.engine import Job, Sums
from backpass.runtime.core.order import Epoch, Order, row_order
from backpass.runtime.core.run import Run, on_host, run_all_rows
from backpass.runtime.core.spec import Stage

# The loop comes up for air this often, to report progress and to notice Ctrl-C.
SECONDS_PER_RUN = 0.2
MOST_SENT = 64
STEPS_WITHOUT_DATA = 100
MOST_BLANK_ROWS = 2**16
MOST_STEPS = 2**53 - 1  # that a saved run can count


@dataclass
class Progress:
    stage: str
    epoch: int
    last_epoch: int
    rows_done: int
    rows: int
    values: dict[str, float]  # over this epoch so far
    best: dict[str, Any] | None = None  # with patience, the entry of the epoch whose weights the stage would end on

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
    sums: Sums  # since its pass over the data, or its epoch, began
    rows: int  # that this fit has done of its epoch
    steps: int
    last_step: int
    carries: bool  # whether its pass has ended, and its epoch goes on


@dataclass
class Trainer:
    run: Run
    seconds_per_step: dict[str, float] = field(default_factory=dict)
    stopping: EarlyStopping | None = None  # while a stage trains
    timer: Callable[[], float] = time.perf_counter  # ranks share one, so that they all cut the same runs of steps
    finite_at_first: dict[str, list[str]] = field(default_factory=dict)  # of each stage's optimizer states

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
        if refusals := [stage.refusal for _, stage in stages if stage.refusal]:
            raise CompileError("\n".join(refusals[0]))
        for rows, what in ((data, "training"), (held_out, "validation")):
            if rows:
                rows.require(dict.fromkeys(name for _, stage in stages for name in stage.needs), what)
                if not rows.rows:
                    raise DataError(f"the {what} data has no rows")
        for _, stage in stages:
            if stage.needs and not data.given:
                raise DataError(f"training reads the input '{stage.needs[0]}', but the data has none of the inputs")
            if stage.patience and not (held_out or stage.holdout):
                raise DataError("'patience' needs validation rows: set holdout, or give them as valid")
        if not any(name in run.state for routine in spec.data_means for name in routine.needs):
            # Once there are means, they set the scale on which a difference counts.
            routines = [*spec.data_means, *(stage.step for stage in spec.stages), spec.predict]
            data.require_variation(name for routine in routines if routine for name in routine.reads)

        if spec.data_means or spec.check_clamps:
            first_rows = self._split(data, held_out, spec.stages[0].holdout if spec.stages else 0)[0]
            run.learn_data_means(first_rows, checked=filter(None, (data, held_out)))
        for name in [] if resume else planned:
            run.state[f"run/{name}/began"] = np.array(run.count(f"{name}/epoch"))
            run.state.pop(f"run/{name}/gave_up", None)
        for number, stage in stages:
            self._enter(number, stage)
            yield from self._train_and_validate(number, *self.arranged(stage, data, held_out), watched)

    def arranged(self, stage: Stage, data: Dataset, valid: Dataset | None) -> tuple[Stage, Dataset, Dataset | None]:
        """The stage as it runs on this data, the rows that it trains on, and those that it is validated on."""
        kept, held = self._split(data, valid, stage.holdout)
        if stage.needs or any(name in data.given for name in stage.state_reads):
            return stage, kept, held
        # No weight depends on the data, so its length decides nothing.
        stage = replace(stage, steps=stage.steps or STEPS_WITHOUT_DATA, full_batches=True)
        if any(key.partition("/")[0] in data.given for key in stage.step.reads):  # for a metric
            enough = kept if kept.rows >= stage.batch else kept.take(np.arange(stage.batch) % kept.rows)
            return stage, enough, held
        blank = Dataset(data.spec, {}, stage.batch * min(stage.steps, MOST_BLANK_ROWS // stage.batch + 1))
        return replace(stage, shuffle=False), blank, held or (blank if stage.holdout else None)

    def _split(self, data: Dataset, valid: Dataset | None, share: float) -> tuple[Dataset, Dataset | None]:
        if valid or not data.given:
            return data, valid
        return data.split(share, self.run.count("seed"))

    def _order(self, number: int, stage: Stage, passes: int, data: Dataset) -> Order | None:
        """Of the pass that follows so many others."""
        seed, spread = self.run.count("seed"), data.sliding is not None
        return row_order(seed, number, passes + 1, data.rows, spread) if stage.shuffle else None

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
            scores = run.report(stage.evaluate, run_all_rows(job, clock, held_out.rows).sums(), held_out, held_out.rows)
            return {f"valid_{key}": value for key, value in scores.items()}

        now = run.clock(number, None)
        stopping = self.stopping = EarlyStopping(run.state, number, stage, now, validate)
        try:
            for progress in self._train(number, stage, data, watched, held_out is not None):
                if held_out and progress.rows_done == progress.rows:
                    now = run.clock(number, None)
                    progress.values |= validate(now)
                    if stopping.should_stop(progress.values, now):
                        run.state[f"run/{stage.name}/gave_up"] = np.array(1)
                progress.best = stopping.entry
                yield progress
                if run.count(f"{stage.name}/gave_up"):
                    break
        finally:
            run.state.update(stopping.at_rest())
            self.stopping = None

    def _train(self, number: int, stage: Stage, data: Dataset, watched: bool, validated: bool) -> Iterator[Progress]:
        """Waking a device can take longer than a small epoch, so several are sent before any is waited for."""
        run = self.run
        run.state[f"run/{stage.name}/last_step"] = np.array(self._last_step(stage, data))
        job = run.engine.job(stage.step, data, min(stage.batch, data.rows), training=True)
        self.seconds_per_step.setdefault(stage.name, job.seconds_per_step)
        if stage.name not in self.finite_at_first:
            self.finite_at_first[stage.name] = [name for name in stage.optimizer_keeps if run.engine.is_finite([name])]
        sent: list[Sent] = []
        earlier: dict[str, Array] = {}  # the sums of this epoch's passes that have ended
        started = self.timer()
        for latest in self._send_steps(number, stage, data, job):
            sent.append(latest)
            steps, progress = sum(each.steps for each in sent), latest.progress
            is_due = steps * self.seconds_per_step[stage.name] > SECONDS_PER_RUN / 2 or len(sent) == MOST_SENT
            if not (watched or validated or is_due or progress.is_last):
                continue
            for each in sent:
                sums = partial(_with_earlier, earlier, each.sums())
                each.progress.values = _checked(run.report(stage.step, sums, data, each.rows), each)
                if each.carries:
                    earlier = sums()
                elif each.progress.rows_done == each.progress.rows:
                    earlier = {}
            self.seconds_per_step[stage.name] = (self.timer() - started) / steps
            if progress.is_last and not self._optimizer_is_finite(stage):
                raise TrainingError(f"the optimizer's state overflowed in '{stage.name}'; clip, or scale the inputs")
            yield from (each.progress for each in sent)
            sent, started = [], self.timer()

    def _last_step(self, stage: Stage, data: Dataset) -> int:
        """At which the stage will end, unless it stops early."""
        (span, done), batch = self._under_way(stage, data), min(stage.batch, data.rows)
        left = span.steps_left(done, batch) + (stage.epochs - 1) * span.steps_left(0, batch)
        return min(self.run.count(f"{stage.name}/step") + left, MOST_STEPS)

    def _optimizer_is_finite(self, stage: Stage) -> bool:
        """One whose squares have overflowed takes no more steps, and so leaves the loss and the weights finite."""
        return self.run.engine.is_finite(self.finite_at_first[stage.name])

    def _send_steps(
        self, number: int, stage: Stage, data: Dataset, job: Job, most_steps: int = 2**62
    ) -> Iterator[Sent]:
        run, name, batch = self.run, stage.name, min(stage.batch, data.rows)
        epochs = range(run.count(f"{name}/epoch") + 1, run.count(f"{name}/epoch") + 1 + stage.epochs)
        for epoch in epochs:
            span, first = self._under_way(stage, data)
            done = first
            while done < span.rows:
                clock, (passes, start) = run.clock(number, None, next_step=True), span.place(done)
                if start == 0 or done == first:
                    order = self._order(number, stage, passes, data)
                    if (epoch, done) == (epochs[0], first) and stage.first_chains:
                        run.start_chains(stage, data, np.arange(batch) if order is None else order[:batch], clock)
                    job.begin(order)
                affordable = math.ceil(SECONDS_PER_RUN / (self.seconds_per_step[name] + 1e-7))
                left = min(span.rows - done, span.pass_rows - start)
                steps = min(affordable, math.ceil(left / batch), most_steps)
                stop, step = start + min(steps * batch, left), clock.step + steps - 1
                job.run(clock, start, stop)
                done += stop - start
                position = {"step": step, "epoch": epoch - (done < span.rows), "row": done % span.rows}
                if stage.steps:
                    position["pass"], position["pass_row"] = span.place(done - position["row"])
                run.state.update({f"run/{name}/{key}": np.array(value) for key, value in position.items()})
                progress = Progress(name, epoch, epochs[-1], done, span.rows, {})
                yield Sent(progress, job.sums(), done - first, steps, step, stop == span.pass_rows and done < span.rows)
                if (most_steps := most_steps - steps) == 0:
                    return

    def _under_way(self, stage: Stage, data: Dataset) -> tuple[Epoch, int]:
        """The stage's next epoch, and how many of its rows are done. `pass` and `pass_row` say where it began."""
        run, name, batch = self.run, stage.name, min(stage.batch, data.rows)
        rows, epochs = data.rows - data.rows % batch * stage.full_batches, run.count(f"{name}/epoch")
        if stage.steps:
            passes = int(run.state.get(f"run/{name}/pass", epochs))
            span = Epoch.of_steps(stage.steps, batch, rows, passes, run.count(f"{name}/pass_row"))
        else:
            span = Epoch(rows, epochs * rows, rows)
        done = run.count(f"{name}/row")
        return span, done if done < span.rows else 0


def _with_earlier(earlier: dict[str, Array], sums: dict[str, Array]) -> dict[str, Array]:
    if not earlier:
        return sums
    with np.errstate(all="ignore"):
        return {name: total + earlier[name] for name, total in sums.items()}


def _checked(values: dict[str, float], sent: Sent) -> dict[str, float]:
    if not math.isfinite(values["loss"]):
        place = f"in epoch {sent.progress.epoch} of '{sent.progress.stage}', by step {sent.last_step}"
        raise TrainingError(f"the loss became {values['loss']} {place}; try a lower learning rate, or scale the inputs")
    return values
