"""Makes sure that a precision which is not positive shows in each result that rests on it.

Kernels cannot raise an error, so such a precision is NaN. Arithmetic passes that on; comparisons and draws lose it.
"""

import math
from collections.abc import Iterable, Sequence

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import scalar_of
from backpass.compiler.ir.loops import Final
from backpass.compiler.ir.movement import Broadcast, Reshape, Transpose
from backpass.compiler.ir.node import Node, stamp, topological
from backpass.compiler.ir.reductions import BatchMean, Reduce, batch_mean, reduce


def showing_precisions(result: Node, precisions: Iterable[Node]) -> Node:
    """The result, with a NaN added if a precision is one. Nothing is added where the NaN is sure to arrive anyway."""
    shown, reached = result, set(topological([result], operands=_passed_on))
    for precision in dict.fromkeys(node.args[0] if isinstance(node.op, Broadcast) else node for node in precisions):
        if precision not in reached:
            flag = ew.where(ew.gt(reduce("sum", precision), 0), 0, math.nan)
            shown = ew.add(shown, flag if result.batched else batch_mean(flag))
    return stamp(shown, result.origin)


def _passed_on(node: Node) -> Sequence[Node]:
    """The operands of which any NaN makes a NaN of the node. A matrix product may skip terms, and so is left out."""
    match node.op:
        case ew.add | ew.sub | ew.neg | ew.mul | ew.div | ew.sqrt | ew.stop_gradient:
            return node.args
        case Reduce("sum") | BatchMean() | Broadcast() | Reshape() | Transpose():
            return node.args
        case ew.power if scalar_of(node.args[1]) == 2:
            return node.args[:1]
        case Final(slots=slots):
            return [node.args[len(slots)]]
    return ()
