"""Checks the constants and seeds that a sweep is asked to try."""

import itertools
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from backpass.base.errors import Error
from backpass.building import build
from backpass.building.arguments import whole_number

MOST_RUNS = 100_000


def _listed(values: Iterable[Any]) -> list[Any]:
    return list(itertools.islice(values, MOST_RUNS + 1))


def seeds_of(seeds: int | Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        return list(range(whole_number("seeds", seeds, 1, MOST_RUNS + 1)))
    listed = [whole_number("seed", seed, 0, 2**64) for seed in _listed(seeds)]
    if not listed or len(set(listed)) < len(listed):
        raise Error("a sweep needs at least one seed, and each only once")
    return listed


def points_of(grid: Mapping[str, Iterable[Any]], fixed: Collection[str], seeds: int) -> list[dict[str, Any]]:
    axes = {}
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Iterable) or not (listed := _listed(values)):
            raise Error(f"the grid needs a list of values for '{name}', but has {values!r}")
        if len({build.as_source(name, value) for value in listed}) < len(listed):
            raise Error(f"the grid has one value of '{name}' twice")
        if name in fixed:
            raise Error(f"'{name}' is in the grid, and so cannot also be set to one value")
        axes[name] = listed
    if seeds * math.prod(map(len, axes.values())) > MOST_RUNS:
        raise Error(f"a sweep has at most {MOST_RUNS:,} runs; try fewer values or seeds")
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]
