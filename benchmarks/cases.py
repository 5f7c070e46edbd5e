"""What the harness needs from a case of any family, and how long a case trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, Self

import numpy as np

from benchmarks.contenders import Contender, Setup

EPOCHS = 3
WIDTHS_AND_BATCH = r"([1-9]\d*(?:-[1-9]\d*)+)@([1-9]\d*)"

# A turn does about this much arithmetic at most, so that a wide network takes a second and not a minute.
FLOPS_PER_TURN = 1.7e11
TRIALS_PER_TURN = 12  # a turn is so much shorter in the search for a peer's fastest variant
UPDATE_FLOPS = 200  # about the arithmetic that takes as long as one weight's update, which waits for memory

Arguments = tuple[np.ndarray | dict[str, np.ndarray], ...]  # of a fit


class Workload(ABC):
    batch: int
    steps_per_epoch: int
    fits_per_turn: int
    package = ""  # within `contenders`
    traits: frozenset[str] = frozenset()  # words that decide who takes part
    images = ""  # the data set's name, where it is not the usual one
    searches_variants = True  # else each contender takes its first choices
    prefers_one_thread = False  # for a peer, where there is no search

    @abstractmethod
    def data(self, images: np.ndarray, labels: np.ndarray) -> Arguments:
        """Rows made from these images. A contender's process cuts or repeats them to the case's `rows`."""

    def score(self, outcome: Any, x: np.ndarray) -> float | None:
        """How well a fit has trained, from what it returned. This is not timed."""
        return outcome

    def module(self, contender: Contender) -> str | None:
        """The contender's module for this case, unless it cannot take part."""
        if contender.needs <= self.traits and not contender.lacks & self.traits:
            return next((name for name in contender.modules if name.rpartition(".")[0] == self.package), None)
        return None

    def tries_one_thread(self, contender: Contender) -> bool:
        return True

    def new_fit(self, module: ModuleType, setup: Setup, variant: dict[str, object]) -> Callable:
        return module.trainer(self, setup, **variant)

    def shortened(self) -> Self:
        """The same case, for long enough to tell a peer's variants apart."""
        return self

    @property
    def steps_per_fit(self) -> int:
        return EPOCHS * self.steps_per_epoch

    @property
    def rows(self) -> int:
        return self.steps_per_epoch * self.batch


@dataclass(frozen=True)
class ShapedWorkload(Workload):
    """A case of any widths, which trains for as long as its arithmetic allows."""

    flops_per_turn: float = field(default=FLOPS_PER_TURN, kw_only=True)

    fewest_steps = 10  # in an epoch

    @property
    @abstractmethod
    def step_cost(self) -> int:
        """In floating-point operations, roughly."""

    def shortened(self) -> Self:
        return replace(self, flops_per_turn=self.flops_per_turn / TRIALS_PER_TURN)

    @property
    def steps_per_epoch(self) -> int:
        return min(max(self._affordable_steps // EPOCHS, self.fewest_steps), 100)

    @property
    def fits_per_turn(self) -> int:
        """Short fits are repeated, since the first after a pause meets cold caches."""
        return min(max(self._affordable_steps // self.steps_per_fit, 1), 3)

    @property
    def _affordable_steps(self) -> int:
        return int(self.flops_per_turn / self.step_cost)
