"""A model with its state, and all that can be asked of it outside training."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from backpass.base.errors import DataError, TrainingError
from backpass.base.functions import Array
from backpass.runtime.core.clock import FIRST_STAGE_STREAM, INITIAL_STREAM, PREDICTION_STREAM, Clock
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.engine import Engine, Job, Sums, require_memory
from backpass.runtime.core.spec import HostFunction, ModelSpec, Routine, Stage

PREDICTED_AT_ONCE = 2**20  # elements of inputs and outputs


def new_state(spec: ModelSpec, seed: int) -> dict[str, Array]:
    # Drawing a weight takes several arrays of its size, and so do its gradient and the optimizer.
    require_memory(4 * spec.kept_elements * np.dtype(spec.real).itemsize, "the weights, with room to train them,")
    state = {"run/seed": np.array(seed, np.uint64)} | {f"{name}/follows": np.array(1) for name in spec.followers}
    return state | on_host(spec, spec.initial, state)


@np.errstate(all="ignore")
def on_host(spec: ModelSpec, function: HostFunction | None, state: Mapping[str, Array]) -> dict[str, Array]:
    values = function(state, Clock(int(state["run/seed"]), INITIAL_STREAM)) if function else {}
    return {name: np.array(value, spec.real, order="C") for name, value in values.items()}


class Run:
    def __init__(self, spec: ModelSpec, engine: Engine, timed_by: ModelSpec | None = None) -> None:
        """A model that was made from another, and has no stages of its own, reads that one's `step` and `epoch`."""
        self.spec, self.engine, self.state = spec, engine, engine.state
        self.stage_names = [stage.name for stage in (timed_by or spec).stages]

    def count(self, name: str) -> int:
        """One of the run's counters: the `stage` reached, or a stage's finished `step`s, `epoch`s or `row`s."""
        return int(self.state.get(f"run/{name}", 0))

    def clock(self, stage: int, seed: int | None, next_step: bool = False) -> Clock:
        """The time of a stage's latest step, or of its next one."""
        name = self.stage_names[stage] if self.stage_names else ""
        step, epoch = self.count(f"{name}/step"), self.count(f"{name}/epoch")
        seed = self.count("seed") if seed is None else seed
        last_step = self.count(f"{name}/last_step")
        if next_step:
            return Clock(seed, FIRST_STAGE_STREAM + stage, step + 1, epoch + 1, last_step=last_step)
        epoch = max(epoch + (self.count(f"{name}/row") > 0), 1)
        return Clock(seed, PREDICTION_STREAM, max(step, 1), epoch, last_step=last_step if step else 0)

    def outside_training(self, seed: int | None) -> Clock:
        """The one time that predictions, scores and gradients share, so that they all make the same draws."""
        return self.clock(self.count("stage"), seed)

    def weights_are_finite(self) -> bool:
        """Of the parameters that the stages so far change; another may well be an infinite mask."""
        changed = {name for stage in self.spec.stages[: self.count("stage") + 1] for name in stage.weights}
        return self.engine.is_finite([name for name in self.spec.parameters if name in changed])

    def add_missing(self, values: Mapping[str, Array]) -> None:
        self.state.update({name: value for name, value in values.items() if name not in self.state})

    def learn_data_means(self, data: Dataset, checked: Iterable[Dataset] = ()) -> None:
        """The first data that a run sees fixes each `data_mean`, unless a clamp then refuses the `checked`."""
        waiting = [routine for routine in self.spec.data_means if any(name not in self.state for name in routine.needs)]
        for routine in waiting:
            data.require([name for names in routine.needs.values() for name in names], "data_mean")
        before = set(self.state)
        try:
            for routine in waiting:
                means = self.means_of(routine, data, Clock(0, PREDICTION_STREAM))
                self.add_missing({name: np.array(mean, self.spec.real) for name, mean in means.items()})
                for name in (name for name in means if np.isposinf(self.state[name]).any()):
                    inputs = " and ".join(f"'{each}'" for each in routine.needs[name])
                    wider = ", or use --dtype float64" * (self.spec.real != np.float64)
                    raise DataError(f"a data_mean of {inputs} overflows, as a large square does; scale it down{wider}")
            if waiting:
                self.add_missing(on_host(self.spec, self.spec.initial_from_data, self.state))
            for rows in checked:
                self.check_clamps(rows)
        except BaseException:
            # With only some of them, a later fit would never make the rest.
            for name in set(self.state) - before:
                del self.state[name]
            raise

    def start_chains(self, stage: Stage, data: Dataset, rows: Array, clock: Clock) -> list[str]:
        """Gives each row of a full batch a persistent chain, unless it has one. Returns the names that are new."""
        routine = stage.first_chains
        if routine is None or all(len(self.state.get(name, ())) == stage.batch for name in routine.needs):
            return []
        started = self.finished_job(routine, data.take(np.resize(rows, stage.batch)), clock).outputs()
        self.state.update(started)
        return list(started)

    def check_clamps(self, data: Dataset) -> None:
        routine = self.spec.check_clamps
        if routine and data.rows and any(map(data.has, routine.needs.values())):
            self._without_clamps(routine, self.means_of(routine, data, Clock(0, PREDICTION_STREAM)), data)

    def _without_clamps(self, routine: Routine, means: dict[str, Array], data: Dataset) -> dict[str, Array]:
        """The means that are results, once those that test a clamp have passed."""
        for name, message in self.spec.clamps.items():
            if means.get(name, 0) > 0 and data.has(routine.needs.get(name, ())):
                raise DataError(message)
        return {name: mean for name, mean in means.items() if name not in self.spec.clamps}

    def check_precisions(self, results: Iterable[Any]) -> None:
        """Kernels cannot raise an error, so they give a NaN for a precision that is not positive."""
        if self.spec.precisions and any(np.isnan(result).any() for result in results):
            units = " or of ".join(self.spec.precisions)
            raise TrainingError(
                f"a result is NaN: the precision of {units} is not positive, or the weights have diverged; "
                "write a variance as exp(...), or try a lower learning rate"
            )

    def job(self, routine: Routine, data: Dataset) -> Job:
        if data.rows == 0:
            raise DataError("the data has no rows")
        if any(name not in self.state for name in routine.data_means):
            raise DataError("this model takes means from its training data; fit it first (epochs=0 does only that)")
        return self.engine.job(routine, data, data.rows if routine.whole_batch else None)

    def finished_job(self, routine: Routine, data: Dataset, clock: Clock) -> Job:
        return run_all_rows(self.job(routine, data), clock, data.rows)

    def means_of(self, routine: Routine, data: Dataset, clock: Clock) -> dict[str, Array]:
        return self.means(self.finished_job(routine, data, clock).sums(), data.rows)

    @staticmethod
    def means(sums: Sums, rows: int) -> dict[str, Array]:
        return {name: total / rows for name, total in sums().items()}

    @np.errstate(all="ignore")
    def report(self, routine: Routine, sums: Sums, data: Dataset, rows: int) -> dict[str, float]:
        """The loss and each metric whose inputs were given, over the rows that were summed."""
        means = self._without_clamps(routine, self.means(sums, rows), data)
        self.check_precisions(means.values())
        means |= self.spec.finish(means, None) if self.spec.finish else {}
        left_out = {part.partition("/")[0] for part, names in routine.needs.items() if not data.has(names)}
        return {name: float(means[name]) for name in ("loss", *self.spec.metrics) if name in means.keys() - left_out}

    def _scored_rows(self, given: Mapping[str, Any]) -> Dataset:
        """Without data, a last stage that reads no input is scored on one batch."""
        last = self.spec.stages[-1] if self.spec.stages else None
        return Dataset(self.spec, given, last.batch if last and not last.needs else 1)

    def evaluate(self, given: Mapping[str, Any], seed: int | None = None) -> dict[str, float]:
        routine, data = self.spec.evaluate, self._scored_rows(given)
        if routine is None:
            raise DataError("there is nothing to evaluate: the model has no train block and no metric")
        _require_one(routine, data)
        self.check_clamps(data)
        job = self.finished_job(routine, data, self.outside_training(seed))
        return self.report(routine, job.sums(), data, data.rows)

    def predict(self, given: Mapping[str, Any], seed: int | None = None, rows: int = 1) -> dict[str, Array]:
        return self._predict(Dataset(self.spec, given, rows), self.outside_training(seed))

    def predict_pieces(self, given: Mapping[str, Any], seed: int | None = None) -> Iterator[dict[str, Array]]:
        """What `predict` gives, some rows at a time, unless they depend on each other."""
        data, clock = Dataset(self.spec, given), self.outside_training(seed)
        row = sum(math.prod(port.shape) for port in (*self.spec.inputs.values(), *self.spec.outputs.values()))
        rows = 2 ** min((PREDICTED_AT_ONCE // (row + 1)).bit_length(), 16)  # a power of two, as the batches are
        if data.rows <= rows or (self.spec.predict and self.spec.predict.whole_batch):
            yield self._predict(data, clock)
            return
        for first in range(0, data.rows, rows):
            yield self._predict(data.take(slice(first, first + rows)), replace(clock, first_row=first))

    def _predict(self, data: Dataset, clock: Clock) -> dict[str, Array]:
        routine = self.spec.predict
        if routine is None:
            raise DataError("there is nothing to predict: the model has no output")
        _require_one(routine, data)
        ports = {name: port for name, port in self.spec.outputs.items() if data.has(routine.needs[name])}
        if data.rows:
            outputs = self.finished_job(routine, data, clock).outputs()
            self.check_precisions(outputs[name] for name in ports)
        else:
            outputs = {name: np.empty((0, *port.shape)) for name, port in ports.items()}
        return {
            name: np.asarray(outputs[name], np.int64 if port.classes else self.spec.real)
            for name, port in ports.items()
        }

    def gradients(self, given: Mapping[str, Any], seed: int | None = None) -> dict[str, Array]:
        routine, data = self.spec.gradients, self._scored_rows(given)
        if routine is None:
            raise TrainingError("the model has no train block, and so no gradients")
        data.require(self.spec.stages[-1].needs, "the objective")
        self.check_clamps(data)
        clock = self.outside_training(seed)
        chains = self.spec.stages[-1].first_chains
        kept = {name: self.state[name] for name in (chains.needs if chains else ()) if name in self.state}
        started = self.start_chains(self.spec.stages[-1], data, np.arange(data.rows), clock) if data.rows else []
        try:
            means = self._without_clamps(routine, self.means_of(routine, data, clock), data)
        finally:
            for name in started:
                del self.state[name]
            self.add_missing(kept)
        self.check_precisions(means.values())
        return {name: np.array(mean, self.spec.real) for name, mean in means.items()}


def run_all_rows(job: Job, clock: Clock, rows: int) -> Job:
    job.begin(None)
    job.run(clock, 0, rows)
    return job


def _require_one(routine: Routine, data: Dataset) -> None:
    """Data that gives no result, or none that depends on it, was surely not meant."""
    wanted = {name: names for name, names in routine.needs.items() if names or not data.strangers}
    if not any(data.has(names) for names in wanted.values()):
        for name, names in wanted.items():
            data.require(names, f"'{name.partition('/')[0]}'")
