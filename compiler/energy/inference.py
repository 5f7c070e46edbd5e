"""The distribution of an energy's free groups, given the clamped ones: exact where it can be, else by mean field."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce as fold
from typing import Protocol

import numpy as np

from backpass.compiler.energy.centres import centres
from backpass.compiler.energy.conditionals import Conditional, Energy, Values, at, variance_of
from backpass.compiler.ir import draws
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group
from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.loops import repeat
from backpass.compiler.ir.movement import broadcast, onehot
from backpass.compiler.ir.node import REAL, Node, Rounds, class_of
from backpass.compiler.ir.reductions import LETTERS, contract, reduce, softmax

MOST_MISSING_STATES = 256


class Posterior(Protocol):
    def mean(self, group: Group) -> Node: ...

    def free_energy(self) -> Node: ...

    def draw(self, fresh: Mapping[Group, draws.Fresh]) -> dict[Group, Node]: ...

    def precisions(self) -> list[Node]: ...


def groups_to_enumerate(energy: Energy, free: Sequence[Group], missing: Sequence[Group] = ()) -> list[Group]:
    """A class unit, or a few units that may be missing, whose values leave the other free groups independent."""
    choices = [[group] for group in free if group.kind.classes and not group.declared]
    choices += [list(missing)] * (0 < log_states(missing) <= math.log2(MOST_MISSING_STATES))
    return next((some for some in choices if energy.are_independent([g for g in free if g not in some])), [])


def log_states(groups: Sequence[Group]) -> float:
    """The bits that it takes to number their states."""
    return sum(math.prod(g.declared) * math.log2(g.kind.classes or 2) if g.kind != REAL else math.inf for g in groups)


def is_exact(energy: Energy, free: Sequence[Group], missing: Sequence[Group] = ()) -> bool:
    return energy.are_independent(free) or bool(groups_to_enumerate(energy, free, missing))


def posterior(
    energy: Energy,
    clamped: Values,
    steps: int,
    loops: Iterator[int],
    differentiable: bool,
    missing: Sequence[Group] = (),
) -> Posterior:
    free = [group for group in energy.groups if group not in clamped]
    if energy.are_independent(free):
        return Independent(energy, clamped, free)
    if listed := groups_to_enumerate(energy, free, missing):
        return Enumerated(energy, clamped, listed, [group for group in free if group not in listed])
    return MeanField(energy, clamped, free, steps, next(loops), differentiable)


class Independent:
    def __init__(self, energy: Energy, clamped: Values, free: list[Group]) -> None:
        self.energy, self.clamped, self.free = energy, clamped, free

    def mean(self, group: Group) -> Node:
        return self.energy.given(group, self.clamped).mean()

    def free_energy(self) -> Node:
        return at(self.energy.summed_over(self.free), self.clamped)

    def draw(self, fresh: Mapping[Group, draws.Fresh]) -> dict[Group, Node]:
        return {group: self.energy.given(group, self.clamped).draw(fresh[group]) for group in self.free}

    def precisions(self) -> list[Node]:
        return [precision for group in self.free if (precision := self.energy.given(group, self.clamped).precision)]


class Enumerated:
    def __init__(self, energy: Energy, clamped: Values, listed: list[Group], others: list[Group]) -> None:
        self.energy, self.clamped, self.others = energy, clamped, others
        self.states = _all_states(listed)
        self.count = self.states[listed[0]].shape[0]
        self.scores = ew.neg(self._for_each_state(energy.summed_over(others)))
        self.scores.hint = f"{listed[0].name}_scores"
        #: The choice among the states.
        self.choice = Conditional(replace(listed[0], kind=class_of(self.count), declared=()), self.scores)

    def _for_each_state(self, node: Node) -> Node:
        return at(at(node, self.states, self.count), self.clamped)

    def _mixed(self, shares: Node, group: Group) -> Node:
        if group == self.choice.group:
            return shares
        each = self.states.get(group) or self._for_each_state(self.energy.conditionals[group].mean())
        own = LETTERS[1 : 1 + len(group.shape)]
        return contract(shares, "i", each, "i" + own, own)

    def mean(self, group: Group) -> Node:
        return self._mixed(softmax(self.scores, [0]), group)

    def free_energy(self) -> Node:
        return ew.neg(reduce("logsumexp", self.scores))

    def draw(self, fresh: Mapping[Group, draws.Fresh]) -> dict[Group, Node]:
        chosen = self.choice.draw(fresh[next(iter(self.states))])
        drawn = {group: self._mixed(chosen, group) for group in self.states}
        return drawn | Independent(self.energy, {**self.clamped, **drawn}, self.others).draw(fresh)

    def precisions(self) -> list[Node]:
        known = (self.energy.conditionals[group] for group in self.others)
        return [self._for_each_state(each.precision) for each in known if each.precision]


def _all_states(groups: Sequence[Group]) -> dict[Group, Node]:
    """Each group's part of every joint state, along a new first axis."""
    choices = [group.kind.classes or 2 for group in groups for _ in range(math.prod(group.declared))]
    digits, states = np.indices(choices).reshape(len(choices), -1), {}
    for group in groups:
        own, digits = np.split(digits, [math.prod(group.declared)])
        values = constant(own.T.reshape(-1, *group.declared), group.kind)
        states[group] = onehot(values, group.kind.classes) if group.kind.classes else values
    return states


