"""An optimizer's divisions by one number, such as a bias correction, become multiplications."""

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.movement import Indexed
from backpass.compiler.ir.node import Node, stamp, topological
from backpass.compiler.ir.program import Routine

STEPPED = (ew.floor, ew.rounded, ew.sign, ew.floor_divide, ew.remainder)


def with_reciprocals(routine: Routine) -> Routine:
    """That may change a quotient's last bit, so none is changed that a jump could magnify, as in floor(41 / 41)."""
    nodes, new = topological(routine.roots), dict[Node, Node]()
    exact = set(topological(node for node in nodes if _jumps(node)))
    for node in nodes:
        new[node] = node.with_args(new[arg] for arg in node.args) if node.args else node
        is_update = node.origin is not None and node.origin.section == "update"
        if node.op is ew.div and is_update and node.size > 1 == node.args[1].size and node not in exact:
            dividend, divisor = new[node].args
            new[node] = stamp(ew.mul(dividend, ew.div(1, divisor)), node.origin)
            new[node].name, new[node].hint = node.name, node.hint
    return routine.rewritten(new.__getitem__)


def _jumps(node: Node) -> bool:
    op = node.op
    return op in STEPPED or isinstance(op, Indexed) or (isinstance(op, ew.Elementwise) and op.is_comparison)
