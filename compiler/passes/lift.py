"""Finds routines that differ only in their numbers, and makes those numbers variables so that one build serves all."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from backpass.compiler.ir.leaves import Constant
from backpass.compiler.ir.node import Node, topological
from backpass.compiler.ir.program import Routine


def _is_number(node: Node) -> bool:
    """A class is an index, which decides what is read."""
    return isinstance(node.op, Constant) and not node.kind.classes


def _uses(routine: Routine) -> Iterator[tuple[Node | None, Sequence[Node]]]:
    """Each node with its operands, and last the results. Equal numbers are one node, so only their uses can differ."""
    yield from ((node, node.args) for node in topological(routine.roots) if not _is_number(node))
    yield None, routine.roots


def outline(routine: Routine) -> Hashable:
    """All of a routine but the values of its numbers."""
    places: dict[Node | None, int] = {}
    lines = []
    for node, operands in _uses(routine):
        places[node] = len(places)
        read = tuple((each.shape, each.kind) if _is_number(each) else places[each] for each in operands)
        lines.append((node and (node.op, node.shape, node.kind), read))
    results = tuple(map(tuple, (routine.outputs, routine.means, routine.writes)))
    return routine.name, routine.batch, routine.whole_batch, results, tuple(lines)


def numbers(routine: Routine) -> list[Node]:
    """One for each use, in an order that all routines with one outline share."""
    return [each for _, operands in _uses(routine) for each in operands if _is_number(each)]


def with_numbers(routine: Routine, replacements: Iterator[Node]) -> Routine:
    """Takes a leaf for each of `numbers`."""
    copies: dict[Node, Node] = {}
    for node, operands in _uses(routine):
        new = [next(replacements) if _is_number(each) else copies[each] for each in operands]
        if node:
            copies[node] = node.with_args(new)
    roots = iter(new)
    outputs, means, writes = (
        {name: next(roots) for name in results} for results in (routine.outputs, routine.means, routine.writes)
    )
    return replace(routine, outputs=outputs, means=means, writes=writes)
