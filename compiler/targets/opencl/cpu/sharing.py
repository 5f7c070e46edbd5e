"""Shares each phase out along the first of some dimensions that it has, and estimates what a step then costs."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from backpass.compiler.ir.node import Node
from backpass.compiler.targets.opencl.lowering.primitives import Partial, Place, place_of, squeezed
from backpass.compiler.targets.opencl.phases.dimensions import Dimensions, parallel_axis
from backpass.compiler.targets.opencl.phases.expressions import ROWS, Load
from backpass.compiler.targets.opencl.phases.layout import Lanes, Layouts
from backpass.compiler.targets.opencl.phases.phase import Phase, halves
from backpass.compiler.targets.opencl.planning.tasks import Split, Task
from backpass.compiler.targets.opencl.planning.waves import in_waves
from backpass.compiler.targets.opencl.profile import Machine, ceil_div, shares

# In the cycles that the layout counts.
WORTH_SPLITTING = 500
WAVE = 2500
CROSSING = 24  # for a cache line that one core writes and another reads
RELOADING = 1.5  # a vector of weights, for one more block of rows
LINE_BYTES = 64
WORTH_A_WAVE = 20_000
WORTH_ACCUMULATING = 32  # terms, for each load and store of a total


class Along(NamedTuple):
    """Each part takes a range of a dimension: data parallelism along ROWS, and model parallelism along units."""

    dimension: Hashable
    with_sums: bool = True  # a sum along it is split too: split-K


#: Each part takes some tiles of every large product.
TILES = None
Way = Along | None


@dataclass(frozen=True)
class Strategy:
    order: tuple[Way, ...]
    workers: int
    block_rows: int


class Sharing:
    def __init__(self, phases: Mapping[Phase, Lanes], layouts: Layouts, machine: Machine, rows: int) -> None:
        self.phases, self.machine, self.rows = phases, machine, rows
        self.dimensions = dimensions = Dimensions(phases)
        in_lanes: list[tuple[Phase | Place, int | None]] = list(layouts.items())
        in_lanes += [
            (phase, axis) for phase, each in phases.items() for axis in (each.axis, each.summed, each.transposes)
        ]
        self._in_lanes = {dimensions.of(owner, axis) for owner, axis in in_lanes if axis is not None}
        products = [
            (phase, phase.groups(each.axis)) for phase, each in phases.items() if phase.batched and phase.is_product
        ]
        #: Dimensions that products treat as they do the rows, such as tokens.
        self.like_rows = {dimensions.of(phase, axis) for phase, groups in products for axis in groups.batch + groups.m}
        self._halves, self._task = cache(self._halved), cache(self._placed)

    def granule(self, dimension: Hashable) -> int:
        """No panel is cut."""
        return self.machine.widest_panel if dimension in self._in_lanes else 1

    def heaviest_dimensions(self, parts: int) -> list[Hashable]:
        cycles: dict[Hashable, float] = {}
        for phase, lanes in self.phases.items():
            for axis in range(len(phase.extents) if phase.is_product else 0):
                if self._can_own(phase, axis, parts):
                    dimension = self.dimensions.of(phase, axis)
                    cycles[dimension] = cycles.get(dimension, 0) + lanes.cycles * phase.rounds
        return sorted(cycles, key=lambda dimension: -cycles[dimension])

    def tasks(self, strategy: Strategy) -> list[Task]:
        tasks = []
        for phase, lanes in self.phases.items():
            split, axis = self._split(phase, lanes, strategy)
            if axis in phase.reduced_axes:
                first, second = self._halves(phase, strategy.workers, split == "blocks")
                tasks += [self._task(*first, split, axis), self._task(*second, *self._split(*second, strategy))]
            else:
                tasks.append(self._task(phase, lanes, split, axis))
        return tasks

    def cycles(self, strategy: Strategy) -> float:
        tasks = self.tasks(strategy)
        work = sum(self._work(task, strategy) * task.phase.rounds for task in tasks)
        if strategy.workers == 1:
            return work
        return work + WAVE * in_waves(tasks).per_step + CROSSING * self._crossing_lines(tasks, strategy)

    def _can_own(self, phase: Phase, axis: int, parts: int) -> bool:
        return phase.extents[axis] > (parts - 1) * self.granule(self.dimensions.of(phase, axis))

    def _halved(self, phase: Phase, parts: int, by_blocks: bool) -> tuple[tuple[Phase, Lanes], tuple[Phase, Lanes]]:
        (first, second), lanes = halves(phase, parts, by_blocks), self.phases[phase]
        for axis in range(len(phase.extents)):
            self.dimensions.join((first, axis), (phase, axis))
            self.dimensions.join((second, axis), (phase, axis))
        summing, joining = lanes.cycles - lanes.finishing + lanes.vectors, lanes.finishing + parts * lanes.vectors
        return (first, replace(lanes, cycles=summing)), (second, replace(lanes, summed=None, cycles=joining))

    def _placed(self, phase: Phase, lanes: Lanes, split: Split, axis: int | None) -> Task:
        granule = 1 if axis in (None, ROWS) else self.granule(self.dimensions.of(phase, axis or 0))
        return Task(phase, lanes, split, axis, granule)

    def _split(self, phase: Phase, lanes: Lanes, strategy: Strategy) -> tuple[Split, int | None]:
        if strategy.workers == 1 and self._can_accumulate(phase, strategy):
            return "blocks", ROWS
        for way in strategy.order if strategy.workers > 1 and not phase.is_scatter else ():
            if way is None:
                if phase.is_product and phase.shape and lanes.cycles > WORTH_A_WAVE:
                    return "tiles", None
                continue
            for axis in phase.output_axes + phase.reduced_axes * way.with_sums:
                if self.dimensions.of(phase, axis) == way.dimension:
                    if axis == ROWS:
                        return "blocks" if phase.batched or self._can_accumulate(phase, strategy) else "ranges", ROWS
                    if self._can_own(phase, axis, strategy.workers):
                        return "ranges", axis
        if phase.batched:
            return "blocks", ROWS
        return "tiles" if strategy.workers > 1 and phase.shape and lanes.cycles > WORTH_SPLITTING else "alone", None

    def _can_accumulate(self, phase: Phase, strategy: Strategy) -> bool:
        """Whether a sum over the rows has so many terms in a block that it pays to add each block's on its own."""
        if ROWS not in phase.reduced_axes or phase.is_scatter or phase.loop:
            return False
        has_many_pieces = phase.size(phase.reduced_axes) > 1 or self.rows > 2 * strategy.block_rows * strategy.workers
        return has_many_pieces and phase.size(phase.reduced_axes, strategy.block_rows) >= WORTH_ACCUMULATING

    def _work(self, task: Task, strategy: Strategy) -> float:
        """The cycles of the worker that has most."""
        phase, cycles, blocks = task.phase, task.lanes.cycles, ceil_div(self.rows, strategy.block_rows)
        if phase.reduction and phase.is_product and phase.batched:
            weights = sum(operand.node.size for operand in phase.reduction.operands if not operand.node.batched)
            cycles += blocks * RELOADING * weights / self.machine.lanes
        if task.axis == ROWS:
            return cycles * ceil_div(blocks, strategy.workers) / blocks
        if task.axis is not None:
            length = phase.extents[task.axis]
            return cycles * max(shares(length, strategy.workers, task.granule)) / length
        return cycles / strategy.workers if task.split == "tiles" else cycles

    def _crossing_lines(self, tasks: list[Task], strategy: Strategy) -> float:
        """How many cache lines one worker reads that another has written."""
        workers, is_one_block = strategy.workers, strategy.block_rows >= self.rows
        writers = {place_of(store.place.node): (task, store.place) for task in tasks for store in task.phase.stores}
        fetched: dict[Place, dict[Hashable, float]] = {}
        for task in tasks:
            for load in task.phase.loads:
                if (place := place_of(load.node)) not in writers:
                    continue
                writer, stored = writers[place]
                if writer is task and task.accumulates:
                    continue
                theirs, ours = _share(writer, stored, is_one_block), _share(task, load, is_one_block)
                if isinstance(load.node.op, Partial):
                    share = (workers - 1) / (1 if ours == "alone" else workers)
                elif theirs == ours and ours is not None:
                    continue
                else:
                    share = 1 if ours in (None, "alone") else 1 / workers
                    share *= 1 if theirs == "alone" else 1 - 1 / workers
                rounds = task.phase.rounds if writer.phase.loop else 1
                fetched.setdefault(place, {})[ours] = share * self._lines(load.node) * rounds
        # What is read whole is then at hand for any other reader.
        return sum(ways.get(None) or sum(ways.values()) for ways in fetched.values())

    def _lines(self, node: Node) -> float:
        *others, last = squeezed(node.shape) or (1,)
        elements = math.prod(others) * (max(last, self.machine.lanes) if node.size > 1 else 1)
        return max(1, elements * (self.rows if node.batched else 1) * self.machine.item_bytes / LINE_BYTES)


def _share(task: Task, access: Load, is_one_block: bool) -> Hashable:
    """The axis of a value along which each worker has its own piece. Tiles come close to having one."""
    if task.split == "alone" or (is_one_block and task.axis == ROWS):
        return "alone"
    return parallel_axis(task.phase, access, task.lanes.axis if task.split == "tiles" else task.axis)
