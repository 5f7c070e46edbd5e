"""Windows that do not divide an image leave a margin, which is then never computed."""

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.movement import sliced
from backpass.compiler.ir.node import Node, Shape, stamp, topological
from backpass.compiler.ir.reductions import Contract
from backpass.compiler.ir.windows import Windows, span


def without_margins(results: list[Node]) -> list[Node]:
    nodes = topological(results)
    if not any(isinstance(node.op, Windows) for node in nodes):
        return results
    needed = {result: result.shape for result in results}  # how far along each axis
    for node in reversed(nodes):
        if not isinstance(node.op, ew.Elementwise | Contract | Windows):
            needed[node] = node.shape
        for arg, shape in zip(node.args, _asked(node, needed[node]), strict=True):
            needed[arg] = tuple(map(max, shape, needed.get(arg, shape)))
    new: dict[Node, Node] = {}
    for node in nodes:
        args = [new[arg] for arg in node.args]
        if not isinstance(node.op, Windows):
            args = [stamp(_cut(*pair), node.origin) for pair in zip(args, _asked(node, needed[node]), strict=True)]
        new[node] = (
            Node(node.op, tuple(args), needed[node], node.kind, node.name, node.hint, node.origin) if args else node
        )
    return [new[result] for result in results]


def _asked(node: Node, needed: Shape) -> list[Shape]:
    """Of each operand, for so much of the node."""
    match node.op:
        case Windows(strides, dilations) as op:
            steps = zip(needed, needed[op.axes :], strides, dilations, strict=False)
            return [
                (
                    *((count - 1) * stride + span(size, gap) for count, size, stride, gap in steps),
                    *needed[2 * op.axes :],
                )
            ]
        case Contract(left, right, result):
            sizes = dict(zip(result, needed, strict=True))
            return [tuple(map(sizes.get, own, x.shape)) for own, x in zip((left, right), node.args, strict=True)]
        case ew.Elementwise():
            return [tuple(map(min, x.shape, needed[node.rank - x.rank :])) for x in node.args]
    return [x.shape for x in node.args]


def _cut(x: Node, shape: Shape) -> Node:
    for axis, size in enumerate(shape):
        x = sliced(x, axis, range(size))
    return x
