"""Sizes a work-group's tile from a phase's shape and the device's limits.

At ordinary sizes a step waits on launches and on memory, not on arithmetic, so the costs here are mostly latencies.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from backpass.compiler.targets.opencl.phases.layout import Lanes
from backpass.compiler.targets.opencl.phases.phase import Phase
from backpass.compiler.targets.opencl.profile import Machine, ceil_div

# In one compute unit's cycles.
MEMORY_LATENCY = 500
BARRIER = 40
MULTIPLY_ADDS_PER_CYCLE, LOCAL_LOADS_PER_CYCLE, GLOBAL_LOADS_PER_CYCLE = 128, 64, 16
LOADS_IN_FLIGHT = 4  # for each item
GROUPS_AT_ONCE = 2  # on one compute unit
MOST_GROUPS_PER_UNIT = 16
PADDING = 4  # between the lines of a staged operand, so that a column does not lie in one bank


@dataclass(frozen=True)
class GroupTile:
    """How work-groups take a phase."""

    groups: int = 1
    slices: int = 1  # of each result's terms, each summed by a thread of its own: split-K
    staged: tuple[int, int] | None = None  # a product's tile of M by N, whose operands pass through local memory
    each: tuple[int, int] = (1, 1)  # one thread's share of it
    depth: int = 1  # terms staged at a time
    lines_at_once: int = 1  # of each thread's share, on their way to the epilogue
    cycles: float = 0

    def __str__(self) -> str:
        words = ["tiles of {} x {}, {} x {} in registers".format(*self.staged, *self.each)] if self.staged else []
        return ", ".join(words + [f"summed in {self.slices} slices"] * (self.slices > 1))


class _Work(NamedTuple):
    """All that a tile depends on."""

    outputs: int
    terms: int
    operands: int
    accesses: int
    lanes_hold_terms: bool
    is_scatter: bool
    matrix: tuple[int, int] | None  # a product's M and N


def best_tile(phase: Phase, lanes: Lanes, sizes: Mapping[int, int], units: int, machine: Machine) -> GroupTile:
    """On so many compute units, for these lengths of the rows and of any axis that is cut."""

    def size(axes: list[int]) -> int:
        return math.prod(sizes.get(axis) or phase.extents[axis] for axis in axes)

    groups = phase.groups(lanes.axis) if phase.is_product else None
    work = _Work(
        size(phase.output_axes),
        size(phase.reduced_axes),
        len(phase.reduction.operands) if phase.reduction else 0,
        len(phase.reads) + len(phase.stores),
        lanes.summed is not None,
        phase.is_scatter,
        (size(groups.m), size(groups.n)) if groups and groups.m and groups.n else None,
    )
    return _best_tile(work, units, machine)


@lru_cache(maxsize=1024)
def _best_tile(work: _Work, units: int, machine: Machine) -> GroupTile:
    items = machine.profile.group_items
    if work.is_scatter:
        groups = min(ceil_div(work.outputs, items), units)
        waiting = (work.terms + 1) * MEMORY_LATENCY / LOADS_IN_FLIGHT
        return GroupTile(groups, cycles=work.outputs / groups / GLOBAL_LOADS_PER_CYCLE + waiting)
    candidates = list(_sliced_tiles(work, items, units))
    if work.matrix:
        candidates += _staged_tiles(machine, *work.matrix, work.terms, work.outputs // math.prod(work.matrix), units)
    best = min(candidates, key=lambda tile: tile.cycles)
    return replace(best, groups=min(best.groups, units * MOST_GROUPS_PER_UNIT))


def _cycles(tiles: int, units: int, work: float, waiting: float) -> float:
    """A unit does its groups' work one after another, and waits for several at once."""
    return ceil_div(tiles, units) * work + ceil_div(tiles, units * (GROUPS_AT_ONCE if units > 1 else 1)) * waiting


def _powers_of_two(most: int) -> list[int]:
    return [2**power for power in range(most.bit_length())]


def _sliced_tiles(work: _Work, items: int, units: int) -> Iterator[GroupTile]:
    """Each result's terms are dealt out to some items, whose totals are then added in a fixed order."""
    for slices in _powers_of_two(min(items, work.terms)):
        width = min(items // slices, work.outputs)
        tiles, each = ceil_div(work.outputs, items // slices), ceil_div(work.terms, slices)
        # Items that read far apart use only a part of each line of memory that they fetch.
        waste = max(1, 8 / (slices if work.lanes_hold_terms else width))
        loading = width * (work.terms * work.operands * waste + work.accesses) / GLOBAL_LOADS_PER_CYCLE
        waiting = (1 + bool(work.operands) * ceil_div(each, LOADS_IN_FLIGHT)) * MEMORY_LATENCY
        waiting += (slices > 1) * (2 * BARRIER + 4 * slices)
        yield GroupTile(tiles, slices=slices, cycles=_cycles(tiles, units, loading, waiting))


def _staged_tiles(
    machine: Machine, height: int, width: int, terms: int, copies: int, units: int
) -> Iterator[GroupTile]:
    """Both operands pass through local memory. A small tile's spare items split the sum, so more groups have work."""
    profile, items = machine.profile, machine.profile.group_items
    # Half of the local memory, so that a second group fits beside the first.
    capacity = min(profile.local_bytes, 49152) // 2 // machine.item_bytes
    for rows in _powers_of_two(min(128, 2 * height - 1)):
        for columns in _powers_of_two(min(128, 2 * width - 1)):
            for side in (1, 2, 4, 8)[: 4 if machine.item_bytes == 4 else 3]:
                each = (min(side, rows), min(side, columns))
                threads = rows * columns // math.prod(each)
                slices, line = items // threads, rows + columns + 2 * PADDING
                depths = [d for d in _powers_of_two(min(capacity // line, 2 * terms - 1)) if d >= slices]
                if (
                    not slices
                    or not depths
                    or items * each[1] > capacity
                    or rows * columns > (profile.tuning.tile_elements or 2**14)
                ):
                    continue
                steps, depth = ceil_div(terms, depths[-1]), depths[-1]
                multiplying = max(rows * columns / MULTIPLY_ADDS_PER_CYCLE, threads * sum(each) / LOCAL_LOADS_PER_CYCLE)
                work = steps * depth * (multiplying + (rows + columns) / GLOBAL_LOADS_PER_CYCLE)
                work += (
                    items * math.prod(each) * 2 / LOCAL_LOADS_PER_CYCLE + rows * columns * 4 / GLOBAL_LOADS_PER_CYCLE
                )
                fetches = ceil_div(depth * (rows + columns), items * 2 * LOADS_IN_FLIGHT)
                waiting = steps * (fetches * MEMORY_LATENCY + 2 * BARRIER) + MEMORY_LATENCY + 4 * slices
                tiles = copies * ceil_div(height, rows) * ceil_div(width, columns)
                lines_at_once = max(n for n in _powers_of_two(each[0]) if items * n * each[1] <= capacity)
                cycles = _cycles(tiles, units, work, waiting)
                yield GroupTile(tiles, slices, (rows, columns), each, depth, lines_at_once, cycles)
