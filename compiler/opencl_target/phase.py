"""The one form that all kernel code takes: out[i] = epilogue(reduce_k f(loads))."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from backpass.compiler.diagnostics import Span
from backpass.compiler.ir.index import Index
from backpass.compiler.ir.leaves import Variable
from backpass.compiler.ir.loops import Loop
from backpass.compiler.ir.movement import Scatter
from backpass.compiler.ir.node import Node, Shape
from backpass.compiler.ir.reductions import BatchMean, Contract, Reduce
from backpass.compiler.ir.sums import LONGEST_PLAIN_SUM
from backpass.compiler.opencl_target.primitives import ScatterTouched, destination, squeezed

#: A loop axis is a position in `Phase.extents`, or this.
ROWS = -1
Point = Mapping[int, Index]
#: Each part of a step takes whole blocks of rows; a range of one axis, the same in every phase; or some of the tiles.
#: Or one part does it all. Within a wave, phases run in this order.
Split = Literal["blocks", "ranges", "tiles", "alone"]
REDUCTIONS = (Reduce, Contract, BatchMean, Scatter)


@dataclass
class Operand:
    node: Node
    axes: tuple[int | None, ...]  # the loop axis for each of its own; None for one of size 1

    @property
    def loop_axes(self) -> set[int]:
        return {axis for axis in self.axes if axis is not None} | ({ROWS} if self.node.batched else set())

    def at(self, point: Point) -> tuple[Index, ...]:
        return tuple(Index() if axis is None else point[axis] for axis in self.axes)


@dataclass
class Reduction:
    node: Node
    operands: list[Operand]
    extents: Shape
    over_rows: bool
    terms: int = 1  # at most, in one element of a float32 sum; rounding is no concern in any other reduction

    @property
    def is_scatter(self) -> bool:
        return isinstance(self.node.op, Scatter)

    @property
    def is_long(self) -> bool:
        return self.terms > LONGEST_PLAIN_SUM

    @property
    def only_touched(self) -> bool:
        return isinstance(self.node.op, ScatterTouched)

    @property
    def scatter_passes(self) -> tuple[str, ...]:
        """A long sum onto a table's own rows has a "start", which clears only what rounding has left out."""
        passes = self.node.op.passes if isinstance(self.node.op, ScatterTouched) else ("+=",)
        return ("start", "+=") if self.only_touched and self.is_long and passes == ("+=",) else passes

    @property
    def how(self) -> str:
        return self.node.op.how if isinstance(self.node.op, Reduce) else "sum"

    @property
    def neutral(self) -> float:
        return {"sum": 0.0, "max": -math.inf, "min": math.inf}[self.how]


@dataclass(frozen=True)
class Skipping:
    """How a CPU passes over the zeros of one operand of a product."""

    operand: int
    tile: tuple[int, int]
    up_to_density: float | None  # above it, the dense code runs


@dataclass(frozen=True)
class GroupTile:
    """How a GPU's work-groups take a phase."""

    groups: int = 1
    slices: int = 1  # of each result's terms, each summed by a thread of its own
    staged: tuple[int, int] | None = None  # a product's tile, whose operands pass through local memory
    each: tuple[int, int] = (1, 1)  # one thread's share of it
    depth: int = 1  # terms staged at a time
    lines_at_once: int = 1  # of each thread's share, on their way to the epilogue
    cycles: float = 0


