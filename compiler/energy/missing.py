"""Sums out the clamped units whose values are missing, row by row."""

import math
from collections.abc import Callable, Iterator, Mapping
from functools import reduce as fold

from backpass.compiler.energy.conditionals import Energy, Values, at
from backpass.compiler.energy.inference import Posterior, is_exact, posterior
from backpass.compiler.ir import draws
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group
from backpass.compiler.ir.node import REAL, Node
from backpass.compiler.ir.reductions import reduce


def partly_known(
    energy: Energy, clamped: Values, masks: Values, steps: int, loops: Iterator[int], differentiable: bool
) -> Posterior:
    """A group with a mask is freed, in an energy that reads the clamped value in place of each unit that is known."""
    missing, free = list(masks), [group for group in energy.groups if group not in clamped]
    filled = at(energy.graph, {group: ew.where(mask, clamped[group], group.leaf()) for group, mask in masks.items()})
    freed = Energy(energy.groups, fold(ew.add, (_unread(group, mask) for group, mask in masks.items()), filled))
    others = {group: value for group, value in clamped.items() if group not in masks}
    general = posterior(freed, others, steps, loops, differentiable, missing)
    loses_exactness = is_exact(energy, free) and not is_exact(freed, free + missing, missing)
    complete = posterior(energy, clamped, steps, loops, differentiable) if loses_exactness else None
    return PartlyKnown(clamped, masks, general, complete)


def _unread(group: Group, mask: Node) -> Node:
    """An energy for the units that nothing reads, under which their mass is 1."""
    if group.kind == REAL:
        return reduce("sum", ew.mul(mask, ew.mul(0.5, ew.add(ew.power(group.leaf(), 2), math.log(2 * math.pi)))))
    return ew.mul(math.log(group.kind.classes or 2) / (group.kind.classes or 1), reduce("sum", mask))


class PartlyKnown:
    def __init__(self, clamped: Values, masks: Values, general: Posterior, complete: Posterior | None) -> None:
        """`complete` is for the rows that lack nothing."""
        self.clamped, self.masks, self.general, self.complete = clamped, masks, general, complete

    def _by_row(self, ask: Callable[[Posterior], Node]) -> Node:
        if self.complete is None:
            return ask(self.general)
        is_complete = fold(ew.mul, (reduce("min", mask) for mask in self.masks.values()))
        return ew.where(is_complete, ask(self.complete), ask(self.general))

    def mean(self, group: Group) -> Node:
        return self._by_row(lambda known: known.mean(group))

    def free_energy(self) -> Node:
        return self._by_row(lambda known: known.free_energy())

    def draw(self, fresh: Mapping[Group, draws.Fresh]) -> dict[Group, Node]:
        drawn = self.general.draw(fresh)
        return drawn | {group: ew.where(mask, self.clamped[group], drawn[group]) for group, mask in self.masks.items()}

    def precisions(self) -> list[Node]:
        return self.general.precisions()
