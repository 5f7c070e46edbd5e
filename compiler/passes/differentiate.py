"""Reverse-mode differentiation: graph in, graph out."""

from collections.abc import Collection, Container, Iterable
from dataclasses import replace
from functools import reduce as fold
from itertools import count

from backpass.compiler.diagnostics import Mistake
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.loops import (
    Carried,
    Final,
    Item,
    Loop,
    Loops,
    Recurrence,
    Yielded,
    changed_within,
    item,
    operands,
)
from backpass.compiler.ir.movement import broadcast, reshape
from backpass.compiler.ir.node import REAL, Node, Origin, Rounds, stamp, topological
from backpass.compiler.ir.reductions import BatchMean, batch_mean, reduce


def _unbroadcast(g: Node, node: Node, operand: Node) -> Node:
    """`g`, from `node`'s rule, in the operand's shape: summed where `node` repeated the operand."""
    if not node.op.broadcasts or node.shape == operand.shape:
        return broadcast(g, operand.shape)
    g = broadcast(g, node.shape)
    lined_up = (1,) * (node.rank - operand.rank) + operand.shape
    repeated = [axis for axis, size in enumerate(lined_up) if size != node.shape[axis]]
    return reshape(reduce("sum", g, repeated), operand.shape)


def differentiate(
    objective: Node, targets: Collection[Node], per_example: bool = False, held: Container[Node] = ()
) -> dict[Node, Node]:
    """The gradient of a scalar by each target that it has one for. None passes through what is `held`.

    By default the scalar is the objective's mean over the batch; with `per_example` it is each example's own.
    """
    graph, backward = Loops([objective], skip=held), _Backward(per_example)
    relevant = _following_from(targets, graph)
    gradients = {objective: constant(1)} if objective in relevant else {}
    backward.through(graph, relevant, gradients)
    return {target: gradients[target] for target in targets if target in gradients}


def _following_from(sources: Iterable[Node], graph: Loops) -> set[Node]:
    reached = set(sources)
    for node in graph:
        if any(operand in reached for operand in operands(node)):
            reached.add(node)
    return reached


class _Backward:
    def __init__(self, per_example: bool) -> None:
        self.per_example, self.ranks = per_example, count()

    def through(self, graph: Loops, relevant: set[Node], gradients: dict[Node, Node]) -> None:
        """Hands the gradients so far back, to all that is relevant and that they reach."""
        own_item = graph.within and Item(graph.within.rounds)
        # All users of a loop's results come after the first of those.
        firsts = {graph.ending_in(node): node for node in reversed(graph.nodes)}
        for node in reversed(graph.nodes):
            if loop := graph.ending_in(node):
                if node is firsts[loop] and any(each in gradients and each in relevant for each in loop.results):
                    self._through_loop(loop, relevant, gradients)
            elif node in gradients and node.op != own_item:
                origin = self._origin(node)
                for operand, part in zip(node.args, node.op.gradient(node, self._named(node, gradients)), strict=False):
                    if part is None or operand not in relevant:
                        continue
                    if self.per_example and isinstance(node.op, BatchMean):
                        raise Mistake("grad cannot pass through batch_mean: the derivative would not be one example's")
                    self._add(gradients, operand, _unbroadcast(part, node, operand), origin)

    def _named(self, node: Node, gradients: dict[Node, Node]) -> Node:
        g = gradients[node]
        if g.args and not self.per_example:
            g.name = g.name or (node.name and f"d_{node.name}")
            g.hint = g.hint or (node.hint and f"d_{node.hint}")
        return g

    def _origin(self, node: Node) -> Origin | None:
        origin = None if self.per_example else node.origin
        return origin and replace(origin, section="backward", rank=next(self.ranks))

    def _add(self, gradients: dict[Node, Node], node: Node, part: Node, origin: Origin | None) -> None:
        part = part if self.per_example or node.batched else batch_mean(part)
        gradients[node] = stamp(ew.add(gradients[node], part) if node in gradients else part, origin)

    def _through_loop(self, loop: Loop, relevant: set[Node], gradients: dict[Node, Node]) -> None:
        """A loop that goes the other way, and carries the gradient of each carried value."""
        given = {each: self._named(each, gradients) for each in loop.results if each in gradients}
        origin = self._origin(next(iter(given)))
        rounds = replace(loop.rounds, name=f"{loop.rounds.name}'", backwards=not loop.rounds.backwards)
        slots = {
            slot: Carried(rounds, f"d_{slot.name}", slot.per_example or self.per_example, slot.shape, REAL)
            for slot in loop.first
        }
        last: dict[Carried, Node] = {}
        seeds = []
        for result, g in given.items():
            if isinstance(result.op, Final):
                slot = result.op.slots[0]
                last[slot] = ew.add(last[slot], g) if slot in last else g
            elif isinstance(result.op, Yielded):
                seeds.append((result.args[-1], replace(item(rounds, g), name=g.name and f"{g.name}_t")))
            else:
                seeds.append((result.args[-1], g))
        leaves = [node for node in loop.body if node.op in slots]
        within, live = _following_from([*relevant, *leaves], loop.body), list(last)
        while True:  # until no further carried value turns out to have a gradient
            parts: dict[Node, Node] = {}
            for value, g in (*((loop.following[slot], slots[slot].leaf()) for slot in live), *seeds):
                if value in within:
                    self._add(parts, value, g, origin)
            self.through(loop.body, within, parts)
            if not (more := [slot for slot in slots if slot not in live and any(x.op == slot for x in parts)]):
                break
            live += more
        read = dict(zip(parts, _from_records(loop, rounds, list(parts.values())), strict=True))
        backward = Recurrence(rounds)
        for slot in live:
            zeros, own = broadcast(constant(0), slot.shape), [read[x] for x in leaves if x.op == slot and x in read]
            backward.first[slots[slot]] = last.get(slot, zeros)
            backward.following[slots[slot]] = fold(ew.add, own) if own else zeros
        found = [(loop.first[slot], backward.final(slots[slot])) for slot in live]
        found += [(node.args[0], backward.yielded(g)) for node, g in read.items() if node.op == Item(loop.rounds)]
        found += [(node, backward.summed(g)) for node, g in read.items() if loop.rounds not in node.loops]
        origin = self._origin(next(iter(given)))
        for node, part in found:
            if node in relevant:
                self._add(gradients, node, part, origin)


def _from_records(loop: Loop, rounds: Rounds, roots: list[Node]) -> list[Node]:
    """The roots in other `rounds`, which read what the loop's own have kept. A loop within is run again."""
    body = set(loop.body)
    reached = topological(roots, operands=lambda node: () if node in body or not node.loops else node.args)
    records = {}
    for node in (node for node in reached if node in body):
        word = node.name or node.hint
        record = node.args[0] if node.op == Item(loop.rounds) else replace(loop.yielded(node), hint=word)
        records[node] = replace(item(rounds, stamp(record, node.origin)), hint=word)
    return changed_within(loop.rounds, roots, records, rounds)
