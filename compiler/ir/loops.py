"""The one loop, so that code does not grow with the number of rounds.

A loop's body is the ordinary nodes that change with its `Rounds`, and each of its results names all that it needs. So
every rewrite reaches into a loop without knowing of loops, what no round changes is outside by construction, and a
result that nothing reads costs nothing. `Loops` gathers the results that can be computed together.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.index import Index, Term
from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.movement import ReadIndex, View, reshape, subscripted
from backpass.compiler.ir.node import REAL, Kind, Node, Op, Rounds, Shape, topological
from backpass.compiler.ir.python_code import Code


@dataclass(frozen=True)
class OfLoop(Op):
    rounds: Rounds
    folds = False

    @property
    def changes_with(self) -> tuple[Rounds, ...]:
        return (self.rounds,)

    def moved(self, old: Rounds, new: Rounds) -> Self:
        return replace(self, rounds=new) if self.rounds == old else self


@dataclass(frozen=True)
class Carried(OfLoop):
    """A value at the start of a round."""

    name: str
    per_example: bool
    shape: Shape
    kind: Kind

    def is_batched(self, args: Sequence[Node]) -> bool:
        return self.per_example

    def leaf(self) -> Node:
        return Node(self, (), self.shape, self.kind, self.name)


@dataclass(frozen=True)
class RoundNumber(Term):
    rounds: Rounds

    @property
    def bounds(self) -> tuple[int, int]:
        return 0, self.rounds.count - 1

    @property
    def variables(self) -> frozenset[str]:
        return frozenset()

    def __str__(self) -> str:
        return f"now->{self.rounds.counter}"


@dataclass(frozen=True)
class Item(OfLoop, View):
    """x[t], in round t."""

    def gradient(self, node: Node, g: Node) -> list[Node]:
        """For a `grad` within one round. The loop's own gradient stacks the rounds' instead."""
        numbers = reshape(constant(np.arange(self.rounds.count)), (self.rounds.count, *(1,) * node.rank))
        return [ew.where(ew.eq(numbers, round_number(self.rounds)), g, 0)]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        return subscripted(args[0], [self.rounds.counter], node.batched)

    def locate(self, node: Node, at: Sequence[Index], read: ReadIndex) -> list[Index]:
        return [RoundNumber(self.rounds).index, *at]


def item(rounds: Rounds, x: Node) -> Node:
    assert x.shape[0] == rounds.count
    return Node(Item(rounds), (x,), x.shape[1:], x.kind)


def round_number(rounds: Rounds) -> Node:
    return item(rounds, constant(np.arange(rounds.count)))


@dataclass(frozen=True)
class Result(OfLoop):
    """What a loop gives. The operands are each slot's first value, each one's next, and any value of a round."""

    slots: tuple[Carried, ...]

    @property
    def changes_with(self) -> tuple[Rounds, ...]:
        return ()

    @property
    def ends(self) -> Rounds:
        return self.rounds

    def moved(self, old: Rounds, new: Rounds) -> Self:
        return replace(super().moved(old, new), slots=tuple(slot.moved(old, new) for slot in self.slots))

    def is_batched(self, args: Sequence[Node]) -> bool:
        return args[-1].batched


class Final(Result):
    """The first slot, after the last round."""

    def is_batched(self, args: Sequence[Node]) -> bool:
        return self.slots[0].per_example


class Yielded(Result):
    """The last operand in each round, along a new first axis."""


class Summed(Result):
    """The sum of the last operand over the rounds. Hoisting makes it a sum or a product after the loop."""


def operands(node: Node) -> Sequence[Node]:
    """Seen from outside any loop that the node ends: what that loop reads."""
    if (rounds := node.op.ends) is None:
        return node.args
    return [each for each in _reached(rounds, node.args) if rounds not in each.loops]


def _reached(rounds: Rounds, roots: Iterable[Node]) -> list[Node]:
    return topological(roots, operands=lambda node: operands(node) if rounds in node.loops else ())


def body_of(rounds: Rounds, roots: Iterable[Node]) -> list[Node]:
    """What each round computes of these. Of a loop within, it has only the results."""
    return [node for node in _reached(rounds, roots) if rounds in node.loops]


def changed_within(
    rounds: Rounds, roots: Sequence[Node], changes: Mapping[Node, Node], new: Rounds | None = None
) -> list[Node]:
    """The roots with some values of a round replaced, and the others perhaps moved to a new loop."""
    done = dict(changes)
    for node in topological(roots, skip=changes, operands=lambda node: node.args if rounds in node.loops else ()):
        args = tuple(done.get(arg, arg) for arg in node.args)
        if rounds in node.loops and (new or args != node.args):
            done[node] = replace(node, op=node.op.moved(rounds, new or rounds), args=args)
    return [done.get(root, root) for root in roots]


@dataclass(eq=False)
class Recurrence:
    """How a loop's values start and go on. Each result that is made from it carries only those that it needs."""

    rounds: Rounds
    first: dict[Carried, Node] = field(default_factory=dict)
    following: dict[Carried, Node] = field(default_factory=dict)

    @staticmethod
    def of(result: Node) -> Recurrence:
        assert isinstance(op := result.op, Result)
        first, following = (dict(zip(op.slots, result.args[start:], strict=False)) for start in (0, len(op.slots)))
        return Recurrence(op.rounds, first, following)

    def final(self, slot: Carried) -> Node:
        return self._result(Final, [slot], (), slot.shape, slot.kind)

    def yielded(self, value: Node) -> Node:
        return self._result(Yielded, self._read_by(value), (value,), (self.rounds.count, *value.shape), value.kind)

    def summed(self, value: Node) -> Node:
        return self._result(Summed, self._read_by(value), (value,), value.shape, REAL)

    def remade(self, result: Node) -> Node:
        """Without the slots that it no longer needs."""
        if isinstance(result.op, Final):
            return self.final(result.op.slots[0])
        return (self.yielded if isinstance(result.op, Yielded) else self.summed)(result.args[-1])

    def _read_by(self, value: Node) -> list[Carried]:
        leaves = (node.op for node in body_of(self.rounds, [value]))
        return list(dict.fromkeys(op for op in leaves if isinstance(op, Carried) and op.rounds == self.rounds))

    def _result(self, op: type[Result], slots: list[Carried], value: Sequence[Node], shape: Shape, kind: Kind) -> Node:
        for slot in slots:
            slots += [read for read in self._read_by(self.following[slot]) if read not in slots]
        args = (*(self.first[slot] for slot in slots), *(self.following[slot] for slot in slots), *value)
        return Node(op(self.rounds, tuple(slots)), args, shape, kind)


