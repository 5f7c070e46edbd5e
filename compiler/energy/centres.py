"""Where real units lie before anything is inferred or drawn, so that no result depends on how far that is from 0."""

from collections.abc import Sequence

from backpass.compiler.energy.conditionals import Energy, Values, depends_on, squared_factors
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group
from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.movement import broadcast
from backpass.compiler.ir.node import REAL, Node, topological
from backpass.compiler.ir.reductions import Contract


def centres(energy: Energy, clamped: Values) -> dict[Group, Node]:
    """The mean of each free group that is shifted, under the terms that read no such group still to be placed.

    Other free units are uniform, or 0 if they are real.
    """
    free = [group for group in energy.groups if group not in clamped]
    waiting = [group for group in free if group.kind == REAL and energy.is_shifted(group)]
    values = {g: broadcast(constant(0 if g.kind == REAL else 1 / (g.kind.classes or 2)), g.shape) for g in free}
    found: dict[Group, Node] = {}
    for group in waiting * len(waiting):
        if group in found:
            continue
        own = _terms_without(energy, [other for other in waiting if other != group and other not in found])
        if squared_factors(own, group):
            known = Energy([group], own).given(group, {**values, **clamped, **found})
            assert known.precision
            found[group] = ew.where(ew.gt(known.precision, 0), known.mean(), 0)
    return found


def _terms_without(energy: Energy, groups: Sequence[Group]) -> Node:
    real = [group for group in energy.groups if group.kind == REAL]
    kept: dict[Node, Node] = {}
    for node in topological([energy.graph]):
        if node.op in groups or any(arg in kept for arg in node.args):
            is_product = node.op is ew.mul or isinstance(node.op, Contract)
            is_term = node.op is ew.power or (is_product and all(depends_on(arg, real) for arg in node.args))
            rest = node.with_args(kept.get(arg, arg) for arg in node.args)
            kept[node] = broadcast(constant(0), node.shape) if is_term or not node.args else rest
    return kept.get(energy.graph, energy.graph)
