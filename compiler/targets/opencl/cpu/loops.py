"""Sorts a task's axes into the groups that its loops count through."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from backpass.compiler.ir.index import Bound, Index, unflattened
from backpass.compiler.targets.opencl.cpu.halos import halo_of
from backpass.compiler.targets.opencl.lowering.primitives import is_row_major
from backpass.compiler.targets.opencl.phases.expressions import ROWS, Load, along, axes_in
from backpass.compiler.targets.opencl.planning.memory import Memory
from backpass.compiler.targets.opencl.planning.tasks import Task, Team
from backpass.compiler.targets.opencl.profile import Machine, ceil_div, shares

NARROW = 4  # vectors; a tile of a shorter axis goes on into the next axis of the N group


def steps_in(length: str, step: int) -> str:
    if length.isdigit():
        return str(ceil_div(int(length), step))
    return f"({length} + {step - 1}) / {step}" if step > 1 else length


@dataclass(frozen=True)
class Group:
    """Axes that one counter runs through, in elements or in vectors. Only the first may differ from call to call."""

    axes: tuple[int, ...] = ()
    inner: tuple[int, ...] = ()  # the lengths of the others
    lengths: tuple[int, ...] = (1,)  # that the whole may have
    here: str = "1"  # its length in this call

    @property
    def most(self) -> int:
        return max(self.lengths)

    def point(self, counter: Index) -> dict[int, Index]:
        return dict(zip(self.axes, unflattened(counter, self.inner), strict=False))

    def clamped(self, counter: Index) -> Index:
        """A block has room for all its rows, but past a part's range lies another's."""
        if ROWS in self.axes or self.here.isdigit():
            return counter.clamped(self.most)
        return Index.of(f"min({counter}, {self.here} - 1)", self.most - 1, counter.variables)

    def inside(self, corner: Index, size: int, offset: int) -> Index:
        """A place in a tile of this size. One past a ragged edge repeats the last, and its result is never used."""
        is_inside = all(not 0 < length % size <= offset for length in self.lengths)
        return corner + offset if is_inside else self.clamped(corner + offset)

    def extent_inside(self, corner: Index, size: int) -> str:
        """How much of a tile lies inside."""
        if self.here.isdigit() and self.most % size == 0:
            return str(size)
        return f"min({size}, {self.here} - {corner})" if corner.terms else f"min({size}, {self.here})"


@dataclass(frozen=True)
class Space:
    """What one call of a task works on: a block's `count` rows, and `owned` elements of the axis that is cut."""

    task: Task
    machine: Machine
    team: Team

    @property
    def cut(self) -> int | None:
        return self.task.strip_axis if self.task.strip else None if self.task.axis == ROWS else self.task.axis

    def lengths(self, axis: int) -> list[int]:
        if axis == ROWS:
            return [self.task.strip.length if self.task.strip and self.cut == ROWS else self.team.block_rows]
        task, extent = self.task, self.task.phase.extents[axis]
        ranges = shares(extent, self.team.workers if axis == task.axis else 1, task.granule)
        if task.strip and axis == task.strip_axis:
            ranges = [n for length in ranges for n in (min(length, task.strip.length), length % task.strip.length) if n]
        return sorted(set(ranges))

    def group(self, axes: list[int], lanes_axis: int | None = None) -> Group:
        if not axes:
            return Group()
        steps = [self.machine.lanes if axis == lanes_axis else 1 for axis in axes]
        inner = tuple(
            ceil_div(self.task.phase.extents[axis], step) for axis, step in zip(axes[1:], steps[1:], strict=True)
        )
        lengths, each = self.lengths(axes[0]), math.prod(inner)
        varies = lengths != [1] if axes[0] == ROWS else len(lengths) > 1
        first = steps_in("count" if axes[0] == ROWS != self.cut else "owned", steps[0])
        totals = tuple(ceil_div(length, steps[0]) * each for length in lengths)
        here = str(totals[0]) if not varies else first if each == 1 else f"{first} * {each}"
        return Group(tuple(axes), inner, totals, here)

    def last_run(self, axes: list[int]) -> list[int]:
        """The end of these axes that one counter can run through."""
        return axes[axes.index(self.cut) :] if self.cut in axes else axes


@dataclass(frozen=True)
class Loops:
    """A tile spans some of M and some vectors of N. The batch group's axes are plain loops around it."""

    space: Space
    batch: list[Group]
    m: Group
    n: Group
    k: list[Group]
    halo: list[Bound]


def loops_of(space: Space, memory: Memory) -> Loops:
    phase, lanes = space.task.phase, space.task.lanes
    n = [] if lanes.axis is None else [lanes.axis]
    m = [axis for axis in phase.output_axes if axis != lanes.axis]
    if lanes.transposes is not None:
        m = [lanes.transposes]
    elif phase.is_product:
        groups = phase.groups(lanes.axis)
        m = [axis for axis in groups.m or groups.batch if axis != lanes.axis]
        if n and n[0] in groups.n and lanes.summed is None and space.group(n, lanes.axis).most < NARROW:
            n = [axis for axis in groups.n if axis not in (ROWS, lanes.axis)] + n
    else:
        # Loops in loops cost less than a division for each element.
        while len(m) > 1 and not _is_regular(phase.accesses, space.group(space.last_run(m)), memory, space):
            m = m[1:]
    m, n = space.last_run(m), space.last_run(n)
    batch = [space.group([axis]) for axis in phase.output_axes if axis not in m + n]
    halo = halo_of(phase)
    k = [space.group(axes, lanes.summed) for axes in _coalesced(space, memory, axes_in(each.position for each in halo))]
    return Loops(space, batch, space.group(m), space.group(n, lanes.axis), k, halo)


def address(load: Load, point: Mapping[int, Index], memory: Memory, space: Space) -> Index:
    """With these counters, and any other left as it is."""
    at = [index.substituted({str(axis): index for axis, index in point.items()}) for index in load.at]
    return memory.address(load.node, point.get(ROWS, along(ROWS, space.lengths(ROWS)[0])), at, Index())


def _is_regular(loads: Iterable[Load], group: Group, memory: Memory, space: Space) -> bool:
    """Whether one step of a group's counter always adds the same to each address."""
    point = group.point(Index.variable("counter", group.most))
    return not any(
        is_row_major(load.node) or any(load.strays) or address(load, point, memory, space).stride("counter") is None
        for load in loads
        if load.axes.intersection(group.axes)
    )


def _coalesced(space: Space, memory: Memory, apart: frozenset[int]) -> list[list[int]]:
    """Reduced axes share a loop where that needs no division: where they lie one after another in every operand."""
    phase, groups = space.task.phase, list[list[int]]()
    terms = [step for operand in phase.reduction.operands for step in operand.steps] if phase.reduction else []
    for axis in phase.reduced_axes:
        joined = [*groups[-1], axis] if groups else []
        if joined and axis != space.cut and not {space.task.lanes.summed, *apart}.intersection(joined):
            loads = (step for step in terms if isinstance(step, Load))
            if _is_regular(loads, space.group(joined), memory, space):
                groups[-1] = joined
                continue
        groups.append([axis])
    return groups
