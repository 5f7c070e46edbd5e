"""A value that is stored with a halo of zeros is not also stored without it."""

from backpass.compiler.ir.movement import Spread, View, sliced
from backpass.compiler.ir.node import Node, stamp, topological
from backpass.compiler.targets.opencl.lowering.primitives import overlaps


def read_inside_halos(results: list[Node]) -> list[Node]:
    nodes, halos = topological(results), dict[Node, list[Node]]()
    for node in filter(overlaps, nodes):
        while isinstance(node.op, View):
            node = node.args[0]
        padding = []
        while isinstance(node.op, Spread) and node.op.picked.step == 1 and node.op.axis < node.rank - 1:
            padding.append(node)
            node = node.args[0]
        if padding and node.batched and node.args and node.shape[-1] > 1 and not isinstance(node.op, View):
            halos.setdefault(node, padding)
    if not halos:
        return results
    new: dict[Node, Node] = {}
    for node in nodes:
        if node not in new:
            new[node] = node.with_args(new[arg] for arg in node.args) if node.args else node
        if node in halos:
            inner = new[node]
            for padded in reversed(halos[node]):
                inner = new[padded] = padded.with_args([inner])
            for padded in halos[node]:
                assert isinstance(padded.op, Spread)
                inner = sliced(inner, padded.op.axis, padded.op.picked)
            new[node] = stamp(inner, node.origin)
    return [new[result] for result in results]
