"""Kernels' form of an update that touches only some rows of a table."""

from collections.abc import Collection

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Variable, constant
from backpass.compiler.ir.movement import Concat, Take, View, take
from backpass.compiler.ir.node import Node, stamp
from backpass.compiler.ir.tables import PutRows, TotalByIndex
from backpass.compiler.passes.rewrite import Rule
from backpass.compiler.targets.opencl.lowering.primitives import ScatterTouched, copy


def scatters_for(put: Node) -> list[Node]:
    """A plain step against the gradient adds each part to the table. Any other works its new rows out first."""
    assert isinstance(put.op, PutRows)
    table, (rows, index) = Variable(put.op.variable), put.args
    scaled = _scaled_total(rows, table)
    if scaled is None:
        return [stamp(Node(ScatterTouched(into=table, passes=("=",)), (copy(rows), index), put.shape), put.origin)]
    scale, parts = scaled
    are_joined = parts.op == index.op == Concat(0) and [p.shape[0] for p in parts.args] == [i.size for i in index.args]
    pairs = zip(parts.args, index.args, strict=True) if are_joined else [(parts, index)]
    op = ScatterTouched(into=table, passes=("+=",))
    return [stamp(Node(op, (ew.mul(scale, part), at), put.shape), put.origin) for part, at in pairs]


def _scaled_total(rows: Node, table: Variable) -> tuple[Node, Node] | None:
    """The factor and the parts, if the new rows are the old ones less a multiple of their gradient."""
    match rows:
        case Node(ew.sub, [Node(Take(), [old, _]), change]) if old.op == table:
            match change:
                case Node(TotalByIndex(), [parts, _]):
                    return constant(-1), parts
                case Node(ew.mul, [scale, Node(TotalByIndex(), [parts, _])]) if not scale.shape:
                    return ew.neg(scale), parts
    return None


def totals_by_index(node: Node) -> Node | None:
    if not isinstance(node.op, TotalByIndex):
        return None
    parts, index = node.args
    return take(Node(ScatterTouched(), (parts, index), (node.op.rows, *parts.shape[1:])), index)


def reading_ahead(tables: Collection[str]) -> Rule:
    """Copies what is looked up in these tables, so that nothing reads one after its first row has changed."""

    def rule(node: Node) -> Node | None:
        source = node.args[0].op if isinstance(node.op, View) else None
        return copy(node) if isinstance(source, Variable) and source.name in tables else None

    return rule
