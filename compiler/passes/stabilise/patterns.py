"""What the rules share: reading constants, and seeing through views."""

from collections.abc import Callable

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import scalar_of
from backpass.compiler.ir.movement import Concat, View, broadcast
from backpass.compiler.ir.node import Node
from backpass.compiler.passes.fold import folded

# How far below a node a rule looks. The bound keeps the search cheap in any graph.
DEPTH = 12


def number(node: Node) -> float | None:
    return None if node.shape else scalar_of(folded(node))


def sources(node: Node) -> tuple[Node, ...]:
    """The operands whose elements a view or a concatenation rearranges."""
    return node.args if isinstance(node.op, Concat) else node.args[:1] if isinstance(node.op, View) else ()


def moved(node: Node, parts: list[Node]) -> Node:
    """What a view or a concatenation would be with these elements in place of its own."""
    parts = [broadcast(part, old.shape) for part, old in zip(parts, node.args, strict=False)]
    return Node(node.op, (*parts, *node.args[len(parts) :]), node.shape)


def through_views(node: Node, find: Callable[[Node], Node | None], depth: int = DEPTH) -> Node | None:
    """Applies an elementwise rewrite to the node, or else to what it rearranges."""
    if (found := find(node)) or not depth or not sources(node):
        return found
    parts = []
    for source in sources(node):
        if not (part := through_views(source, find, depth - 1)):
            return None
        parts.append(part)
    return moved(node, parts)


def operand_of(op: ew.Elementwise, node: Node) -> Node | None:
    """a, if the node is op(a) seen through any views."""
    return through_views(node, lambda part: part.args[0] if part.op is op else None)


def offset(node: Node) -> tuple[float, Node] | None:
    """c and x, if the node is the number c plus x."""
    match node:
        case Node(ew.add, [a, x]) if (c := number(a)) is not None:
            return c, x
        case Node(ew.sub, [a, x]) if (c := number(a)) is not None:
            return c, ew.neg(x)
        case Node(ew.add | ew.sub as op, [x, a]) if (c := number(a)) is not None:
            return c if op is ew.add else -c, x
    return None


def multiple(node: Node) -> tuple[float, Node]:
    """c and x such that the node is c times x, where c is a number other than 0."""
    match node:
        case Node(ew.neg, [x]):
            scale, x = multiple(x)
            return -scale, x
        case Node(ew.mul, [a, x]) if c := number(a):
            return c, x
        case Node(ew.mul | ew.div as op, [x, a]) if c := number(a):
            return c if op is ew.mul else 1 / c, x
    return 1, node


def times(c: float, x: Node) -> Node:
    if x.op is ew.mul and (inner := number(x.args[0])):
        c, x = c * inner, x.args[1]
    return x if c == 1 else ew.neg(x) if c == -1 else ew.mul(c, x)


def flat_at_zero(x: Node) -> Node:
    """x, which gets no gradient where it is 0."""
    return ew.settled(ew.where(ew.eq(x, 0), ew.stop_gradient(x), x))


def squared(node: Node) -> Node | None:
    """x, if the node is x^2."""
    match node:
        case Node(ew.power, [x, c]) if number(c) == 2:
            return x
        case Node(ew.mul, [x, y]) if x is y:
            return x
    return None
