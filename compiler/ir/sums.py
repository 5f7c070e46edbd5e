"""How many terms a primitive adds up. Past some length, a float32 total that takes them one by one drifts."""

import math

from backpass.compiler.ir.movement import Scatter
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.reductions import BatchMean, Contract, Cumsum, Reduce, Softmax
from backpass.compiler.ir.tables import TotalByIndex
from backpass.compiler.ir.windows import OverlapAdd

#: So many equal terms, whose roundings all go the same way, still give a sum within 1e-5.
LONGEST_PLAIN_SUM = 512


def terms_of(node: Node, rows: int) -> int:
    """The most terms in one element, for a batch of so many rows."""
    match node.op:
        case Reduce("sum" | "logsumexp", axes) | Softmax(axes):
            return math.prod(node.args[0].shape[axis] for axis in axes)
        case Contract(left, _, result, over_rows):
            summed = (size for letter, size in zip(left, node.args[0].shape, strict=True) if letter not in result)
            return math.prod(summed) * (rows if over_rows else 1)
        case Cumsum(axis):
            return node.shape[axis]
        case OverlapAdd() as op:
            return math.prod(map(min, node.args[0].shape[: op.axes], node.args[0].shape[op.axes :]))
        case BatchMean():
            return rows
        case Scatter(over_rows):
            return node.args[1].size * (rows if over_rows else 1)
        case TotalByIndex():
            return node.args[1].size * rows
    return 1