@dataclass(eq=False)
class Phase:
    """Values of one shape that are computed together, element by element, after at most one reduction."""

    batched: bool
    shape: Shape  # without axes of size 1
    order: tuple[int, ...]  # every phase that this one reads has a lower one
    reduction: Reduction | None = None
    nodes: list[Node] = field(default_factory=list)
    reads: dict[Node, bool] = field(default_factory=dict)  # and whether only at the element being computed
    stores: list[Node] = field(default_factory=list)
    loop: Loop | None = None  # in each of whose rounds it runs

    # Chosen by `vectorise`.
    vector_axis: int | None = None
    summed_lanes: int | None = None  # a reduced axis that the lanes run along while reducing
    transposes: int | None = None  # the operand's vector axis, in a copy that changes it
    cycles: float = 0
    finishing: float = 0  # of these cycles, after the reduction
    vectors: int = 0  # in its result
    # Chosen by `arrange`.
    split: Split = "alone"
    split_axis: int | None = None
    owned: dict[Hashable, int | None] = field(default_factory=dict)  # by place, the axis that a part has one range of
    partial: Node | None = None  # each part's result for its own terms, which this phase has only to combine
    tile: tuple[int, int] = (1, 1)  # on a CPU: elements of `tile_axis`, by vectors
    skipping: Skipping | None = None
    group_tile: GroupTile = GroupTile()

    @property
    def is_product(self) -> bool:
        return self.reduction is not None and isinstance(self.reduction.node.op, Contract)

    @property
    def writes_variables(self) -> bool:
        return any(isinstance(destination(node), Variable) for node in self.stores)

    @property
    def tile_axis(self) -> int | None:
        """The axis that a tile has beside the vectors' own."""
        others = [axis for axis in self.output_axes if axis != self.vector_axis]
        return self.transposes if self.transposes is not None else ROWS if ROWS in others else max(others, default=None)

    @property
    def rounds(self) -> int:
        return self.loop.rounds if self.loop else 1

    @property
    def total_cycles(self) -> float:
        return self.cycles * self.rounds

    @property
    def spans(self) -> list[Span]:
        """The source that it comes from, in the order of its lines."""
        return sorted((node.origin.span for node in self.nodes if node.origin), key=lambda span: span.line)

    def multiply_adds(self, rows: int) -> int:
        if not self.is_product or self.partial:
            return 0
        return math.prod(self.extents) * (rows if ROWS in self.output_axes + self.reduced_axes else 1) * self.rounds

    @property
    def has_tile(self) -> bool:
        """Whether a tile is filled before the epilogue takes it over."""
        return self.transposes is not None or bool(self.reduction and not self.partial)

    @property
    def is_first_half(self) -> bool:
        return self.split_axis in self.reduced_axes

    @property
    def extents(self) -> Shape:
        return self.shape + (self.reduction.extents if self.reduction else ())

    @property
    def reduced_axes(self) -> list[int]:
        return [ROWS] * bool(self.reduction and self.reduction.over_rows) + list(
            range(len(self.shape), len(self.extents))
        )

    @property
    def output_axes(self) -> list[int]:
        return [ROWS] * self.batched + list(range(len(self.shape)))


def whole(node: Node) -> Operand:
    """A value of the phase's own shape."""
    axes = iter(range(node.rank))
    return Operand(node, tuple(next(axes) if size > 1 else None for size in node.shape))


def reduction_of(node: Node) -> Reduction:
    """Names every axis with a label, as `einsum` does; labels that the result lacks are reduced."""
    result: list[object] = list(range(node.rank))
    labels: list[list[object]]
    match node.op:
        case Contract(left, right, letters, over_rows):
            result, labels = list(letters), [list(left), list(right)]
        case Reduce(_, axes):
            labels, over_rows = [list(range(node.args[0].rank))], False
            result = [axis for axis in labels[0] if axis not in axes]
        case Scatter(over_rows):
            index: list[object] = [("index", axis) for axis in range(node.args[1].rank)]
            labels = [index + result[1:], index]
        case _:
            labels, over_rows = [result], True
    sizes = dict(zip(result, node.shape, strict=True))
    for arg, own in zip(node.args, labels, strict=True):
        sizes |= dict(zip(own, arg.shape, strict=True))
    loops = [label for label, size in sizes.items() if size > 1]
    operands = [
        Operand(arg, tuple(loops.index(label) if label in loops else None for label in own))
        for arg, own in zip(node.args, labels, strict=True)
    ]
    return Reduction(node, operands, tuple(sizes[label] for label in loops[len(squeezed(node.shape)) :]), over_rows)
