"""Runs candidates on one device, to compare their results and to time them."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from backpass.base.errors import TrainingError
from backpass.base.functions import Array
from backpass.building.live_model import make_engine
from backpass.runtime.core.loop import Trainer
from backpass.runtime.core.run import Run, new_state
from backpass.runtime.core.spec import Stage
from backpass.runtime.devices import Device
from backpass.tuning.candidates import Candidate

TOLERANCE = 0.01  # of the size of the default's result
# Rounding can flip a draw, which then changes a whole row. A real fault shows with every seed.
SEEDS = 3
ROUNDS = 7
HOPELESS = 3  # a candidate that takes so many times the default's time is timed only once
STEPS_WITHOUT_ROWS = 16
SECONDS_PER_TURN = 0.05
MOST_EPOCHS_PER_TURN = 200

Results = dict[str, Array]


@dataclass
class Trials:
    device: Device
    default: Candidate
    rows: Mapping[str, Array]
    _expected: dict[tuple[Any, int], Results] = field(default_factory=dict)

    def trains_alike(self, candidate: Candidate) -> bool:
        return self._alike(self._training, candidate)

    def predicts_alike(self, candidate: Candidate) -> bool:
        return self._alike(self._inference, candidate)

    def race(self, candidates: list[Candidate]) -> None:
        """In turns, so that a slow spell falls on all, and from one seed, so that all meet the same zeros."""
        trainers = {candidate: Trainer(self._run(candidate, 0)) for candidate in candidates}
        for _ in range(2):  # the first epoch builds and uploads
            seconds = {candidate: _train(trainer, self.rows, 1)[0] for candidate, trainer in trainers.items()}
        epochs = min(math.ceil(SECONDS_PER_TURN / seconds[self.default]), MOST_EPOCHS_PER_TURN)
        steps = sum(_steps(stage, self.rows) for stage in self.default.spec.stages)
        in_the_running = [each for each in candidates if seconds[each] <= HOPELESS * seconds[self.default]]
        for candidate in candidates:
            candidate.seconds = [] if candidate in in_the_running else [seconds[candidate] / steps] * ROUNDS
        for candidate in in_the_running * ROUNDS:
            candidate.seconds.append(_train(trainers[candidate], self.rows, epochs)[0] / (epochs * steps))

    def _run(self, candidate: Candidate, seed: int) -> Run:
        # Made-up rows need be no states of an energy, and checking them would count as training.
        run = Run(replace(candidate.spec, check_clamps=None), make_engine(self.device, new_state(candidate.spec, seed)))
        _train(Trainer(run), self.rows, 0)  # for the weights that start from the data
        return run

    def _few_rows(self) -> dict[str, Array]:
        """A full batch and a ragged one: over more steps, rounding alone would part two runs."""
        batch = min(stage.batch for stage in self.default.spec.stages)
        return {name: array[: batch + (batch + 2) // 3] for name, array in self.rows.items()}

    def _training(self, run: Run) -> Results:
        """All weights count as one, since an optimizer may magnify a gradient that is nothing but rounding."""

        def weights() -> Array:
            return np.concatenate([[0.0], *(np.ravel(run.state[name]) for name in run.spec.parameters)])

        before = weights()
        losses = _train(Trainer(run), self._few_rows(), 1)[1]
        return {"change": weights() - before, "losses": np.array(losses)}

    def _inference(self, run: Run) -> Results:
        rows = self._few_rows()
        scores = {f"mean {name}": np.array(value) for name, value in run.evaluate(rows).items()}
        return scores | (run.predict(rows) if run.spec.predict else {})

    def _alike(self, results: Callable[[Run], Results], candidate: Candidate) -> bool:
        for seed in range(SEEDS):
            if (results, seed) not in self._expected:
                self._expected[results, seed] = results(self._run(self.default, seed))
            expected = self._expected[results, seed]
            try:
                found = results(self._run(candidate, seed))
            except TrainingError:
                continue
            if all(_is_close(found[name], expected[name]) for name in expected):
                return True
        return False


def _steps(stage: Stage, rows: Mapping[str, Array]) -> int:
    """Of one pass over the rows, whatever length the model gives its epochs."""
    return math.ceil(len(next(iter(rows.values()))) / stage.batch) if rows else STEPS_WITHOUT_ROWS


def _train(trainer: Trainer, rows: Mapping[str, Array], epochs: int) -> tuple[float, list[float]]:
    """The seconds that every stage took together, and each epoch's loss."""
    start = time.perf_counter()
    losses = [
        report.values["loss"]
        for stage in trainer.run.spec.stages
        for report in trainer.fit(rows, only=stage.name, settings={"epochs": epochs, "steps": _steps(stage, rows)})
        if report.rows_done == report.rows
    ]
    return time.perf_counter() - start, losses


def _is_close(found: Array, expected: Array) -> bool:
    finite = np.isfinite(expected)
    error = np.linalg.norm(found[finite] - expected[finite])
    is_near = bool(error <= TOLERANCE * np.linalg.norm(expected[finite]) + 1e-12)
    return is_near and np.array_equal(found[~finite], expected[~finite], equal_nan=True)
