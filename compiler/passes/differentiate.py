"""Reverse-mode differentiation: graph in, graph out."""

from collections.abc import Collection, Container
from dataclasses import replace
from itertools import count

from backpass.compiler.diagnostics import Mistake
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.movement import broadcast, reshape
from backpass.compiler.ir.node import Node, stamp, topological
from backpass.compiler.ir.reductions import BatchMean, batch_mean, reduce


def _unbroadcast(g: Node, node: Node, operand: Node) -> Node:
    """`g`, from `node`'s rule, in the operand's shape: summed where `node` repeated the operand."""
    if not node.op.broadcasts or node.shape == operand.shape:
        return broadcast(g, operand.shape)
    g = broadcast(g, node.shape)
    lined_up = (1,) * (node.rank - operand.rank) + operand.shape
    repeated = [axis for axis, size in enumerate(lined_up) if size != node.shape[axis]]
    return reshape(reduce("sum", g, repeated), operand.shape)


def differentiate(
    objective: Node, targets: Collection[Node], per_example: bool = False, held: Container[Node] = ()
) -> dict[Node, Node]:
    """The gradient of a scalar by each target that it has one for. None passes through what is `held`.

    By default the scalar is the objective's mean over the batch; with `per_example` it is each example's own.
    """
    order = topological([objective], skip=held)
    relevant = set(targets)
    for node in order:
        if any(arg in relevant for arg in node.args):
            relevant.add(node)
    ranks = count()
    gradients = {objective: constant(1)} if objective in relevant else {}
    for node in reversed(order):
        if node not in gradients:
            continue
        g = gradients[node]
        if g.args and not per_example:
            g.name = g.name or (node.name and f"d_{node.name}")
            g.hint = g.hint or (node.hint and f"d_{node.hint}")
        origin = replace(node.origin, section="backward", rank=next(ranks)) if node.origin and not per_example else None
        for operand, part in zip(node.args, node.op.gradient(node, g), strict=False):
            if part is None or operand not in relevant:
                continue
            if per_example and isinstance(node.op, BatchMean):
                raise Mistake("grad cannot pass through batch_mean: the derivative would not be one example's")
            part = _unbroadcast(part, node, operand)
            if not per_example and not operand.batched:
                part = batch_mean(part)
            gradients[operand] = stamp(ew.add(gradients[operand], part) if operand in gradients else part, origin)
    return {target: gradients[target] for target in targets if target in gradients}
