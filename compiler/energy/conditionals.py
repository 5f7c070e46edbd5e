"""What follows from an energy by differentiation: each group's distribution given the rest, and sums over groups."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce as fold

from backpass.compiler.ir import draws
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group
from backpass.compiler.ir.leaves import constant, scalar_of
from backpass.compiler.ir.movement import Broadcast, broadcast, onehot
from backpass.compiler.ir.node import BINARY, REAL, Node, Op, topological
from backpass.compiler.ir.reductions import Contract, reduce, softmax
from backpass.compiler.ir.windows import OverlapAdd
from backpass.compiler.passes.differentiate import differentiate
from backpass.compiler.passes.fold import fold_small
from backpass.compiler.passes.rewrite import Rewriter, substitute
from backpass.compiler.passes.simplify import TIDY, scalar_products, signs, zero_terms
from backpass.compiler.passes.stack import stacked

Values = Mapping[Group, Node]


@dataclass
class Conditional:
    """Independent units whose energy is -field * s, plus precision * s^2 / 2 if they are real."""

    group: Group
    field: Node
    precision: Node | None = None

    def mean(self) -> Node:
        if self.precision:
            mean = ew.div(self.field, self.precision)
        else:
            mean = softmax(self.field, [self.field.rank - 1]) if self.group.kind.classes else ew.sigmoid(self.field)
        mean.name = f"{'mean' if self.precision else 'p'}_{self.group.name}"
        return mean

    def peak(self) -> Node:
        """The likeliest value of real or binary units, as a constant."""
        return ew.stop_gradient(self.mean()) if self.precision else ew.gt(self.field, 0)

    def draw(self, fresh: draws.Fresh) -> Node:
        mean = self.mean()
        if self.precision:
            drawn = ew.add(mean, ew.div(draws.standard_normal(fresh, mean.shape), ew.sqrt(self.precision)))
        elif self.group.kind.classes:
            drawn = onehot(draws.categorical(fresh, mean, mean.shape[:-1]), mean.shape[-1])
        else:
            drawn = ew.lt(fresh(mean.shape), mean)
        drawn.name = self.group.name
        return drawn

    def log_normaliser(self) -> Node:
        if self.precision:
            each = ew.mul(0.5, ew.add(ew.mul(self.field, self.mean()), ew.log(ew.div(2 * math.pi, self.precision))))
        elif self.group.kind.classes:
            each = reduce("logsumexp", self.field, [self.field.rank - 1])
        else:
            each = ew.softplus(self.field)
        return reduce("sum", each)

    def entropy(self) -> Node:
        if self.precision:
            return reduce("sum", ew.mul(0.5, ew.log(ew.div(2 * math.pi * math.e, self.precision))))
        return ew.sub(self.log_normaliser(), reduce("sum", ew.mul(self.field, self.mean())))


def _scalars_outside_products(node: Node) -> Node | None:
    """Leaves a product its plain operands, so that it is the same product at every temperature."""
    if isinstance(node.op, Contract | OverlapAdd):
        for position, arg in enumerate(node.args):
            if arg.op is ew.mul and arg.shape and min(factor.rank for factor in arg.args) == 0:
                scalar, plain = sorted(arg.args, key=lambda factor: factor.rank)
                return ew.mul(scalar, node.with_args([*node.args[:position], plain, *node.args[position + 1 :]]))
            if arg.op is ew.guard and not arg.args[0].shape and arg.args[1].shape == arg.shape:
                return node.with_args(arg.args[1] if other is arg else other for other in node.args)
    return None


def depends_on(node: Node | None, groups: Collection[Group]) -> bool:
    return node is not None and any(isinstance(n.op, Group) and n.op in groups for n in topological([node]))


def squared_factors(root: Node, group: Group) -> list[Node]:
    """The operands of each product in which a real group meets itself."""
    reading: set[Node] = set()
    found: list[Node] = []
    for node in topological([root]):
        own = [arg for arg in node.args if arg in reading]
        if own or node.op == group:
            reading.add(node)
        if node.op is ew.power or (len(own) == 2 and (node.op is ew.mul or isinstance(node.op, Contract))):
            found += own
    return found


def captured_by(root: Node) -> list[Node]:
    """The nodes that depend on no unit. They are the rest of the model's, and stay as they are."""
    bound: set[Node] = set()
    nodes = topological([root])
    for node in nodes:
        if isinstance(node.op, Group) or any(arg in bound for arg in node.args):
            bound.add(node)
    return [node for node in nodes if node not in bound]


