"""The form that each stored value has in memory, and the arena that it lies in."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from backpass.compiler.ir.index import Index, flat_index
from backpass.compiler.ir.leaves import Constant, Variable
from backpass.compiler.ir.movement import resized
from backpass.compiler.ir.node import Node, Shape
from backpass.compiler.targets.opencl.lowering.primitives import (
    Partial,
    Place,
    RunningSum,
    last_axis,
    place_of,
    squeezed,
)
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.phases.layout import Layouts
from backpass.compiler.targets.opencl.planning.tasks import Strip, Task, Team
from backpass.compiler.targets.opencl.planning.waves import Waves
from backpass.compiler.targets.opencl.profile import Machine, ceil_div

GAP_ELEMENTS = 1024
WORTH_A_GAP = 2**15  # elements in a range of whole panels; a longer one has few ends for its length


@dataclass(frozen=True)
class Home:
    """An array stored as [panel][row][its other axes][position in the panel], padded to whole vectors.

    The arena is `state`, `sums`, `shared` for other values that all rows share, `block` for a block's own, or
    `scratch` for those of them that are dead before their part starts another block.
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
    is_slid: bool = False  # windows slide along the vector axis, so it is one panel, and a vector may start anywhere
    strip: Strip | None = None  # if it lives only for a piece of this strip's rows

    @property
    def other_sizes(self) -> list[int]:
        return [self.rows] * bool(self.rows) + [n for axis, n in enumerate(self.shape) if axis != self.vector_axis]

    @property
    def size(self) -> int:
        """Of one copy."""
        if self.vector_axis is None or self.vector_axis == ROWS:
            return ceil_div(max(self.rows, 1), self.lanes) * self.lanes if self.rows or self.copies > 1 else 1
        panels = ceil_div(self.shape[self.vector_axis], self.panel)
        return panels * self.panel * math.prod(self.other_sizes) + self.lanes * self.is_slid

    @property
    def stride(self) -> int:
        """From one copy to the next."""
        return self.size + GAP_ELEMENTS * (self.copies > 1)

    def address(self, row: Index, at: list[Index]) -> Index:
        row = divmod(row, self.rows)[1] if self.strip else row
        if self.vector_axis is None or self.vector_axis == ROWS:
            return (row if self.rows else Index()) + self.offset
        others = [row] * bool(self.rows) + [index for axis, index in enumerate(at) if axis != self.vector_axis]
        panel, position = Index(), at[self.vector_axis]
        if others and self.shape[self.vector_axis] > self.panel:
            panel, position = divmod(position, self.panel)
        return flat_index([panel, *others, position], [0, *self.other_sizes, self.panel]) + self.offset


def homes_of(
    nodes: Mapping[Place, Node], waves: Waves, layouts: Layouts, machine: Machine, team: Team
) -> dict[Place, Home]:
    """As yet with no offsets."""
    tasks = waves.tasks
    # A row that is looked up at random should be one piece of memory.
    tables = {place_of(node) for task in tasks if task.phase.is_scatter for node in task.phase.writes}
    partials = {node: task.lanes.axis for task in tasks if task.splits_its_sum for node in task.phase.writes}
    owned, slid, homes = _owned_axes(tasks), _slid_axes(tasks, machine), {}
    for place, node in nodes.items():
        shape, axis = squeezed(node.shape), layouts.get(place, partials.get(node, last_axis(node)))
        length = 1 if axis is None or axis == ROWS else shape[axis]
        is_slid = (place, axis) in slid
        panel = machine.vectors(length) * machine.lanes if place in tables or is_slid else machine.panel(length)
        rows = (1 if machine.is_gpu else team.block_rows) * node.batched
        copies = team.workers if isinstance(node.op, Partial) else 1
        home = Home(_arena(place, node), 0, shape, rows, axis, panel, machine.lanes, copies, is_slid=is_slid)
        homes[place] = _with_gaps(home, owned.get(place), machine, team)
    return homes if machine.is_gpu else homes | _in_scratch(homes, waves)


def _slid_axes(tasks: list[Task], machine: Machine) -> set[tuple[Place, int | None]]:
    """Where two of a product's counters together would decide which panel an element is in."""
    return {
        (place_of(load.node), axis)
        for task in tasks
        if task.phase.is_product
        for load in task.phase.loads
        for axis, index in enumerate(load.long_at)
        if any(len(term.variables) > 1 for term, _ in divmod(index, machine.lanes)[0].terms)
    }


def _in_scratch(homes: Mapping[Place, Home], waves: Waves) -> dict[Place, Home]:
    """A part uses the same memory for one block after another, or one piece after another, so it stays in the cache."""
    users: dict[Place, list[tuple[int, Task]]] = {place: [] for place, home in homes.items() if home.arena == "block"}
    for number, wave in enumerate(waves.waves):
        for task in wave:
            for place in users.keys() & map(place_of, (*task.phase.reads, *task.phase.writes)):
                users[place].append((number, task))
    moved = {}
    for place, uses in users.items():
        first, writer = uses[0]
        is_repeated = any(task.phase.loop not in (None, *waves.within_a_wave) for _, task in uses)
        if not is_repeated and all((number, task.split) == (first, "blocks") for number, task in uses):
            moved[place] = replace(homes[place], arena="scratch")
            if writer.strip and all((task.strip, task.strip_axis) == (writer.strip, ROWS) for _, task in uses):
                moved[place] = replace(moved[place], rows=writer.strip.length, strip=writer.strip)
    return moved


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
    has_few_ends = axis == home.vector_axis and home.size > WORTH_A_GAP * team.workers
    if axis is None or home.arena == "sums" or home.is_slid or has_few_ends:
        return home
    shape = resized(home.shape, axis, home.shape[axis] + team.workers * machine.widest_panel)
    return replace(home, shape=shape, gap_axis=axis)


def _arena(place: Place, node: Node) -> str:
    if isinstance(place, RunningSum):
        return "sums"
    return "state" if isinstance(place, Variable | Constant) else "block" if node.batched else "shared"
