"""Searches for a tuning that trains one model clearly faster than the scheduler's own choices do."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backpass.base.errors import DeviceError
from backpass.building.kept_tunings import remember
from backpass.compiler import pipeline
from backpass.compiler.targets.opencl.profile import Tuning
from backpass.tuning.candidates import Candidate, neighbours
from backpass.tuning.trials import Trials
from backpass.tuning.workload import Setup, trial_rows

CLEARLY = 0.95  # of the default's time
WRONG = "its results differ from the default's"


@dataclass(frozen=True)
class Outcome:
    candidates: list[Candidate]  # the default first
    winner: Candidate
    path: Path


def tune(setup: Setup, tell: Callable[[str], object] = lambda message: None) -> Outcome:
    request, found, data = setup
    assert request.profile
    default = Candidate.compiled(request, {})
    batch = max(stage.batch for stage in default.spec.stages)
    search = _Search(request, Trials(found, default, trial_rows(default.spec, data)), [default], tell)
    tell(f"device: {found.label}")
    for changes in neighbours(request.profile, batch, has_real_rows=data is not None):
        search.enter(changes)
    winner = search.winner()
    return Outcome(search.candidates, winner, remember(request, found, Tuning(**winner.changes)))


@dataclass
class _Search:
    request: pipeline.Request
    trials: Trials
    candidates: list[Candidate]
    tell: Callable[[str], object]

    def enter(self, changes: dict[str, Any]) -> list[Candidate]:
        """The new candidate, unless it is a repeat or has a fault."""
        candidate = Candidate.compiled(self.request, changes)
        if any(candidate.steps == other.steps for other in self.candidates):
            return []
        self.tell(f"checking {candidate.title}")
        self.candidates.append(candidate)
        return [candidate] if _passes(candidate, self.trials.trains_alike) else []

    def winner(self) -> Candidate:
        """The best of many is often just lucky, so it must win a second race."""
        leaders = self._leaders([each for each in self.candidates[1:] if not each.fault])
        if not leaders:
            return self.trials.default
        together = {knob: value for leader in reversed(leaders) for knob, value in leader.changes.items()}
        finalists = self._leaders(leaders + self.enter(together))
        return next((each for each in finalists if _passes(each, self.trials.predicts_alike)), self.trials.default)

    def _leaders(self, candidates: list[Candidate]) -> list[Candidate]:
        """Those that are clearly faster than the default, the fastest first."""
        default = self.trials.default
        self.tell(f"timing the default and {len(candidates)} more")
        self.trials.race([default, *candidates])
        leaders = [each for each in candidates if is_clearly_faster(each.seconds, default.seconds)]
        return sorted(leaders, key=lambda each: statistics.median(each.seconds))


def is_clearly_faster(seconds: list[float], default: list[float]) -> bool:
    """By a margin in the median round, and by something in all rounds but one."""
    ratios = sorted(own / other for own, other in zip(seconds, default, strict=True))
    return statistics.median(ratios) <= CLEARLY and ratios[-2] < 1


def _passes(candidate: Candidate, check: Callable[[Candidate], bool]) -> bool:
    try:
        candidate.fault = None if check(candidate) else WRONG
    except DeviceError as error:
        candidate.fault = str(error)
    return candidate.fault is None
