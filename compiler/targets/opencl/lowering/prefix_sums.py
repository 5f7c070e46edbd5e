"""Running totals as a tree of short sums, so that the work is linear in the length and no total drifts."""

import numpy as np

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.movement import Spread, reshape, resized, sliced
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.reductions import Cumsum, cumsum, reduce

BLOCK = 16


def prefix_sums(node: Node) -> Node | None:
    """Each element is its running total within its block, plus the running total of the blocks before."""
    if not isinstance(node.op, Cumsum):
        return None
    [x], axis = node.args, node.op.axis
    before, length, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    if length <= BLOCK:
        # A product with a triangle of ones would spread an infinite term to the totals before it, as NaN.
        is_counted = reshape(constant(np.tri(length)), (length, length, *(1,) * len(after)))
        return reduce("sum", ew.where(is_counted, reshape(x, (*before, 1, length, *after)), 0), [axis + 1])
    count = -(-length // BLOCK)
    whole = _placed(x, axis, 0, count * BLOCK)
    within = cumsum(reshape(whole, (*before, count, BLOCK, *after)), axis + 1)
    totals = sliced(sliced(within, axis + 1, range(BLOCK - 1, BLOCK)), axis, range(count - 1))
    earlier = _placed(cumsum(totals, axis), axis, 1, count)
    return sliced(reshape(ew.add(within, earlier), whole.shape), axis, range(length))


def _placed(x: Node, axis: int, start: int, length: int) -> Node:
    """x from `start` on, among zeros."""
    spread = Spread(axis, range(start, start + x.shape[axis]))
    return x if length == x.shape[axis] else Node(spread, (x,), resized(x.shape, axis, length))