class MeanField:
    """Groups take turns to match the mean field of the others. The loop carries fields.

    Discrete units start uniform, and real ones at their centres.
    """

    def __init__(
        self, energy: Energy, clamped: Values, free: list[Group], steps: int, loop: int, differentiable: bool
    ) -> None:
        self.energy, self.clamped, self.free = energy.expected(free), clamped, free
        first: dict[str, Node] = {}
        starts = centres(energy, clamped)
        for group in free:
            zero, one = (broadcast(constant(number), group.shape) for number in (0, 1))
            first |= _carried(Conditional(group, starts.get(group, zero), one if group.kind == REAL else None))
        last = repeat(Rounds(f"mean field {loop}", steps), first, self._sweep, per_example=True)
        self.beliefs = self._beliefs(last if differentiable else {n: ew.stop_gradient(v) for n, v in last.items()})

    def _beliefs(self, carried: Mapping[str, Node]) -> dict[Group, Conditional]:
        return {g: Conditional(g, carried[f"{g.name}_field"], carried.get(f"{g.name}_precision")) for g in self.free}

    def _moments(self, beliefs: dict[Group, Conditional]) -> Values:
        variances = {variance_of(g): ew.div(1, belief.precision) for g, belief in beliefs.items() if belief.precision}
        return {**self.clamped, **{group: belief.mean() for group, belief in beliefs.items()}, **variances}

    def _sweep(self, carried: Mapping[str, Node]) -> dict[str, Node]:
        beliefs = self._beliefs(carried)
        for group in self.free:
            beliefs[group] = self.energy.given(group, self._moments(beliefs))
        return {name: value for belief in beliefs.values() for name, value in _carried(belief).items()}

    def mean(self, group: Group) -> Node:
        return self.beliefs[group].mean()

    def free_energy(self) -> Node:
        entropies = (belief.entropy() for belief in self.beliefs.values())
        return fold(ew.sub, entropies, at(self.energy.graph, self._moments(self.beliefs)))

    def draw(self, fresh: Mapping[Group, draws.Fresh]) -> dict[Group, Node]:
        return {group: belief.draw(fresh[group]) for group, belief in self.beliefs.items()}

    def precisions(self) -> list[Node]:
        return [belief.precision for belief in self.beliefs.values() if belief.precision]


def _carried(belief: Conditional) -> dict[str, Node]:
    name = belief.group.name
    return {f"{name}_field": belief.field} | ({f"{name}_precision": belief.precision} if belief.precision else {})