class Energy:
    """Everything here is an expression in the groups' leaves, until `at` puts values in their place."""

    def __init__(self, groups: Sequence[Group], graph: Node) -> None:
        self.groups = list(groups)
        self._tidy = Rewriter(zero_terms, fold_small, *TIDY, signs, scalar_products, _scalars_outside_products)
        self._tidy.done |= {node: node for node in captured_by(graph) if not node.fixed}
        self.graph = self._tidy(graph)
        self._slopes = {group: self._slope(self.graph, group) for group in groups}
        self.conditionals = {group: self._conditional(group) for group in groups}

    def _slope(self, scalar: Node, group: Group) -> Node:
        leaf = self._tidy(group.leaf())
        slope = differentiate(self._tidy(scalar), [leaf], per_example=True).get(leaf) or constant(0)
        return self._tidy(broadcast(slope, group.shape))

    def without(self, node: Node, groups: Collection[Group]) -> Node:
        return self._tidy(substitute(node, {group: broadcast(constant(0), group.shape) for group in groups}))

    def _conditional(self, group: Group) -> Conditional:
        slope = self._slopes[group]
        field = self.without(ew.neg(slope), [group])
        if field.args:
            field.hint = f"{group.name}_field"
        if group.kind != REAL:
            return Conditional(group, field)
        # No two units of a group meet, so the second derivative is diagonal, and its row sums are that diagonal.
        precision = self.without(self._slope(reduce("sum", slope), group), [group])
        checked = ew.where(ew.gt(precision, 0), precision, math.nan)
        checked.name = f"{group.name}_precision"
        return Conditional(group, field, checked)

    def given(self, group: Group, values: Values, chains: int | None = None) -> Conditional:
        known = self.conditionals[group]
        return Conditional(
            group, at(known.field, values, chains), known.precision and at(known.precision, values, chains)
        )

    def are_independent(self, groups: Collection[Group]) -> bool:
        """Whether these groups do not interact once all others are fixed."""
        known = [self.conditionals[group] for group in groups]
        return not any(depends_on(one.field, groups) or depends_on(one.precision, groups) for one in known)

    def summed_over(self, independent: Sequence[Group]) -> Node:
        """The free energy of the other groups: the energy at one state, less the log of the mass relative to it.

        Any state gives the same function. It is 0, which costs least, unless the two terms would be large and cancel.
        """
        peaks = {group: self.conditionals[group].peak() for group in independent if self._may_be_far(group)}

        def at_state(node: Node) -> Node:
            return at(self.without(node, [group for group in independent if group not in peaks]), peaks)

        def relative(known: Conditional) -> Conditional:
            if known.group not in peaks:
                return known
            if known.precision:
                return replace(known, field=at_state(ew.neg(self._slopes[known.group])))
            return replace(known, field=ew.where(peaks[known.group], ew.neg(known.field), known.field))

        normalisers = (relative(self.conditionals[group]).log_normaliser() for group in independent)
        return fold(ew.sub, normalisers, at_state(self.graph))

    def is_shifted(self, group: Group) -> bool:
        """Whether a real group is squared about some other point than 0."""
        at_zero = (self.without(factor, [group]) for factor in squared_factors(self.graph, group))
        return any(scalar_of(node.args[0] if isinstance(node.op, Broadcast) else node) != 0 for node in at_zero)

    def _may_be_far(self, group: Group) -> bool:
        """True of shifted real units, and of binary ones that switch the squares of those on and off."""
        if group.kind == BINARY:
            gated = (g for g, known in self.conditionals.items() if depends_on(known.precision, [group]))
            return any(map(self.is_shifted, gated))
        return group.kind == REAL and self.is_shifted(group)

    def expected(self, groups: Sequence[Group]) -> "Energy":
        """The mean energy when these groups are independent, in terms of their means and `variance_of` each."""
        energy = self
        for group in groups:
            if precision := energy.conditionals[group].precision:
                # Unchecked: the precision that matters is the one of the finished mean energy.
                spread = ew.mul(0.5, reduce("sum", ew.mul(precision.args[1], variance_of(group).leaf())))
                energy = Energy(self.groups, ew.add(energy.graph, spread))
        return energy


def variance_of(group: Group) -> Group:
    return Group(group.energy, f"{group.name} variance", REAL, group.declared)


def at(node: Node, values: Values, chains: int | None = None) -> Node:
    """With `chains`, each value has a first axis of that length, and so has the result."""
    leaves: dict[Op, Node] = {group: value for group, value in values.items()}  # noqa: C416
    return substitute(node, leaves) if chains is None else stacked(node, leaves, chains)
