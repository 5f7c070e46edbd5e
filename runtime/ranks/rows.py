"""A NumPy step on one rank's part of each batch. Kernels pick the same rows for themselves."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.base.functions import Array
from backpass.runtime.core.clock import Clock
from backpass.runtime.ranks.world import world


def own_part(start: int, stop: int) -> range:
    ranks = world()
    return range(*(start + (stop - start) * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1)))


@dataclass(frozen=True)
class RankClock(Clock):
    """A rank with no `own_rows` runs one row all the same, so that no array is empty."""

    own_rows: int = 1
    all_rows: int = 1

    @staticmethod
    def over_ranks(packed: Array) -> Array:
        total = np.ascontiguousarray(packed)
        world().add_up(total)
        return total


def on_own_rows(step: Callable[..., Any]) -> Callable[..., Any]:
    def run(state: Mapping[str, Array], batch: dict[str, Array], clock: Clock) -> Any:
        own = own_part(0, clock.rows)
        rows = max(len(own), 1)
        now = RankClock(**vars(clock) | {"first_row": own.start, "rows": rows}, own_rows=len(own), all_rows=clock.rows)
        return step(state, {name: array[own.start : own.start + rows] for name, array in batch.items()}, now)

    return run
