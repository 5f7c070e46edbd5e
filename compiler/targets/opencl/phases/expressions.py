"""One element of a value, as arithmetic on loads whose indices are symbolic in a phase's loop axes."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.index import Bound, Index, Term
from backpass.compiler.ir.leaves import Constant, Counter
from backpass.compiler.ir.movement import MaskedView, View, broadcast_indices
from backpass.compiler.ir.node import Node
from backpass.compiler.targets.opencl.lowering.primitives import Copy

#: A loop axis is a position in `Phase.extents`, or this.
ROWS = -1
At = tuple[Index, ...]


def along(axis: int, extent: int) -> Index:
    """The counter of a loop axis, which is named by its number."""
    return Index.variable(str(axis), extent)


def axes_in(indices: Iterable[Index]) -> frozenset[int]:
    return frozenset(int(name) for index in indices for name in index.variables)


def is_immediate(node: Node) -> bool:
    """A number that is at hand without a load."""
    return isinstance(node.op, Counter) or (isinstance(node.op, Constant) and not node.shape)


@dataclass(frozen=True)
class Immediate:
    node: Node
    axes = frozenset[int]()


@dataclass(frozen=True)
class Load:
    """An element of a stored value, in the row at hand if it has one for each."""

    node: Node
    at: At
    part: Index = Index()  # whose copy, where each part of a step has its own

    @cached_property
    def axes(self) -> frozenset[int]:
        return axes_in(self.at) | ({ROWS} if self.node.batched else set())

    @cached_property
    def long_at(self) -> At:
        """Without the axes of size 1, as layouts count them."""
        return tuple(index for index, size in zip(self.at, self.node.shape, strict=True) if size > 1)

    @cached_property
    def strays(self) -> tuple[bool, ...]:
        """For each index, whether it may leave the array. It does so only where a mask drops the result."""
        return tuple(not index.is_within(size) for index, size in zip(self.at, self.node.shape, strict=True))


@dataclass(frozen=True, eq=False)
class Apply:
    op: ew.Elementwise
    operands: tuple[Expression, ...]
    name: str | None
    axes: frozenset[int]


@dataclass(frozen=True, eq=False)
class Masked:
    """The value of the piece whose mask holds, or 0 if none does."""

    pieces: tuple[tuple[list[Bound], Expression], ...]
    name: str | None
    axes: frozenset[int]


@dataclass(frozen=True, eq=False)
class Total:
    """What the phase's reduction came to."""

    name: str | None
    axes = frozenset[int]()


Expression = Immediate | Load | Apply | Masked | Total


@dataclass(frozen=True)
class Lookup(Term):
    """An index that is data. It is clamped, which also keeps lanes of padding inside the array."""

    source: Load | Immediate
    length: int

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.length - 1

    @property
    def variables(self) -> frozenset[str]:
        return frozenset(map(str, self.source.axes))


class Tracer:
    """Follows a value through views and inlined arithmetic, down to the values that are `stored`."""

    def __init__(self, stored: Container[Node]) -> None:
        self.stored = stored
        self.known: dict[tuple[Node, At], Expression] = {}
        self.steps: dict[Expression, None] = {}  # all that it has made, operands first

    def value(self, node: Node, at: Sequence[Index]) -> Expression:
        while isinstance(node.op, View) and node not in self.stored:
            at, node = node.op.locate(node, at, self.index), node.args[0]
        key = node, tuple(index if size > 1 else Index() for index, size in zip(at, node.shape, strict=True))
        if key not in self.known:
            self.known[key] = self.step(self._traced(*key))
        return self.known[key]

    def index(self, node: Node, at: Sequence[Index], length: int) -> Index:
        source = self.value(node, at)
        assert isinstance(source, Load | Immediate)
        return Lookup(source, length).index

    def step(self, expression: Expression) -> Expression:
        self.steps[expression] = None
        return expression

    def apply(self, op: ew.Elementwise, operands: Sequence[Expression], name: str | None = None) -> Expression:
        return self.step(Apply(op, tuple(operands), name, frozenset().union(*(each.axes for each in operands))))

    def _traced(self, node: Node, at: At) -> Expression:
        if is_immediate(node):
            return Immediate(node)
        if node in self.stored:
            return Load(node, at)
        if isinstance(node.op, Copy):
            return self.value(node.args[0], at)
        if isinstance(node.op, MaskedView):
            return self._masked(node.op, node, at)
        assert isinstance(node.op, ew.Elementwise), node.op
        operands = [self.value(arg, broadcast_indices(at, arg.shape)) for arg in node.args]
        return self.apply(node.op, operands, node.name or node.hint)

    def _masked(self, op: MaskedView, node: Node, at: At) -> Expression:
        pieces, axes = [], frozenset[int]()
        for piece in op.pieces(node, at):
            if not any(bound.never_holds for bound in piece.mask):
                mask = [bound for bound in piece.mask if not bound.position.is_within(bound.extent)]
                value = self.value(piece.operand, piece.at)
                if not mask:
                    return value
                pieces.append((mask, value))
                axes |= value.axes | axes_in(bound.position for bound in mask)
        return Masked(tuple(pieces), node.name or node.hint, axes)
