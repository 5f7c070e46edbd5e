"""The graph's one kind of node, and the interface of the primitive that it applies."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import repeat
from typing import ClassVar

from backpass.compiler.diagnostics import Span
from backpass.compiler.ir.python_code import Code

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Kind:
    """What is known of a value's elements."""

    name: str
    classes: int = 0

    def __str__(self) -> str:
        return f"class({self.classes})" if self.classes else self.name


REAL = Kind("real")
BINARY = Kind("binary")


def class_of(count: int) -> Kind:
    return Kind("class", count)


def type_text(kind: Kind, shape: Shape) -> str:
    return f"{kind}{list(shape) if shape else ''}"


@dataclass(frozen=True)
class Rounds:
    """One loop. Round t reads and writes place t of its arrays, whichever way it goes through them."""

    name: str
    count: int
    backwards: bool = False
    depth: int = 0  # the loops around it, once `number_loops` has run

    @property
    def counter(self) -> str:
        """What generated code calls t."""
        return f"iteration{self.depth + 1 if self.depth else ''}"


class Op:
    """A primitive with its attributes. Equal primitives applied to the same nodes give the same value."""

    #: Whether an operand may be smaller than the result, and repeated as in NumPy.
    broadcasts: ClassVar[bool] = False
    is_constant: ClassVar[bool] = False
    #: Whether it can be computed at compile time, from constant operands.
    folds: ClassVar[bool] = True

    @property
    def changes_with(self) -> tuple[Rounds, ...]:
        """The loops in each of whose rounds it is computed anew, whatever its operands."""
        return ()

    @property
    def ends(self) -> Rounds | None:
        """The loop that it is a result of."""
        return None

    def moved(self, old: Rounds, new: Rounds) -> Op:
        """The same primitive, in another loop."""
        return self

    def is_batched(self, args: Sequence[Node]) -> bool:
        return any(arg.batched for arg in args)

    def gradient(self, node: Node, g: Node) -> Sequence[Node | None]:
        """What `g`, the gradient of `node`, adds to each operand's; None or nothing where no gradient flows.

        Rules are written for one example, and may leave broadcasting to be undone by the caller.
        """
        return ()

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        """The NumPy form, in which a per-example value has a leading axis of `rows` rows."""
        raise NotImplementedError(self)


@dataclass(frozen=True)
class Origin:
    """Why a node exists. It orders and labels generated code, and places errors."""

    span: Span
    section: str  # "forward", "backward" or "update"
    rank: float
    remark: str = ""  # the part of an algorithm that it belongs to


class GraphTooLarge(Exception):
    """More nodes were built than `building_at_most` allows."""


_NO_LOOPS = frozenset[Rounds]()
_ROOM: ContextVar[Iterator[int] | None] = ContextVar("room", default=None)


@contextmanager
def building_at_most(nodes: int) -> Iterator[None]:
    """Bounds the time and memory of whatever builds graph inside it."""
    token = _ROOM.set(repeat(1, nodes))
    try:
        yield
    finally:
        _ROOM.reset(token)


@dataclass(eq=False, repr=False)
class Node:
    """One value. `shape` is one example's; a `batched` value has one for each row, and any other is shared by all.

    Only the annotations `name`, `hint` and `origin` change after construction, and no result depends on them
    by more than a rounding.
    """

    op: Op
    args: tuple[Node, ...]
    shape: Shape
    kind: Kind = REAL
    batched: bool = field(init=False)
    fixed: bool = field(init=False)  # made of constants alone
    loops: frozenset[Rounds] = field(init=False)  # in each of whose rounds it has another value
    name: str | None = None  # a value that generated code shows on a line of its own
    hint: str | None = None  # what to call it if it needs a name for another reason
    origin: Origin | None = None

    def __post_init__(self) -> None:
        if (room := _ROOM.get()) and not next(room, 0):
            raise GraphTooLarge
        self.batched = self.op.is_batched(self.args)
        loops = _NO_LOOPS
        for more in (self.op.changes_with, *(arg.loops for arg in self.args)):
            if more:
                loops = loops.union(more) - {self.op.ends}
        self.loops = loops
        is_fixed = all(arg.fixed for arg in self.args) if self.args else self.op.is_constant
        self.fixed = is_fixed and not (self.loops or self.op.ends)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def type_text(self) -> str:
        return type_text(self.kind, self.shape)

    def with_args(self, args: Iterable[Node]) -> Node:
        return Node(self.op, tuple(args), self.shape, self.kind, self.name, self.hint, self.origin)


def topological(
    roots: Iterable[Node],
    skip: Container[Node] = (),
    operands: Callable[[Node], Sequence[Node]] = lambda node: node.args,
) -> list[Node]:
    """Every node that the roots reach, operands first. It does not recurse, so a graph may be of any depth."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen and node not in skip:
            seen.add(node)
            stack.append((node, True))
            stack.extend((arg, False) for arg in reversed(operands(node)))
    return order


def users_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """For nodes in topological order, each one's users; one that takes it twice is listed twice."""
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        users[node] = []
        for arg in node.args:
            users[arg].append(node)
    return users


def stamp(root: Node, origin: Origin | None) -> Node:
    """Gives `origin` to the nodes under `root` that were just built and have none."""
    stack = [root] if origin else []
    while stack:
        node = stack.pop()
        if node.origin is None:
            node.origin = origin
            stack.extend(node.args)
    return root
