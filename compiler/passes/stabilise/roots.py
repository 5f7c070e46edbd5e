"""Roots, whose slope is infinite at a 0 that their operand reaches only by saturating."""

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.reductions import Contract, Softmax
from backpass.compiler.passes.stabilise.complements import uncancelled
from backpass.compiler.passes.stabilise.exponentials import exponent
from backpass.compiler.passes.stabilise.patterns import DEPTH, flat_at_zero, number, offset

SATURATING = (ew.exp, ew.expm1, ew.sigmoid, ew.softplus, ew.tanh)


def root_of_saturating(node: Node) -> Node | None:
    """p^c is exp(c * log(p)), whose slope is finite. Where log(p) has no stable form, the slope at 0 is 0."""
    if node.op not in (ew.sqrt, ew.power):
        return None
    x, c = node.args[0], node.args[1] if node.op is ew.power else constant(0.5)
    value = number(c)
    if value is not None and value >= 0 and value.is_integer():
        return None
    base = uncancelled(x) or x
    if not offset(base) and exponent(base) and (logs := exponent(ew.power(base, c))):
        return ew.exp(logs)
    if (value is None or 0 < value < 1) and _saturates(base):
        return node.with_args([flat_at_zero(base), *node.args[1:]])
    return None


def _saturates(x: Node) -> bool:
    level = {x}
    for _ in range(DEPTH):
        if any(node.op in SATURATING or isinstance(node.op, Softmax) for node in level):
            return True
        level = {arg for node in level if node.op is not ew.settled and not _is_layer(node) for arg in node.args}
    return False


def _is_layer(node: Node) -> bool:
    return isinstance(node.op, Contract) and bool(node.shape)
