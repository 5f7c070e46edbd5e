"""Evaluates one expression for many values of its leaves at once, along a new first axis."""

from collections.abc import Mapping
from dataclasses import replace

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir import movement as mv
from backpass.compiler.ir.node import Node, Op, topological
from backpass.compiler.ir.reductions import LETTERS, Contract, Cumsum, Reduce, Softmax, contract
from backpass.compiler.ir.windows import Sliding


def stacked(root: Node, values: Mapping[Op, Node], count: int) -> Node:
    """`values` have the new axis already. No index may depend on them."""
    done: dict[Node, Node] = {}
    for node in topological([root]):
        if node.op in values:
            done[node] = values[node.op]
        elif any(arg in done for arg in node.args):
            result = done[node] = _stacked(node, done, count)
            result.hint, result.origin = result.hint or node.name or node.hint, result.origin or node.origin
    return done.get(root) or mv.broadcast(root, (count, *root.shape))


def _stacked(node: Node, done: dict[Node, Node], count: int) -> Node:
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
            op, args = mv.Concat(axis + 1), [done.get(a) or mv.broadcast(a, (count, *a.shape)) for a in node.args]
        case mv.Transpose(order):
            op = mv.Transpose((0, *(axis + 1 for axis in order)))
        case Contract(left, right, result):
            new = LETTERS[-1]
            return contract(
                args[0],
                new * (node.args[0] in done) + left,
                args[1],
                new * (node.args[1] in done) + right,
                new + result,
            )
        case mv.Take() | mv.Scatter() | Sliding():
            last = mv.transpose(args[0], [*range(1, args[0].rank), 0])
            return mv.transpose(
                Node(op, (last, *args[1:]), (*node.shape, count), node.kind), [node.rank, *range(node.rank)]
            )
        case _:
            assert isinstance(op, mv.Reshape), op
    return Node(op, tuple(args), shape, node.kind)
