"""The one training loop, run by every rank at once.

The steps exchange their own sums. What is left is to make every decision of the loop come out the same on all ranks,
so they share their first state, their reports, and the time.
"""

import time
from collections.abc import Generator, Iterable, Mapping
from typing import Any

import numpy as np

from backpass.base.errors import Error
from backpass.base.functions import Array
from backpass.runtime.core.clock import Clock
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.engine import Engine, Job, Sums
from backpass.runtime.core.loop import Progress
from backpass.runtime.core.run import Run
from backpass.runtime.core.spec import ModelSpec, Routine
from backpass.runtime.ranks.rows import own_part
from backpass.runtime.ranks.world import world
from backpass.runtime.running.recovery import RecoveringTrainer

ROWS_COMPARED = 16


def require_same(what: str, value: object) -> None:
    values = world().gather(value)
    if odd := [rank for rank, other in enumerate(values) if other != values[0]]:
        raise Error(f"ranks that train together need the same {what}, but rank {odd[0]} differs from rank 0")


class RankTrainer(RecoveringTrainer):
    def __init__(self, spec: ModelSpec, engine: Engine) -> None:
        super().__init__(Run(spec, RankEngine(engine)), timer=lambda: world().from_first(time.perf_counter()))

    def fit(
        self,
        given: Mapping[str, Any] | Dataset,
        valid: Mapping[str, Any] | Dataset | None = None,
        only: str | None = None,
        watched: bool = False,
        settings: Mapping[str, Any] | None = None,
        resume: bool = False,
    ) -> Generator[Progress, None, None]:
        ranks, state = world(), self.run.state
        require_same("settings", (valid is None, only, settings, resume))
        first = ranks.from_first(dict(state) if ranks.rank == 0 else {})
        if ranks.rank:
            state.clear()
            state.update(first)
        del first  # else the first weights stay in memory for the whole fit
        yield from super().fit(given, valid, only, any(ranks.gather(watched)), settings, resume)


class RankEngine:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.state, self.snapshot = engine, engine.state, engine.snapshot

    def job(self, routine: Routine, data: Dataset, batch: int | None, training: bool = False) -> Job:
        some = data.take(np.linspace(0, data.rows - 1, ROWS_COMPARED).astype(int))
        require_same("rows (each is given all of them)", (data.rows, [some.array(key).tolist() for key in data.given]))
        job = self.engine.job(routine, data, batch, training)
        return job if training else RankJob(job, routine.whole_batch)

    def is_finite(self, names: Iterable[str]) -> bool:
        return all(world().gather(self.engine.is_finite(names)))


class RankJob:
    """Outside training, each rank takes a part of the rows, unless they form one batch."""

    def __init__(self, job: Job, whole_batch: bool) -> None:
        self.job, self.whole_batch = job, whole_batch
        self.seconds_per_step, self.begin, self.outputs = job.seconds_per_step, job.begin, job.outputs

    def run(self, clock: Clock, start: int, stop: int) -> None:
        if rows := range(start, stop) if self.whole_batch else own_part(start, stop):
            self.job.run(clock, rows.start, rows.stop)

    @np.errstate(all="ignore")
    def sums(self) -> Sums:
        totals: dict[str, Array] = {}
        for part in world().gather(self.job.sums()())[: 1 if self.whole_batch else None]:
            totals |= {name: totals.get(name, 0) + value for name, value in part.items()}
        return lambda: totals
