"""Gives every stored value its place. All of it is allocated once, as a few large buffers."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from backpass.compiler.ir.index import UNBOUNDED, Index, flat_index
from backpass.compiler.ir.leaves import Constant, Input, Variable
from backpass.compiler.ir.movement import resized
from backpass.compiler.ir.node import Node, Shape
from backpass.compiler.targets.opencl.lowering.primitives import (
    Copy,
    Partial,
    Place,
    RunningSum,
    is_exchanged,
    is_row_major,
    last_axis,
    place_of,
    squeezed,
)
from backpass.compiler.targets.opencl.phases.expressions import ROWS, Load
from backpass.compiler.targets.opencl.phases.layout import Layouts, run_of
from backpass.compiler.targets.opencl.phases.phase import Operand
from backpass.compiler.targets.opencl.planning.reuse import Need, tenants
from backpass.compiler.targets.opencl.planning.tasks import Task, Team
from backpass.compiler.targets.opencl.planning.waves import Waves
from backpass.compiler.targets.opencl.profile import Machine, ceil_div

GAP_ELEMENTS = 1024
WORTH_A_GAP = 2**15  # elements in a range of whole panels; a longer one has few ends for its length


@dataclass(frozen=True)
class Home:
    """An array stored as [panel][row][its other axes][position in the panel], padded to whole vectors.

    The arena is `state`, `sums`, `shared` for other values that all rows share, or `block` for a block's own.
    """

    arena: str
    offset: int
    shape: Shape  # without axes of size 1
    rows: int  # 0 if all rows share it
    vector_axis: int | None
    panel: int
    lanes: int
    copies: int = 1  # one for each part of a step, one after another
    gap_axis: int | None = None  # along which each part's range is followed by a panel's length of padding

    @property
    def other_sizes(self) -> list[int]:
        return [self.rows] * bool(self.rows) + [n for axis, n in enumerate(self.shape) if axis != self.vector_axis]

    @property
    def size(self) -> int:
        """Of one copy."""
        if self.vector_axis is None or self.vector_axis == ROWS:
            return ceil_div(max(self.rows, 1), self.lanes) * self.lanes if self.rows or self.copies > 1 else 1
        return ceil_div(self.shape[self.vector_axis], self.panel) * self.panel * math.prod(self.other_sizes)

    @property
    def stride(self) -> int:
        """From one copy to the next."""
        return self.size + GAP_ELEMENTS * (self.copies > 1)

    def address(self, row: Index, at: list[Index]) -> Index:
        if self.vector_axis is None or self.vector_axis == ROWS:
            return (row if self.rows else Index()) + self.offset
        others = [row] * bool(self.rows) + [index for axis, index in enumerate(at) if axis != self.vector_axis]
        panel, position = Index(), at[self.vector_axis]
        if others and self.shape[self.vector_axis] > self.panel:
            panel, position = divmod(position, self.panel)
        return flat_index([panel, *others, position], [0, *self.other_sizes, self.panel]) + self.offset


@dataclass(frozen=True)
class Memory:
    homes: Mapping[Place, Home]
    nodes: Mapping[Place, Node]
    sizes: dict[str, int]  # of each arena
    inputs: dict[str, Node]
    outputs: dict[str, Node]
    parts: int
    by_rows: bool  # a GPU's tiles span many blocks, so there each row's values lie together

    def buffer(self, node: Node) -> str:
        if isinstance(node.op, Input):
            return f"input{list(self.inputs).index(node.op.name)}"
        if isinstance(node.op, Copy) and node.op.output is not None:
            return f"output{list(self.outputs).index(node.op.output)}"
        return self.homes[place_of(node)].arena

    def lies_along(self, operand: Operand, axis: int) -> bool:
        """Whether neighbours along a loop axis are neighbours in the memory that an operand is read from."""
        loads = [step for step in operand.steps if isinstance(step, Load) and not is_row_major(step.node)]
        homes = [self.homes[place_of(load.node)] for load in loads]
        runs = [(run_of(load, axis, home.lanes), home) for load, home in zip(loads, homes, strict=True)]
        return any(run and run.axis == home.vector_axis != ROWS for run, home in runs)

    def address(self, node: Node, row: Index, at: Sequence[Index], part: Index) -> Index:
        home = self.homes[place_of(node)]
        at = [index for index, size in zip(at, node.shape, strict=True) if size > 1]
        if home.gap_axis is not None:
            at[home.gap_axis] += Index.variable("part", self.parts) * 2 * home.lanes
        if self.by_rows and node.batched:
            return Index.of(f"(long){row} * BLOCK_SIZE", UNBOUNDED) + home.address(Index(), at)
        return home.address(row, at) + part * home.stride


def allocate(waves: Waves, layouts: Layouts, machine: Machine, team: Team) -> Memory:
    tasks = waves.tasks
    # Values that the ranks add up lie side by side, so that each exchange is of one piece of memory.
    exchanged = [node for together in waves.exchanges.values() for node in together]
    touched = [*exchanged, *(node for task in tasks for node in (*task.phase.reads, *task.phase.writes))]
    nodes = {place_of(node): node for node in reversed(touched) if not is_row_major(node)}
    homes = _homes(
        {place: nodes[place] for place in map(place_of, touched) if place in nodes}, tasks, layouts, machine, team
    )
    needs: dict[Place, Need] = {
        place: Need(home.arena, home.size, home)
        for place, home in homes.items()
        if isinstance(place, Node) and home.copies == 1 and home.size > 1 and not is_exchanged(place)
    }
    sizes = dict.fromkeys(("state", "sums", "shared", "block"), 0)
    for group in (*([place] for place in homes if place not in needs), *tenants(waves, needs)):
        arena, size = homes[group[0]].arena, max(homes[place].stride * homes[place].copies for place in group)
        # Scalars share cache lines, so that a core fetches many at once.
        offset = machine.vectors(sizes[arena]) * machine.lanes if size > 1 else sizes[arena]
        homes |= {place: replace(homes[place], offset=offset) for place in group}
        sizes[arena] = offset + size
    return Memory(
        homes,
        nodes,
        {arena: machine.vectors(size) * machine.lanes for arena, size in sizes.items()},
        {node.op.name: node for node in touched if isinstance(node.op, Input)},
        {node.op.output: node for node in touched if isinstance(node.op, Copy) and node.op.output is not None},
        team.workers,
        machine.is_gpu,
    )


def _homes(
    nodes: Mapping[Place, Node], tasks: list[Task], layouts: Layouts, machine: Machine, team: Team
) -> dict[Place, Home]:
    """As yet with no offsets."""
    # A row that is looked up at random should be one piece of memory.
    tables = {place_of(node) for task in tasks if task.phase.is_scatter for node in task.phase.writes}
    layouts = {**{task.phase.writes[0]: task.lanes.axis for task in tasks if task.splits_its_sum}, **layouts}
    owned, homes = _owned_axes(tasks), {}
    for place, node in nodes.items():
        shape, axis = squeezed(node.shape), layouts.get(place, last_axis(node))
        length = 1 if axis is None or axis == ROWS else shape[axis]
        panel = machine.vectors(length) * machine.lanes if place in tables else machine.panel(length)
        rows = (1 if machine.is_gpu else team.block_rows) * node.batched
        copies = team.workers if isinstance(node.op, Partial) else 1
        home = Home(_arena(place, node), 0, shape, rows, axis, panel, machine.lanes, copies)
        homes[place] = _with_gaps(home, owned.get(place), machine, team)
    return homes


def _owned_axes(tasks: list[Task]) -> dict[Place, int | None]:
    """For a place that is only ever touched by the owners of ranges of one axis, in whole panels, that axis."""
    axes: dict[Place, int | None] = {}
    for task in tasks:
        for place, axis in task.owned.items():
            is_in_panels = task.split == "ranges" and task.granule > 1 and axis != ROWS
            axes[place] = axis if is_in_panels and axes.get(place, axis) == axis else None
    return axes


def _with_gaps(home: Home, axis: int | None, machine: Machine, team: Team) -> Home:
    """Where two ranges meet, each core's prefetcher would take lines from the other core, at every step."""
    if axis is None or home.arena == "sums" or (axis == home.vector_axis and home.size > WORTH_A_GAP * team.workers):
        return home
    shape = resized(home.shape, axis, home.shape[axis] + team.workers * machine.widest_panel)
    return replace(home, shape=shape, gap_axis=axis)


def _arena(place: Place, node: Node) -> str:
    if isinstance(place, RunningSum):
        return "sums"
    return "state" if isinstance(place, Variable | Constant) else "block" if node.batched else "shared"