Values = Mapping[str, Node]


def repeat(rounds: Rounds, first: Values, step: Callable[[Values], Values], per_example: bool) -> dict[str, Node]:
    """Each value after all the rounds."""
    if rounds.count == 0:
        return dict(first)
    slots = {name: Carried(rounds, name, per_example, value.shape, value.kind) for name, value in first.items()}
    following = step({name: slot.leaf() for name, slot in slots.items()})
    for name, slot in slots.items():
        assert following[name].shape == slot.shape and slot.kind.name in (following[name].kind.name, "real"), name
    loop = Recurrence(rounds, *({slot: part[name] for name, slot in slots.items()} for part in (first, following)))
    return {name: loop.final(slot) for name, slot in slots.items()}


@dataclass(eq=False)
class Loop(Recurrence):
    """The results that one run through the rounds gives."""

    results: list[Node] = field(default_factory=list)
    reads: dict[Node, None] = field(default_factory=dict)  # from outside
    outer: Loop | None = None

    @property
    def yields(self) -> list[Node]:
        return [result for result in self.results if not isinstance(result.op, Final)]

    @property
    def each_round(self) -> list[Node]:
        """What a round must leave behind."""
        return [*self.following.values(), *(result.args[-1] for result in self.yields)]

    @cached_property
    def body(self) -> Loops:
        return Loops(self.each_round, self)

    @property
    def invariants(self) -> list[Node]:
        """What the rounds read from outside."""
        return [node for node in _reached(self.rounds, self.each_round) if self.rounds not in node.loops]

    @property
    def nest(self) -> tuple[Loop, ...]:
        """The loops around it, outermost first, and itself."""
        return (*self.outer.nest, self) if self.outer else (self,)

    def agrees_with(self, other: Recurrence) -> bool:
        common = self.first.keys() & other.first.keys()
        same = (self.first[s] is other.first[s] and self.following[s] is other.following[s] for s in common)
        return self.rounds == other.rounds and all(same)


class Loops:
    """A graph, or one loop's body, with the loops that stand directly in it. It lists its nodes, operands first."""

    def __init__(self, roots: Iterable[Node], within: Loop | None = None, skip: Container[Node] = ()) -> None:
        self.within, self.skip, self.roots = within, skip, list(roots)
        self.loops: list[Loop] = []
        self._ending: dict[Node, Loop] = {}
        self.nodes = self.order(self.roots)
        for node in self.nodes:
            if node.op.ends:
                self._gather(node)
        if self.loops:
            self.nodes = self.order(self.roots)

    def __iter__(self) -> Iterator[Node]:
        return iter(self.nodes)

    def ending_in(self, node: Node) -> Loop | None:
        return self._ending.get(node)

    def operands(self, node: Node) -> Sequence[Node]:
        """A loop's result comes after all that any round reads."""
        if not self._has(node):
            return ()
        return list(loop.reads) if (loop := self._ending.get(node)) else operands(node)

    def order(self, roots: Iterable[Node]) -> list[Node]:
        return list(filter(self._has, topological(roots, self.skip, self.operands)))

    @property
    def at_any_depth(self) -> list[Loop]:
        return [each for loop in self.loops for each in (loop, *loop.body.at_any_depth)]

    def _has(self, node: Node) -> bool:
        return self.within is None or self.within.rounds in node.loops

    def _gather(self, result: Node) -> None:
        """Substitution may leave copies of a loop that differ, or of which one reads another. They stay apart."""
        own, reads = Recurrence.of(result), operands(result)
        alike = [loop for loop in self.loops if loop.agrees_with(own)]
        before = {self._ending.get(node) for node in self.order(reads)} if alike else set()
        loop = next((loop for loop in alike if loop not in before), None)
        if loop is None:
            self.loops.append(loop := Loop(own.rounds, outer=self.within))
        loop.first |= own.first
        loop.following |= own.following
        loop.results.append(result)
        loop.reads |= dict.fromkeys([*(node for node in reads if node not in own.first.values()), *reads])
        self._ending[result] = loop


def in_all_rounds(value: Node, beside: Node, roots: Iterable[Node]) -> Node:
    """A value that is made of the same parts as one in the roots' loops, yielded out of those loops."""
    loops = (loop for loop in (Loops(roots).at_any_depth if value.loops else ()) if beside in loop.body.nodes)
    for loop in reversed(next((loop.nest for loop in loops), ())):
        value = loop.yielded(value) if loop.rounds in value.loops else value
    return value
