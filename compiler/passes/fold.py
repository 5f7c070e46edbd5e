"""Computes what is known at compile time, with the primitives' own NumPy forms."""

from typing import Literal

import numpy as np

from backpass.base import functions
from backpass.compiler import limits
from backpass.compiler.ir.leaves import Constant, constant
from backpass.compiler.ir.movement import Broadcast, Indexed
from backpass.compiler.ir.node import Node, topological
from backpass.compiler.ir.python_code import Code
from backpass.compiler.passes.rewrite import Rewriter

# A larger result is shorter as the code that makes it than as a literal.
LITERAL_ELEMENTS = 256
NAMESPACE = {**vars(functions), "real": np.float64}


def fold_any(node: Node, overflow: Literal["ignore", "raise"] = "ignore") -> Node | None:
    values = [arg.op.value for arg in node.args if isinstance(arg.op, Constant)]
    if not values or len(values) < len(node.args) or not node.op.folds:
        return None
    if node.size > limits.CONSTANT_ELEMENTS:
        return None
    if isinstance(node.op, Indexed):
        values[-1] = functions.clamp_index(values[-1], node.op.length(node))
    operands = {f"x{position}": value for position, value in enumerate(values)}
    code = node.op.numpy(node, [Code(name) for name in operands])
    with np.errstate(all="ignore", over=overflow):
        return constant(eval(code.text, NAMESPACE, operands), node.kind)


def fold_small(node: Node) -> Node | None:
    return fold_any(node) if node.size <= LITERAL_ELEMENTS and not isinstance(node.op, Broadcast) else None


def folded(node: Node) -> Node:
    """A constant, if the node is made of constants alone and is not too large; otherwise the node."""
    small = node.fixed and all(part.size <= limits.CONSTANT_ELEMENTS for part in topological([node]))
    return Rewriter(fold_any)(node) if small else node


def overflows(node: Node) -> bool:
    """Whether some part of a constant expression is too large for a float64. The infinity of log(0) is exact."""
    try:
        Rewriter(lambda part: fold_any(part, "raise"))(node)
    except FloatingPointError:
        return True
    return False
