"""When training diverges: finds the step that went wrong, and goes back to the weights before it."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from backpass.base.errors import DataError, TrainingError
from backpass.base.functions import Array
from backpass.runtime.core.clock import Clock
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.engine import Job
from backpass.runtime.core.loop import Progress, Trainer
from backpass.runtime.core.spec import Stage

# A snapshot is taken again when the time since the last one is this many times what that one cost.
SNAPSHOT_SPACING = 100
SECONDS_TO_FIRST_SNAPSHOT = 1.0


class Diverged(TrainingError):
    """The bad step, with the rows and the state that it began from."""

    def __init__(self, stage: int, clock: Clock, batch: Dataset, state: dict[str, Array]) -> None:
        super().__init__(f"training diverged at step {clock.step}")
        self.stage, self.clock, self.batch, self.state = stage, clock, batch, state


class RecoveringTrainer(Trainer):
    """A run repeats bit for bit, so steps need no check of their own: a bad one is found by replaying them."""

    _states: list[str]  # that are watched beside the parameters

    def _train(self, number: int, stage: Stage, data: Dataset, watched: bool, validated: bool) -> Iterator[Progress]:
        engine, steps = self.run.engine, partial(self.run.count, f"{stage.name}/step")
        # A state that starts out infinite, such as a lowest value so far, is meant to be.
        states = [name for name in stage.weights if name not in self.run.spec.parameters]
        self._states = [name for name in states if engine.is_finite([name])]
        restore, good_steps, due = engine.snapshot(), steps(), self.timer() + SECONDS_TO_FIRST_SNAPSHOT
        try:
            for progress in super()._train(number, stage, data, watched, validated):
                started = self.timer()
                # Weights that are validated may be kept as the best, or end the stage.
                may_be_kept = progress.is_last or (validated and progress.rows_done == progress.rows)
                is_good = not (may_be_kept or started > due) or (
                    self._is_finite() and (progress.is_last or self._optimizer_is_finite(stage))
                )
                if not is_good:
                    raise TrainingError
                if started > due and not progress.is_last:
                    restore, good_steps = engine.snapshot(), steps()
                    due = started + SNAPSHOT_SPACING * (self.timer() - started)
                yield progress
        except DataError:  # a clamp that has left its units' range
            restore()
            raise
        except TrainingError:
            raise self._first_bad_step(number, stage, data, restore, steps() - good_steps) from None

    def _first_bad_step(
        self, number: int, stage: Stage, data: Dataset, restore: Callable[[], None], steps: int
    ) -> Diverged:
        run, batch = self.run, min(stage.batch, data.rows)
        job = run.engine.job(stage.step, data, batch, training=True)
        restore()
        while steps > 1:
            if self._is_good_for(steps // 2, number, stage, data, job):
                restore, steps = run.engine.snapshot(), steps - steps // 2
            else:
                restore()
                steps //= 2
        clock, (span, done) = run.clock(number, None, next_step=True), self._under_way(stage, data)
        passes, first = span.place(done)
        shuffled = self._order(number, stage, passes, data)
        order = range(data.rows) if shuffled is None else shuffled
        run.start_chains(stage, data, np.asarray(order[:batch]), clock)
        return Diverged(number, clock, data.take(np.asarray(order[first : first + batch])), dict(run.state))

    def _is_good_for(self, steps: int, number: int, stage: Stage, data: Dataset, job: Job) -> bool:
        sent = list(self._send_steps(number, replace(stage, epochs=steps), data, job, most_steps=steps))
        losses_are_finite = all(np.isfinite(each.sums()["loss"]) for each in sent)
        return losses_are_finite and self._is_finite() and self._optimizer_is_finite(stage)

    def _is_finite(self) -> bool:
        return self.run.weights_are_finite() and self.run.engine.is_finite(self._states)
