"""Leaves in a loop only what must wait for the round before. The rest is done for all rounds at once.

`W @ x[t]` becomes one product before the loop, what is only yielded one computation after it, and a weight's gradient
one product over the rows and the rounds. A loop that carries nothing is then gone.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce as fold

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir import movement as mv
from backpass.compiler.ir.energy import Query
from backpass.compiler.ir.loops import (
    Final,
    Item,
    Recurrence,
    Result,
    Summed,
    Yielded,
    body_of,
    changed_within,
    item,
    operands,
)
from backpass.compiler.ir.node import Node, Rounds, stamp, topological
from backpass.compiler.ir.reductions import LETTERS, BatchMean, Contract, Derivative, contract, reduce
from backpass.compiler.ir.sums import terms_of
from backpass.compiler.passes.rewrite import Rule
from backpass.compiler.passes.stack import can_stack, stack_into

# A small summary of each round is made in the loop, rather than from a record that is so many times larger.
MOST_KEPT_FOR_EACH = 8
LINEAR = (BatchMean, mv.Reshape, mv.Transpose, mv.Slice, mv.Spread)


def _changing(rounds: Rounds, roots: Sequence[Node]) -> list[Node]:
    """The body, with what the loops within it compute of it."""
    reached = topological(roots, operands=lambda node: node.args if rounds in node.loops else ())
    return [node for node in reached if rounds in node.loops]


class _Body:
    def __init__(self, result: Node) -> None:
        self.loop = loop = Recurrence.of(result)
        self.rounds = rounds = loop.rounds
        self.nodes = body_of(rounds, result.args)
        #: What only a round can compute, such as a carried value or a draw; and all that reads those.
        self.rooted = {node for node in self.nodes if not (self.is_item(node) or can_stack(node, rounds))}
        self.waiting: set[Node] = set()
        for node in self.nodes:
            if node in self.rooted or self.waiting.intersection(operands(node)):
                self.waiting.add(node)
        recurring = self.waiting.intersection(body_of(rounds, loop.following.values()))
        inner = {node.op.ends for node in recurring if node.op.ends}
        #: What the loop computes in any case.
        self.inside = self.rooted | recurring | {node for node in self.waiting if node.op.ends in inner}

    def is_item(self, node: Node) -> bool:
        return node.op == Item(self.rounds)

    def is_recorded(self, node: Node) -> bool:
        return node in self.inside and not isinstance(node.op, mv.Reshape | mv.Transpose)

    def ends_at(self, node: Node) -> bool:
        return self.is_item(node) or self.is_recorded(node) or self.rounds not in node.loops

    def tail(self, root: Node) -> list[Node]:
        """Its parts that can be made after the loop, and what they are made from."""
        reached = topological([root], operands=lambda node: () if self.ends_at(node) else operands(node))
        return [node for node in reached if self.rounds in node.loops]

    def stacked(self, root: Node) -> Node:
        """Its values in all rounds."""
        done: dict[Node, Node] = {}
        for node in self.tail(root):
            if self.is_item(node):
                done[node] = node.args[0]
            elif self.is_recorded(node):
                done[node] = replace(self.loop.yielded(node), hint=node.name or node.hint, origin=node.origin)
            else:
                stack_into(done, node, self.rounds.count)
        return done.get(root) or mv.broadcast(root, (self.rounds.count, *root.shape))


def _body_of(result: Node) -> _Body | None:
    """None while a `grad` or a query in it is still to be worked out, for one round."""
    assert isinstance(result.op, Result)
    is_open = any(isinstance(node.op, Derivative | Query) for node in _changing(result.op.rounds, result.args))
    return None if is_open else _Body(result)


def yields_after(node: Node) -> Node | None:
    if not isinstance(node.op, Yielded) or not (body := _body_of(node)) or body.is_recorded(value := node.args[-1]):
        return None
    tail = body.tail(value)
    kept = sum(each.size for each in tail if body.is_recorded(each))
    is_summary = kept > MOST_KEPT_FOR_EACH * value.size and not any(isinstance(each.op, Contract) for each in tail)
    return None if is_summary else body.stacked(value)


def sums_after(node: Node) -> Node | None:
    """Never makes one round's gradient of a weight: the product or the scatter sums over the rounds itself."""
    if not isinstance(node.op, Summed):
        return None
    body, value = _Body(node), node.args[-1]
    rounds, summed = body.rounds, body.loop.summed
    if rounds not in value.loops:
        return ew.mul(value, rounds.count)
    changes = [rounds in arg.loops for arg in value.args]
    match value.op:
        case _ if value in body.inside:
            pass
        case op if isinstance(op, LINEAR) or op in (ew.add, ew.sub, ew.neg):
            return Node(op, tuple(map(summed, value.args)), value.shape)
        case Contract(left, right, result, over_rows) if all(changes):
            (a, b), new = map(body.stacked, value.args), LETTERS[-1]
            return contract(a, new + left, b, new + right, result, over_rows)
        case mv.Scatter() if changes[1]:
            return Node(value.op, tuple(map(body.stacked, value.args)), value.shape)
        case Contract() | mv.Scatter():
            return Node(value.op, tuple(summed(a) if rounds in a.loops else a for a in value.args), value.shape)
    return reduce("sum", body.stacked(value), [0])


