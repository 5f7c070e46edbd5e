"""The primitives that only kernels have."""

from collections.abc import Sequence
from dataclasses import dataclass

from backpass.compiler.ir.leaves import Constant, Input, Uniform, Variable
from backpass.compiler.ir.loops import Carried, Final, OfLoop, Yielded
from backpass.compiler.ir.movement import Reshape, Scatter
from backpass.compiler.ir.node import Node, Op, Rounds
from backpass.compiler.ir.windows import Windows, span

#: What has one piece of memory.
Place = Node | Op


@dataclass(frozen=True)
class RunningSum(Variable):
    """The sum of one of a routine's means over the batches so far, or what rounding has left out of it."""

    is_lost: bool = False


@dataclass(frozen=True)
class Record(OfLoop):
    """All the rounds of a value that a loop yields. Each round writes its own."""

    number: int
    per_example: bool

    def is_batched(self, args: Sequence[Node]) -> bool:
        return self.per_example


@dataclass(frozen=True)
class Copy(Op):
    """Its operand, in memory of its own: a variable's, a loop's, an output's, or a temporary's."""

    into: Variable | Carried | Record | None = None
    output: str | None = None
    within: tuple[Rounds, ...] = ()  # the loops in each of whose rounds it is made again
    exchanged: bool = False  # the host adds it up over the ranks before anything reads it
    for_each_row: bool = False  # even of a value that all rows share
    folds = False

    @property
    def changes_with(self) -> tuple[Rounds, ...]:
        return self.within

    def is_batched(self, args: Sequence[Node]) -> bool:
        if isinstance(self.into, Carried):
            return self.into.per_example
        return self.for_each_row or self.output is not None or super().is_batched(args)


@dataclass(frozen=True)
class ScatterTouched(Scatter):
    """A scatter that writes only the rows that it has an index for, in a variable or in a temporary."""

    over_rows: bool = True
    into: Variable | None = None
    passes: tuple[str, ...] = ("0", "+=")  # over the indices: "0" clears each row, and "=" or "+=" takes its part


@dataclass(frozen=True)
class Partial(Op):
    """A reduction over only the terms that one part of a step has. Each part stores its own."""


@dataclass(frozen=True)
class Lost(Op):
    """For each element of a long scatter, what rounding has left out of it so far."""


def copy(x: Node, op: Copy | None = None) -> Node:
    return Node(op or Copy(), (x,), x.shape, x.kind, hint=x.name or x.hint, origin=x.origin)


def squeezed(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(size for size in shape if size > 1)


def without_unit_axes(node: Node) -> Node:
    while isinstance(node.op, Reshape) and squeezed(node.shape) == squeezed(node.args[0].shape):
        node = node.args[0]
    return node


def overlaps(node: Node) -> bool:
    """Whether it is a view of windows that have elements in common."""
    if not isinstance(op := node.op, Windows):
        return False
    steps = zip(node.shape, node.shape[op.axes :], op.strides, op.dilations, strict=False)
    return any(count > 1 and span(size, dilation) > stride for count, size, stride, dilation in steps)


def is_exchanged(node: Node) -> bool:
    return isinstance(node.op, Copy) and node.op.exchanged


def destination(node: Node) -> Variable | Carried | Record | None:
    return node.op.into if isinstance(node.op, Copy | ScatterTouched) else None


def place_of(node: Node) -> Place:
    """The old and new values of a variable or a carried value have one place."""
    if into := destination(node):
        return into
    if isinstance(node.op, Final):
        return node.op.slots[0]
    if isinstance(node.op, Yielded):
        return place_of(node.args[-1])
    return node.op if isinstance(node.op, Variable | Constant | Carried | Record) else node


def is_row_major(node: Node) -> bool:
    """Whether its layout is the user's, and not ours to choose."""
    return isinstance(node.op, Input | Uniform) or (isinstance(node.op, Copy) and node.op.output is not None)


def last_axis(node: Node) -> int | None:
    rank = len(squeezed(node.shape))
    return rank - 1 if rank else None
