"""The pass: replaces `infer`, `free_energy`, `gibbs`, `cd` and `pcd` with what they come to."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, TypeVar

from backpass.compiler.energy.conditionals import Energy, Values, at, captured_by, depends_on
from backpass.compiler.energy.gibbs import PRECISIONS, Sampler, fresh_draws, watching_precisions
from backpass.compiler.energy.inference import Posterior, posterior
from backpass.compiler.energy.missing import partly_known
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group, Query
from backpass.compiler.ir.leaves import Variable
from backpass.compiler.ir.node import Node, stamp, topological
from backpass.compiler.ir.reductions import reduce

T = TypeVar("T")


@dataclass
class Chains:
    """A stage's persistent chains."""

    prefix: str
    count: int
    sites: list[int]  # of the `pcd`s that its objective reaches; any other is computed as `cd`
    first: dict[str, Node] = field(default_factory=dict)  # from each row of the first batch
    advanced: dict[str, Node] = field(default_factory=dict)


class Queries:
    """A rewrite rule. It remembers its work, so that all members of one call come from one chain."""

    def __init__(self, chains: Chains | None) -> None:
        self.chains = chains
        self.loops = count()
        #: Those that each answer rests on, by the query and its operands.
        self.precisions: dict[tuple[Query, tuple[Node, ...]], list[Node]] = {}
        self.remembered: dict[Hashable, Any] = {}

    def _once(self, key: Hashable, work: Callable[[], T]) -> T:
        if key not in self.remembered:
            self.remembered[key] = work()
        result: T = self.remembered[key]
        return result

    def __call__(self, node: Node) -> Node | None:
        query = node.op
        if not isinstance(query, Query):
            return None
        graph = node.args[0]
        energy = self._once(graph, lambda: Energy(query.groups, graph))
        if query.what in ("infer", "free_energy"):
            key = (node.args, query.clamped, query.partial, query.steps)
            known = self._once(key, lambda: self._posterior(node, energy, query.values(node), True))
            answer = _remark(node, known.mean(query.member) if query.member else known.free_energy(), "", 0)
            answer.name = node.name or answer.name
            self.precisions[query, node.args] = known.precisions() + _precisions_of_clamped(node, energy, known)
            return answer
        chains = self.chains if self.chains and query.site in self.chains.sites else None
        clamped = {group: ew.stop_gradient(value) for group, value in query.values(node).items()}
        known = self._once(("start", query.site), lambda: self._posterior(node, energy, clamped, False))
        if query.member:
            state = self._once(query.site, lambda: self._chain(node, energy, clamped, known))
            drawn = state[query.member]
            answer = reduce("argmax", drawn, [drawn.rank - 1]) if query.member.kind.classes else drawn
        else:
            data = _remark(node, known.free_energy(), "positive phase", 1)
            state = self._chain(node, energy, clamped, known, chains)
            answer = _contrast(node, energy, data, state, chains)
        self.precisions[query, node.args] = known.precisions() + _precisions_drawn_with(energy, state)
        return answer

    def _posterior(self, node: Node, energy: Energy, clamped: Values, differentiable: bool) -> Posterior:
        query = node.op
        assert isinstance(query, Query)
        if query.partial:
            return partly_known(energy, clamped, query.masks(node), query.steps, self.loops, differentiable)
        return posterior(energy, clamped, query.steps, self.loops, differentiable)

    def _chain(
        self, node: Node, energy: Energy, clamped: Values, known: Posterior, chains: Chains | None = None
    ) -> Values:
        """Free groups start at a draw from what is known of them, which matters only where they interact."""
        query = node.op
        assert isinstance(query, Query)
        state = {**clamped, **known.draw(fresh_draws(energy.groups, query.site))}
        order = sorted(energy.groups, key=lambda group: group in clamped)
        names: dict[Group, str] = {}
        if chains:
            names = {
                group: f"{chains.prefix}/chains{chains.sites.index(query.site) + 1}/{group.name}" for group in order
            }
            first, state = state, {group: _kept(names[group], group, state[group], chains.count) for group in order}
        state = watching_precisions(energy, state)
        sampler = Sampler(energy, order, chains.count if chains else None)
        last = sampler.run(state, query.rounds, query.site + 2 * len(order), next(self.loops))
        last = {group: _remark(node, ew.stop_gradient(value), "the chain", 2) for group, value in last.items()}
        if chains:
            read = set(topological(last.values()))
            for group in (group for group in order if state[group] in read):
                chains.first[names[group]], chains.advanced[names[group]] = (
                    stamp(first[group], node.origin),
                    last[group],
                )
        return last


def _contrast(node: Node, energy: Energy, data: Node, state: Values, chains: Chains | None) -> Node:
    """The data's free energy, less that of the chain's last state."""
    assert isinstance(node.op, Query)
    free = [group for group in energy.groups if group not in node.op.clamped]
    scored = energy.summed_over(free) if energy.are_independent(free) else energy.graph
    model = at(scored, state, chains.count if chains else None)
    model = _remark(node, ew.div(reduce("sum", model), chains.count) if chains else model, "negative phase", 3)
    data.name, model.name = "data_free_energy", "model_free_energy"
    return _remark(node, ew.sub(data, model), "data less model", 4)


def _precisions_of_clamped(node: Node, energy: Energy, known: Posterior) -> list[Node]:
    """No answer needs them, but with a bad one the energy is no distribution. Free groups stand at their means."""
    query = node.op
    assert isinstance(query, Query)
    found = []
    for precision in (energy.conditionals[group].precision for group in query.clamped):
        if precision and not depends_on(precision, query.partial):
            free = [group for group in energy.groups if group not in query.clamped and depends_on(precision, [group])]
            found.append(at(precision, query.values(node) | {group: known.mean(group) for group in free}))
    return found


def _precisions_drawn_with(energy: Energy, state: Values) -> list[Node]:
    if PRECISIONS in state:
        return [state[PRECISIONS]]
    return [known.precision for known in energy.conditionals.values() if known.precision]


def _kept(name: str, group: Group, start: Node, chains: int) -> Node:
    return Node(Variable(name), (), (chains, *group.shape), start.kind, hint=f"{group.name}_chains")


def _remark(query: Node, value: Node, remark: str, position: int) -> Node:
    """Gives the query's own place to all that was derived for it, with the part of the algorithm that it is."""
    if query.origin:
        captured = {node for arg in query.args for node in captured_by(arg)}
        origin = replace(query.origin, rank=query.origin.rank + position / 8, remark=remark)
        for node in topological([value], skip=captured):
            if not (node.origin and node.origin.remark):
                node.origin = origin
    return value
