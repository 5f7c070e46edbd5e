"""Gives every stored value its place. All of it is allocated once, as a few large buffers."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from backpass.compiler.ir.index import UNBOUNDED, Index, flat_index
from backpass.compiler.ir.leaves import Constant, Input, Uniform, Variable
from backpass.compiler.ir.movement import resized
from backpass.compiler.ir.node import Node, Shape
from backpass.compiler.opencl_target.lower import ERROR, SUM
from backpass.compiler.opencl_target.phase import ROWS, Phase
from backpass.compiler.opencl_target.primitives import Copy, is_exchanged, squeezed
from backpass.compiler.opencl_target.profile import Machine, Team, ceil_div
from backpass.compiler.opencl_target.vectorise import Place, VectorAxes, last_axis, place_of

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
    is_private: bool = False  # each part of a step has a copy, and they lie one after another
    gap_axis: int | None = None  # along which each part's range is followed by a panel's length of padding

    @property
    def other_sizes(self) -> list[int]:
        return [self.rows] * bool(self.rows) + [n for axis, n in enumerate(self.shape) if axis != self.vector_axis]

    @property
    def size(self) -> int:
        if self.vector_axis is None or self.vector_axis == ROWS:
            return ceil_div(max(self.rows, 1), self.lanes) * self.lanes if self.rows or self.is_private else 1
        return ceil_div(self.shape[self.vector_axis], self.panel) * self.panel * math.prod(self.other_sizes)

    @property
    def stride(self) -> int:
        """From one part's copy to the next's."""
        return self.size + GAP_ELEMENTS

    def address(self, row: Index, at: list[Index]) -> Index:
        if self.vector_axis is None or self.vector_axis == ROWS:
            return (row if self.rows else Index()) + self.offset
        others = [row] * bool(self.rows) + [index for axis, index in enumerate(at) if axis != self.vector_axis]
        panel, position = Index(), at[self.vector_axis]
        if others and self.shape[self.vector_axis] > self.panel:
            panel, position = self._in_panels(position)
        return flat_index([panel, *others, position], [0, *self.other_sizes, self.panel]) + self.offset

    def _in_panels(self, position: Index) -> tuple[Index, Index]:
        if "lane" not in position.variables:
            return divmod(position, self.panel)
        # Two steps keep the lane a term of its own, which is how a whole vector is recognised.
        vector, lane = divmod(position, self.lanes)
        panel, within = divmod(vector, self.panel // self.lanes)
        return panel, within * self.lanes + lane


class Memory:
    def __init__(self, phases: list[Phase], layouts: VectorAxes, machine: Machine, team: Team) -> None:
        self.block_rows, self.parts = team.block_rows, team.workers
        # A GPU's tiles span many blocks, so there each row's values lie together.
        self.stored_rows = 1 if machine.is_gpu else team.block_rows
        self.by_rows = machine.is_gpu
        self.homes: dict[Place, Home] = {}
        self.nodes: dict[Place, Node] = {}
        self.sizes = dict.fromkeys(("state", "sums", "shared", "block"), 0)
        self.inputs: dict[str, Node] = {}
        self.outputs: dict[str, Node] = {}
        # A row that is looked up at random should be one piece of memory.
        tables = {place_of(n) for each in phases if each.reduction and each.reduction.is_scatter for n in each.stores}
        private: VectorAxes = {phase.stores[0]: phase.vector_axis for phase in phases if phase.is_first_half}
        owned = _owned_axes(phases)
        layouts = {**private, **layouts}
        # Values that the ranks add up lie side by side, so that each exchange is of one piece of memory.
        exchanged = [node for phase in phases for node in phase.stores if is_exchanged(node)]
        for node in (*exchanged, *(node for phase in phases for node in (*phase.reads, *phase.stores))):
            place = place_of(node)
            if isinstance(node.op, Input):
                self.inputs[node.op.name] = node
            elif isinstance(node.op, Copy) and node.op.output is not None:
                self.outputs[node.op.output] = node
            elif place not in self.homes and not isinstance(node.op, Uniform):
                arena, shape, axis = _arena(place, node), squeezed(node.shape), layouts.get(place, last_axis(node))
                length = 1 if axis is None or axis == ROWS else shape[axis]
                panel = machine.vectors(length) * machine.lanes if place in tables else machine.panel(length)
                home = Home(
                    arena, 0, shape, self.stored_rows * node.batched, axis, panel, machine.lanes, node in private
                )
                home = _with_gaps(home, owned.get(place), machine, team)
                # Scalars share cache lines, so that a core fetches many at once.
                offset = (
                    ceil_div(self.sizes[arena], machine.lanes) * machine.lanes if home.size > 1 else self.sizes[arena]
                )
                self.homes[place], self.nodes[place] = replace(home, offset=offset), node
                self.sizes[arena] = offset + (home.stride * team.workers if home.is_private else home.size)
        self.sizes = {arena: ceil_div(size, machine.lanes) * machine.lanes for arena, size in self.sizes.items()}

    def address(self, node: Node, row: Index, at: Sequence[Index]) -> tuple[str, Index]:
        home = self.homes[place_of(node)]
        at = [index for index, size in zip(at, node.shape, strict=True) if size > 1]
        if home.gap_axis is not None:
            at[home.gap_axis] += Index.variable("part", self.parts) * 2 * home.lanes
        if self.by_rows and node.batched:
            return home.arena, Index.of(f"(long){row} * BLOCK_SIZE", 0, UNBOUNDED, []) + home.address(Index(), at)
        return home.arena, home.address(row, at) + Index.variable("part", self.parts) * (home.stride * home.is_private)


def _owned_axes(phases: list[Phase]) -> dict[Hashable, int | None]:
    """For a place that is only ever touched by the owners of one axis's ranges, that axis."""
    axes: dict[Hashable, int | None] = {}
    for place, axis in (item for phase in phases for item in phase.owned.items()):
        axes[place] = axis if axes.get(place, axis) == axis != ROWS else None
    return axes


def _with_gaps(home: Home, axis: int | None, machine: Machine, team: Team) -> Home:
    """Where two ranges meet, each core's prefetcher would take lines from the other core, at every step."""
    if axis is None or home.arena == "sums" or (axis == home.vector_axis and home.size > WORTH_A_GAP * team.workers):
        return home
    shape = resized(home.shape, axis, home.shape[axis] + team.workers * machine.widest_panel)
    return replace(home, shape=shape, gap_axis=axis)


def _arena(place: Place, node: Node) -> str:
    if isinstance(place, Variable):
        return "sums" if place.name.startswith((SUM, ERROR)) else "state"
    return "state" if isinstance(place, Constant) else "block" if node.batched else "shared"
