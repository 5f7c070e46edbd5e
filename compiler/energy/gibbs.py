"""The Gibbs sampler."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count

from backpass.compiler.energy.conditionals import Energy, Values, depends_on
from backpass.compiler.ir import draws
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group
from backpass.compiler.ir.leaves import Uniform, constant
from backpass.compiler.ir.loops import repeat
from backpass.compiler.ir.node import REAL, Node, Rounds, Shape
from backpass.compiler.ir.reductions import reduce

# A state with this entry adds up the precisions that its chain draws with. A bad one is a NaN, which stays in the
# sum, while a binary or class draw loses it. No unit's name has a space.
PRECISIONS = Group("", "precision sum", REAL, ())


def fresh_draws(
    groups: Sequence[Group], site: int, per_example: bool = True, loop: Rounds | None = None
) -> dict[Group, draws.Fresh]:
    """Two sites for each group, from `site` on."""

    def starting_at(sites: Iterator[int]) -> draws.Fresh:
        def fresh(shape: Shape) -> Node:
            return Node(Uniform(next(sites), per_example, (loop,) if loop else ()), (), shape, hint="draw")

        return fresh

    return {group: starting_at(count(site + 2 * position)) for position, group in enumerate(groups)}


@dataclass
class Sampler:
    energy: Energy
    order: Sequence[Group]
    chains: int | None = None  # so many chains that all rows share, or else one for each row

    def round(self, state: Values, site: int, loop: Rounds | None = None) -> dict[Group, Node]:
        state, fresh = dict(state), fresh_draws(self.order, site, self.chains is None, loop)
        for group in self.order:
            known = self.energy.given(group, state, self.chains)
            state[group] = known.draw(fresh[group])
            if known.precision and PRECISIONS in state:
                state[PRECISIONS] = ew.add(state[PRECISIONS], reduce("sum", known.precision))
        return state

    def run(self, state: Values, rounds: int, site: int, number: int) -> dict[Group, Node]:
        """The first round stands before the loop: it shares its work with the positive phase, and it alone may
        start from probabilities, so the loop carries only zeros and ones."""
        if rounds == 0:
            return dict(state)
        loop = Rounds(f"chain {number}", rounds - 1)

        def step(carried: Mapping[str, Node]) -> dict[str, Node]:
            return by_name(self.round(self.by_group(carried), site + 2 * len(self.order), loop))

        first = by_name(self.round(state, site))
        return self.by_group(repeat(loop, first, step, per_example=self.chains is None))

    def by_group(self, values: Mapping[str, Node]) -> dict[Group, Node]:
        return {group: values[group.name] for group in (*self.order, PRECISIONS) if group.name in values}


def watching_precisions(energy: Energy, state: Values) -> dict[Group, Node]:
    """Only a precision that depends on other units can be bad in one round alone."""
    varies = any(depends_on(known.precision, energy.groups) for known in energy.conditionals.values())
    return {**state, PRECISIONS: constant(1)} if varies else dict(state)


def by_name(state: Values) -> dict[str, Node]:
    return {group.name: value for group, value in state.items()}
