"""What a sweep finds: each run's result, and the table that ranks the grid."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from backpass.base.errors import TrainingError
from backpass.model import Model


@dataclass(frozen=True)
class RunResult:
    consts: dict[str, Any]  # its place in the grid
    seed: int
    values: dict[str, float] = field(default_factory=dict)  # the loss and the metrics that it ends with
    diverged: str | None = None  # how, if it did


@dataclass(frozen=True)
class Row:
    """One place in the grid, over all its seeds. Runs that diverged are left out of the figures."""

    consts: dict[str, Any]
    runs: list[RunResult]

    @property
    def diverged(self) -> int:
        return sum(run.diverged is not None for run in self.runs)

    def _columns(self) -> dict[str, list[float]]:
        results = [run.values for run in self.runs if run.diverged is None]
        return {name: [values[name] for values in results] for name in (results[0] if results else ())}

    @cached_property
    def mean(self) -> dict[str, float]:
        return {name: sum(column) / len(column) for name, column in self._columns().items()}

    @cached_property
    def spread(self) -> dict[str, float]:
        """Each sample standard deviation, which is NaN for one run."""
        return {
            name: statistics.stdev(column) if len(column) > 1 and math.isfinite(self.mean[name]) else math.nan
            for name, column in self._columns().items()
        }

    def cell(self, name: str) -> str:
        mean, spread = self.mean.get(name), self.spread.get(name, math.nan)
        return "-" if mean is None else f"{mean:.4g}" + f" ± {spread:.2g}" * math.isfinite(spread)


@dataclass(frozen=True)
class Goal:
    name: str
    maximize: bool

    def cost(self, values: Mapping[str, float]) -> float:
        value = values.get(self.name, math.nan)
        return math.inf if math.isnan(value) else -value if self.maximize else value

    def of_run(self, run: RunResult) -> tuple[bool, float]:
        return run.diverged is not None, self.cost(run.values)

    def of_row(self, row: Row) -> tuple[int, float]:
        """Constants that diverge for some seeds are not made good by the others."""
        return row.diverged, self.cost(row.mean)


class Sweep:
    def __init__(
        self, table: list[Row], goal: Goal, validated: bool, warnings: list[str], model_of: Callable[[RunResult], Model]
    ) -> None:
        self.table, self.validated, self.warnings = table, validated, warnings
        self._goal, self._model_of = goal, model_of

    @property
    def best_run(self) -> RunResult:
        """The best seed of the first row."""
        run = min(self.table[0].runs, key=self._goal.of_run)
        if run.diverged is not None:
            raise TrainingError(f"every run diverged; in the first, {run.diverged}")
        return run

    @cached_property
    def best(self) -> Model:
        """The model that `best_run` trained."""
        return self._model_of(self.best_run)

    def cells(self) -> list[Sequence[str]]:
        """The table as text, with a heading."""
        names = list(dict.fromkeys([self._goal.name, *(name for row in self.table for name in row.mean)]))
        lines: list[Sequence[str]] = [
            ["rank", *self.table[0].consts, *("valid_" * self.validated + n for n in names), ""]
        ]
        for rank, row in enumerate(self.table, 1):
            note = f"{row.diverged} of {len(row.runs)} diverged" * bool(row.diverged)
            lines.append([str(rank), *map(str, row.consts.values()), *map(row.cell, names), note])
        return lines