def joined_apart(node: Node) -> Node | None:
    """`W @ concat(h, x[t])` is a sum of two products, of which only one must wait."""
    if not isinstance(node.op, Result) or not (body := _body_of(node)):
        return None
    for product in (each for each in body.nodes if isinstance(each.op, Contract) and each in body.waiting):
        if total := _product_by_parts(product, body):
            total = replace(stamp(total, product.origin), name=product.name, hint=product.hint)
            return node.with_args(changed_within(body.rounds, node.args, {product: total}))
    return None


def _product_by_parts(product: Node, body: _Body) -> Node | None:
    assert isinstance(op := product.op, Contract)
    factors = list(zip(product.args, (op.left, op.right), strict=True))
    for (joined, letters), (weight, own) in (factors, factors[::-1]):
        if not isinstance(joined.op, mv.Concat) or body.rounds in weight.loops or body.waiting.issuperset(joined.args):
            continue
        if (letter := letters[joined.op.axis]) not in op.result:
            slices = (mv.sliced(weight, own.index(letter), place) for place in joined.op.places(joined))
            terms = zip(joined.args, slices, strict=True)
            return fold(ew.add, (contract(part, letters, each, own, op.result) for part, each in terms))
    return None


def inputs_before(node: Node) -> Node | None:
    """Arithmetic on one example's elements is as cheap in the loop, unless a product that it follows has left."""
    if not isinstance(node.op, Result) or not (body := _body_of(node)):
        return None
    moved: set[Node] = set()
    for each in body.nodes:
        if each not in body.waiting and not body.is_item(each):
            is_cheap = (
                isinstance(each.op, ew.Elementwise | mv.MaskedView | mv.View | Contract) and terms_of(each, 1) == 1
            )
            if not (is_cheap and each.batched) or any(arg in moved and arg.batched for arg in each.args):
                moved.add(each)
    read = [*node.args, *(arg for each in body.nodes if each not in moved for arg in operands(each))]
    items = {
        each: replace(item(body.rounds, body.stacked(each)), name=each.name, hint=each.hint, origin=each.origin)
        for each in dict.fromkeys(read)
        if each in moved
    }
    return node.with_args(changed_within(body.rounds, node.args, items)) if items else None


def shared_before(node: Node) -> Node | None:
    """What all rows share, such as a rate that decays, gets a loop of its own, so that no row waits for it."""
    if not isinstance(op := node.op, Result) or len({slot.per_example for slot in op.slots}) < 2:
        return None
    loop, items = Recurrence.of(node), {}
    for leaf in body_of(op.rounds, node.args):
        if leaf.op in op.slots and not leaf.batched and not _reads_rows(record := loop.yielded(leaf)):
            items[leaf] = replace(item(op.rounds, replace(record, hint=leaf.name)), hint=leaf.name)
    return _without(node, items) if items and _body_of(node) else None


def _reads_rows(result: Node) -> bool:
    return any(slot.per_example for slot in Recurrence.of(result).first)


def unchanged_outside(node: Node) -> Node | None:
    """A carried value that no round changes, such as the gradient of a running total, is its first."""
    if not isinstance(op := node.op, Result):
        return None
    loop = Recurrence.of(node)
    same = {slot: first for slot, first in loop.first.items() if loop.following[slot].op == slot}
    if not same or not _body_of(node):
        return None
    if isinstance(op, Final) and op.slots[0] in same:
        return node.args[0]
    return _without(node, {leaf: same[leaf.op] for leaf in body_of(op.rounds, node.args) if leaf.op in same})


def totals_after(node: Node) -> Node | None:
    """`total = total + loss(h)` need not keep the products that make the loss in the loop."""
    if not isinstance(op := node.op, Final) or (following := node.args[len(op.slots)]).op is not ew.add:
        return None
    for total, term in (following.args, following.args[::-1]):
        if total.op == op.slots[0] and total.op not in Recurrence.of(summed := Recurrence.of(node).summed(term)).first:
            body = _body_of(summed)
            if body and any(isinstance(each.op, Contract) and each not in body.inside for each in body.tail(term)):
                return ew.add(node.args[0], summed)
    return None


def _without(result: Node, leaves: dict[Node, Node]) -> Node:
    """With other values in place of some that it carried."""
    assert isinstance(result.op, Result)
    changed = result.with_args(changed_within(result.op.rounds, result.args, leaves))
    return Recurrence.of(changed).remade(changed)


def last_of_yielded(node: Node) -> Node | None:
    """The last state needs no record of the others."""
    match node:
        case Node(mv.Slice(0, picked), [Node(Yielded(rounds)) as record]) if len(picked) == 1:
            loop, is_last = Recurrence.of(record), picked[0] == (0 if rounds.backwards else rounds.count - 1)
            for slot, value in loop.following.items() if is_last else ():
                if value is record.args[-1] and (slot.kind, slot.per_example) == (value.kind, value.batched):
                    return mv.reshape(loop.final(slot), node.shape)
    return None


HOIST: tuple[Rule, ...] = (
    unchanged_outside,
    totals_after,
    yields_after,
    sums_after,
    shared_before,
    joined_apart,
    inputs_before,
    last_of_yielded,
)
