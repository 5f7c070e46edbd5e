"""The primitives that only kernels have."""

from collections.abc import Sequence
from dataclasses import dataclass

from backpass.compiler.ir.leaves import Variable
from backpass.compiler.ir.loops import Carried
from backpass.compiler.ir.movement import (
    Reshape,
    Scatter,
)
from backpass.compiler.ir.node import Node, Op


@dataclass(frozen=True)
class Copy(Op):
    """Its operand, in memory of its own: a variable's, a carried value's, an output's, or a temporary's."""

    into: Variable | Carried | None = None
    output: str | None = None
    before_loop: bool = False
    exchanged: bool = False  # the host adds it up over the ranks before anything reads it
    folds = False

    @property
    def changes_with(self) -> int | None:
        return self.into.changes_with if self.into and not self.before_loop else None

    def is_batched(self, args: Sequence[Node]) -> bool:
        if isinstance(self.into, Carried):
            return self.into.per_example
        return self.output is not None or super().is_batched(args)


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


def is_exchanged(node: Node) -> bool:
    return isinstance(node.op, Copy) and node.op.exchanged


def destination(node: Node) -> Variable | Carried | None:
    return node.op.into if isinstance(node.op, Copy | ScatterTouched) else None
