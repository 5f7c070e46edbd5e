"""Trains a grid of constants and seeds, and ranks it."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from dataclasses import replace
from typing import Any

from backpass.base.atomic import StrPath
from backpass.base.errors import Error
from backpass.building import build
from backpass.compiler.pipeline import Request
from backpass.data.intake import Data, Values, with_form_taken
from backpass.model import Model
from backpass.runtime.devices import find_device
from backpass.runtime.ranks.ending import failing_together
from backpass.runtime.ranks.world import world
from backpass.runtime.saved import is_saved_model
from backpass.sweeps.grid import points_of, seeds_of
from backpass.sweeps.ledger import Ledger
from backpass.sweeps.meetings import Meetings, began_measuring_all_rows
from backpass.sweeps.plan import Plan
from backpass.sweeps.results import Goal, RunResult, Sweep
from backpass.sweeps.training import train


@failing_together()
def sweep(
    model: StrPath,
    data: Data | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    seeds: int | Iterable[int] = 1,
    *,
    valid: Data | None = None,
    minimize: str | None = None,
    maximize: str | None = None,
    checkpoint: StrPath | None = None,
    resume: bool = True,
    progress: Callable[[float], object] | None = None,
    device: str = "auto",
    dtype: Any = None,
    consts: Values | None = None,
    schedule: str | None = None,
    **settings: Any,
) -> Sweep:
    """Trains each combination of the `grid`'s constants with each seed. `model` is a file, or lines of source.

    A sweep saves itself in its `checkpoint`, and with `resume` goes on from there if that exists. `progress` is given
    the share that is done, and may raise KeyboardInterrupt to save and stop. Settings replace the model's own.
    """
    if minimize and maximize:
        raise Error("a sweep is ranked by one result: give minimize or maximize, not both")
    data, valid = with_form_taken({} if data is None else data, valid, settings)
    goal, found, seeds = Goal(maximize or minimize or "loss", bool(maximize)), find_device(device), seeds_of(seeds)
    ledger = Ledger(points_of(grid or {}, consts or {}, len(seeds)), seeds, goal)
    request = Request(*_source(model), build.as_sources(consts), dtype=build.dtype_name(dtype or "float32"))
    ledger.measures_all_rows = checkpoint is not None and resume and began_measuring_all_rows(checkpoint)
    plan = Plan(replace(request, profile=build.profile_of(found, schedule)), ledger, data, valid, settings)
    meetings = Meetings(ledger, checkpoint, plan.terms() if checkpoint is not None or world().size > 1 else {})
    meetings.begin(resume)
    waiting = [number for number, entry in enumerate(ledger.entries) if entry.result is None]
    mine = waiting[world().rank :: world().size]
    with closing(train(plan.tasks, mine, ledger, found)) as steps:
        meetings.see_through(steps, progress)
    ranked = ledger.ranked()

    def best(_: RunResult) -> Model:
        return plan.model(ranked[0], found, ledger.entries[ledger.best_of[ranked[0]]].state)

    return Sweep([ledger.row(point) for point in ranked], goal, plan.is_validated, plan.warnings, best)


def _source(model: StrPath) -> tuple[str, str]:
    if isinstance(model, str) and "\n" in model:
        return model, "<model>"
    if is_saved_model(model):
        raise Error(f"{model} is a saved model, but each run of a sweep starts from new weights; give the model file")
    return build.read_source(model), str(model)
