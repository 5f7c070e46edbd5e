"""Gives each run through a loop a name of its own and its depth, which is what a back end tells loops apart by."""

from collections import ChainMap
from collections.abc import Callable, Iterable, MutableMapping
from dataclasses import replace
from itertools import count

from backpass.compiler.ir.loops import Loop, Loops, changed_within
from backpass.compiler.ir.node import Node


def number_loops(roots: Iterable[Node]) -> Callable[[Node], Node]:
    """What each node outside the loops becomes."""
    graph, numbers, copied = Loops(roots), count(), set[Loop]()

    def copy_into(new: MutableMapping[Node, Node], level: Loops) -> None:
        for node in level:
            if not (loop := level.ending_in(node)):
                new[node] = node.with_args(new.get(arg, arg) for arg in node.args)
            elif loop not in copied:
                copied.add(loop)
                body = ChainMap({}, new)
                copy_into(body, loop.body)
                old, rounds = (
                    loop.rounds,
                    replace(loop.rounds, name=f"{loop.rounds.name}#{next(numbers)}", depth=len(loop.nest) - 1),
                )
                args = iter(changed_within(old, [body[a] for each in loop.results for a in each.args], {}, rounds))
                for each in loop.results:
                    new[each] = replace(each, op=each.op.moved(old, rounds), args=tuple(next(args) for _ in each.args))

    if not graph.loops:
        return lambda node: node
    copies: dict[Node, Node] = {}
    copy_into(copies, graph)
    return lambda node: copies.get(node, node)
