"""Evaluates one expression for many values of its leaves at once, along a new first axis."""

from collections.abc import Mapping, MutableMapping
from dataclasses import replace

import numpy as np

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir import movement as mv
from backpass.compiler.ir.exchange import Exchange
from backpass.compiler.ir.leaves import Uniform, constant
from backpass.compiler.ir.loops import Carried, Item, Result, Yielded, body_of, operands
from backpass.compiler.ir.node import Node, Op, Rounds, topological
from backpass.compiler.ir.reductions import LETTERS, BatchMean, Contract, Cumsum, Reduce, Softmax, contract
from backpass.compiler.ir.windows import OverlapAdd, Sliding, Windows

MOST_PLACES = 2**24  # that a float32 tells apart
UNCHANGED = (mv.Reshape, mv.OneHot, BatchMean, Exchange)
WITH_A_RULE = (
    ew.Elementwise,
    mv.Broadcast,
    Reduce,
    Softmax,
    mv.Slice,
    mv.Spread,
    Cumsum,
    mv.Concat,
    mv.Transpose,
    Item,
)


def stacked(root: Node, values: Mapping[Op, Node], count: int) -> Node:
    """`values` have the new axis already."""
    done: dict[Node, Node] = {}
    for node in topological([root], operands=operands):
        if node.op in values:
            done[node] = values[node.op]
        else:
            stack_into(done, node, count)
    return done.get(root) or mv.broadcast(root, (count, *root.shape))


def can_stack(node: Node, rounds: Rounds) -> bool:
    """Whether all rounds of it can be made at once, from all rounds of its operands."""
    match node.op:
        case Result(inner):
            body = (each for each in body_of(inner, node.args) if not isinstance(each.op, Carried))
            return all(
                rounds not in each.loops if isinstance(each.op, Uniform) else can_stack(each, rounds) for each in body
            )
        case mv.Take() | mv.Scatter() as op:
            return op.length(node) * rounds.count <= MOST_PLACES
        case Contract(left, right):
            return len(set(left + right)) < len(LETTERS)
    return isinstance(node.op, (*UNCHANGED, *WITH_A_RULE, Sliding))


def stack_into(done: MutableMapping[Node, Node], node: Node, count: int) -> None:
    """Adds the node to those that have the new axis, if an operand is among them."""
    if any(operand in done for operand in operands(node)):
        result = done[node] = _loop(node, done, count) if node.op.ends else _stacked(node, done, count)
        result.hint, result.origin = result.hint or node.name or node.hint, result.origin or node.origin


def _whole(node: Node, done: Mapping[Node, Node], count: int) -> Node:
    return done.get(node) or mv.broadcast(node, (count, *node.shape))


def _swapped(x: Node) -> Node:
    return mv.transpose(x, [1, 0, *range(2, x.rank)])


def _loop(node: Node, outside: Mapping[Node, Node], count: int) -> Node:
    """One loop, whose carried values have the new axis."""
    assert isinstance(op := node.op, Result)
    slots, done = {slot: replace(slot, shape=(count, *slot.shape)) for slot in op.slots}, dict(outside)
    for each in body_of(op.rounds, node.args):
        if isinstance(each.op, Carried):
            done[each] = slots[each.op].leaf()
        else:
            stack_into(done, each, count)
    op, args = replace(op, slots=tuple(slots.values())), tuple(_whole(arg, done, count) for arg in node.args)
    if isinstance(op, Yielded):
        return _swapped(Node(op, args, (op.rounds.count, *args[-1].shape), node.kind))
    return Node(op, args, (count, *node.shape), node.kind)


def _in_one_table(index: Node, length: int, count: int) -> Node:
    """Indices into `count` tables, as indices into those tables end to end."""
    if not 0 < index.kind.classes <= length:
        index = ew.where(ew.gt(index, 0), ew.minimum(ew.floor(index), length - 1), 0)
    return ew.add(index, mv.reshape(ew.mul(constant(np.arange(count)), length), (count, *(1,) * (index.rank - 1))))


def _stacked(node: Node, done: Mapping[Node, Node], count: int) -> Node:
    shape, args = (count, *node.shape), [done.get(arg, arg) for arg in node.args]
    op = node.op
    match op:
        case ew.Elementwise() | mv.Broadcast():
            lined_up = (count, *(1,) * node.rank)
            args = [
                mv.reshape(done[a], lined_up[: len(shape) - a.rank] + a.shape) if a in done else a for a in node.args
            ]
        case Reduce() | Softmax():
            op = replace(op, axes=tuple(axis + 1 for axis in op.axes))
        case mv.Slice() | mv.Spread() | Cumsum():
            op = replace(op, axis=op.axis + 1)
        case mv.Concat(axis):
            op, args = mv.Concat(axis + 1), [_whole(arg, done, count) for arg in node.args]
        case mv.Transpose(order):
            op = mv.Transpose((0, *(axis + 1 for axis in order)))
        case Contract(left, right, result, over_rows):
            new = LETTERS[-1]
            return contract(
                args[0],
                new * (node.args[0] in done) + left,
                args[1],
                new * (node.args[1] in done) + right,
                new + result,
                over_rows,
            )
        case Item():
            args = [_swapped(args[0])]
        case Windows(strides, dilations):  # of one cell along the new axis
            cells = (*shape[: op.axes + 1], 1, *shape[op.axes + 1 :])
            return mv.reshape(Node(Windows((1, *strides), (1, *dilations)), (args[0],), cells, node.kind), shape)
        case OverlapAdd(strides, dilations):
            args = [mv.reshape(args[0], (*args[0].shape[: op.axes + 1], 1, *args[0].shape[op.axes + 1 :]))]
            op = OverlapAdd((1, *strides), (1, *dilations))
        case mv.Take() if node.args[0] not in done:
            pass
        case mv.Take() if node.args[1] in done:
            tables = mv.reshape(args[0], (count * op.length(node), *args[0].shape[2:]))
            return mv.take(tables, _in_one_table(args[1], op.length(node), count))
        case mv.Scatter() if node.args[1] in done:
            args = [_whole(node.args[0], done, count), _in_one_table(args[1], op.length(node), count)]
            return mv.reshape(Node(op, tuple(args), (count * node.shape[0], *node.shape[1:])), shape)
        case mv.Take() | mv.Scatter():
            last = mv.transpose(args[0], [*range(1, args[0].rank), 0])
            return mv.transpose(
                Node(op, (last, args[1]), (*node.shape, count), node.kind), [node.rank, *range(node.rank)]
            )
        case _:
            assert isinstance(op, UNCHANGED), op
    return Node(op, tuple(args), shape, node.kind)
