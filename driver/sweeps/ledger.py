"""Where each run of a sweep stands, in memory and in the file that the sweep resumes from."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from backpass.base.atomic import StrPath
from backpass.base.errors import DataError, Error
from backpass.base.functions import Array
from backpass.runtime.saved import SavedModel, read_saved, write_saved
from backpass.sweeps.results import Goal, Row, RunResult


@dataclass(frozen=True)
class Entry:
    result: RunResult | None = None  # once it has ended
    state: dict[str, Array] | None = None  # while it trains, and afterwards as long as it could be the best


class Ledger:
    """Runs are numbered through the seeds of the grid's first point, then those of its second, and so on."""

    def __init__(self, points: Sequence[dict[str, Any]], seeds: Sequence[int], goal: Goal) -> None:
        self.points, self.seeds, self.goal = points, seeds, goal
        self.entries = [Entry()] * (len(points) * len(seeds))
        self.news: set[int] = set()  # what the other ranks have not been told
        self.best_of: dict[int, int] = {}  # each point's best run so far
        self._ended: list[dict[int, RunResult]] = [{} for _ in points]
        self._leader: int | None = None  # among the points whose runs have all ended
        self.measures_all_rows = False  # for a table's fills, as a sweep that began in format 1 goes on doing

    def place(self, number: int) -> tuple[int, int]:
        """A run's point and its seed."""
        return number // len(self.seeds), self.seeds[number % len(self.seeds)]

    def end(self, number: int, values: dict[str, float], diverged: str | None, state: dict[str, Array] | None) -> None:
        point, seed = self.place(number)
        self.enter(number, Entry(RunResult(self.points[point], seed, values, diverged), state))

    def enter(self, number: int, entry: Entry) -> None:
        """Weights that can no longer be the best are let go, so memory does not grow with the grid."""
        self.entries[number], point = entry, self.place(number)[0]
        self.news.add(number)
        if entry.result is None:
            return
        ended = self._ended[point]
        ended[number] = entry.result
        rivals = {number, self.best_of.get(point, number)}
        self.best_of[point], *beaten = sorted(rivals, key=lambda run: (self.goal.of_run(ended[run]), run))
        if len(ended) == len(self.seeds):
            rivals = {point, point if self._leader is None else self._leader}
            self._leader, *others = sorted(rivals, key=self._rank)
            beaten += [self.best_of[other] for other in others]
        for run in beaten:
            self.entries[run] = replace(self.entries[run], state=None)

    def row(self, point: int) -> Row:
        return Row(self.points[point], [result for _, result in sorted(self._ended[point].items())])

    def _rank(self, point: int) -> tuple[int, float, int]:
        return *self.goal.of_row(self.row(point)), point

    def ranked(self) -> list[int]:
        return sorted(range(len(self.points)), key=self._rank)

    def save(self, path: StrPath, terms: Mapping[str, Any]) -> None:
        """`terms` is all that decides the sweep, as JSON."""
        numbered = list(enumerate(self.entries))
        tensors = {f"{n}/{name}": array for n, entry in numbered for name, array in (entry.state or {}).items()}
        results = [[n, entry.result.values, entry.result.diverged] for n, entry in numbered if entry.result]
        command: dict[str, Any] = {"sweep": terms, "results": results, "digest": _digest(results, tensors)}
        command["measures_all_rows"] = self.measures_all_rows
        write_saved(path, SavedModel("", "", {}, "", tensors, command=command))

    def restore(self, path: StrPath, terms: Mapping[str, Any]) -> None:
        saved = read_saved(path, may_be_sweep=True)
        if not isinstance(began := saved.command.get("sweep"), dict):
            raise DataError(f"{path} was not written by a sweep, so there is none to resume")
        if saved.command.get("digest") != _digest(saved.command.get("results"), saved.state):
            raise DataError(f"{path} is damaged: it is not what the sweep wrote")
        if changed := [what for what, now in terms.items() if began.get(what) != now]:
            raise Error(f"cannot resume {path}: it began with another {' and another '.join(changed)}")
        states: dict[int, dict[str, Array]] = {}
        for key, array in saved.state.items():
            number, name = key.split("/", 1)
            states.setdefault(int(number), {})[name] = array
        for ended, values, diverged in saved.command["results"]:
            self.end(ended, values, diverged, states.pop(ended, None))
        for training, state in states.items():
            self.enter(training, Entry(state=state))


def measures_all_rows(path: StrPath) -> bool:
    return bool(read_saved(path, may_be_sweep=True).command.get("measures_all_rows", True))


def _digest(results: object, tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(results).encode())
    for name in sorted(tensors):
        digest.update(ascii((name, tensors[name].shape, tensors[name].dtype.str)).encode() + tensors[name].tobytes())
    return digest.hexdigest()
