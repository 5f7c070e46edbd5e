"""Small models made from a user's, whose `predict` is one piece of sampling or of finding a likelihood.

Each row is a chain or a state. They share the user's parameters, and run on any back end like any other model.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce as fold
from itertools import combinations

import numpy as np

from backpass.base.names import BETA, BETA_STEP, CENTRE, FREE_ENERGY, LOG_WEIGHT, MEAN, ROUNDS, ROUNDS_AT_ONCE
from backpass.compiler.diagnostics import Mistake
from backpass.compiler.energy.centres import centres
from backpass.compiler.energy.conditionals import Energy, Values, at
from backpass.compiler.energy.gibbs import Sampler, by_name, fresh_draws, watching_precisions
from backpass.compiler.energy.inference import is_exact, log_states
from backpass.compiler.ir import draws
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group, Query
from backpass.compiler.ir.leaves import Input, constant
from backpass.compiler.ir.loops import repeat, round_number
from backpass.compiler.ir.movement import broadcast, onehot
from backpass.compiler.ir.node import REAL, Node, Rounds, Shape, topological
from backpass.compiler.ir.program import EnergyModel, Program, inputs_of
from backpass.compiler.ir.reductions import reduce
from backpass.compiler.passes.rewrite import Rewriter
from backpass.compiler.routines.forward import Forward, watched_values

MOST_ENUMERATED = 2**25
# With more groups than this, the best to sum out are looked for only among the sets of a few.
MOST_SUBSETS = 1024
FRACTIONAL, INCOMPLETE = "fractional rows", "incomplete rows"
# Added to the means that annealing starts from, so that no state is out of its reach.
SMOOTHING = 0.02
OWN_LOOP = Rounds("tool", ROUNDS_AT_ONCE)


def _energy(program: Program, model: EnergyModel, purpose: str) -> Energy:
    if model.per_example:
        mistake = model.refusal(f"{purpose} is about the energy alone")
        mistake.span = model.span
        raise mistake
    return Energy(model.groups, Forward(program, watched_values(program), {})(model.graph))


def _tool(program: Program, outputs: dict[str, Node]) -> Program:
    inputs = {node.op.name: node for node in topological(outputs.values()) if isinstance(node.op, Input)}
    return Program(inputs, kept=program.kept, energies=program.energies, data_means=program.data_means, outputs=outputs)


def _given(name: str, shape: Shape = ()) -> Node:
    return Node(Input(name), (), shape, name=name)


def _state(groups: Sequence[Group]) -> dict[Group, Node]:
    leaves = {group: Node(Input(group.name), (), group.declared, group.kind, group.name) for group in groups}
    return {group: onehot(leaf, group.kind.classes) if group.kind.classes else leaf for group, leaf in leaves.items()}


def _results(state: Mapping[Group, Node]) -> dict[str, Node]:
    return {
        g.name: reduce("argmax", value, [value.rank - 1]) if g.kind.classes else value for g, value in state.items()
    }


def _while_rounds_remain(new: Mapping[str, Node], old: Mapping[str, Node]) -> dict[str, Node]:
    """The loop's length is fixed, so that a new number of steps needs no new kernels."""
    return {
        name: ew.where(ew.lt(round_number(OWN_LOOP), _given(ROUNDS)), new[name], value) for name, value in old.items()
    }


def _centres(energy: Energy, groups: Sequence[Group]) -> dict[str, Node]:
    return {CENTRE.format(group.name): centre for group, centre in centres(energy, {}).items() if group in groups}


def free_outputs(program: Program) -> Program:
    return _tool(program, {name: node for name, node in program.outputs.items() if not inputs_of(node)})


def gibbs_rounds(program: Program, model: EnergyModel) -> Program:
    energy = _energy(program, model, "sample")
    sampler, first = Sampler(energy, model.groups), watching_precisions(energy, _state(model.groups))

    def step(carried: Mapping[str, Node]) -> dict[str, Node]:
        return _while_rounds_remain(by_name(sampler.round(sampler.by_group(carried), 0, OWN_LOOP)), carried)

    last = repeat(OWN_LOOP, by_name(first), step, per_example=True)
    return _tool(program, _results(sampler.by_group(last)) | _centres(energy, model.groups))


def _summable(energy: Energy) -> Iterator[tuple[list[Group], list[Group]]]:
    """Ways to split the groups into those that can be summed out together, and the rest."""
    groups = energy.groups
    subsets = (subset for size in range(1, len(groups) + 1) for subset in combinations(groups, size))
    for _, subset in zip(range(MOST_SUBSETS), subsets, strict=False):
        if energy.are_independent(subset):
            yield list(subset), [group for group in groups if group not in subset]


def can_enumerate(program: Program, model: EnergyModel) -> bool:
    splits = _summable(_energy(program, model, "log_partition"))
    return any(log_states(listed) <= math.log2(MOST_ENUMERATED) for _, listed in splits)


def enumeration(program: Program, model: EnergyModel) -> Program:
    energy = _energy(program, model, "log_partition")
    summed, listed = min(_summable(energy), key=lambda split: log_states(split[1]))
    if (bits := log_states(listed)) > math.log2(MOST_ENUMERATED):
        size = f"2^{bits:.4g} states, and the limit is 2^25" if bits < math.inf else "real units"
        raise Mistake(f'an exact log Z would have to enumerate {size}; estimate it with method="ais"', model.span)
    state = _state(listed)
    tool = _tool(program, {FREE_ENERGY: at(energy.summed_over(summed), state)})
    # A group that the energy never reads still multiplies the number of states.
    return replace(tool, inputs=_tool(program, by_name(state)).inputs)


def _split(energy: Energy) -> tuple[list[Group], list[Group]]:
    """The groups that annealing sums out, and the fewest units that are then left to chain."""
    return min(_summable(energy), key=lambda split: sum(math.prod(group.shape) for group in split[1]))


def _with_one_unit_changed(group: Group, value: Node, fresh: draws.Fresh) -> Node:
    count = math.prod(group.declared)
    places = np.arange(count).reshape((*group.declared, 1) if group.kind.classes else group.declared)
    chosen = ew.eq(constant(places), ew.floor(ew.mul(fresh(()), count)))
    if not group.kind.classes:
        return ew.ne(value, chosen)
    redrawn = draws.categorical(fresh, broadcast(constant(1), group.shape), group.declared)
    return ew.where(chosen, onehot(redrawn, group.kind.classes), value)


def _descend(free_energy: Node, state: Values, site: int) -> dict[Group, Node]:
    """Changes one unit of each discrete group, if that lowers the free energy."""
    state, discrete = dict(state), [group for group in state if group.kind != REAL]
    for group, fresh in fresh_draws(discrete, site, loop=OWN_LOOP).items():
        changed = _with_one_unit_changed(group, state[group], fresh)
        is_lower = ew.lt(at(free_energy, state | {group: changed}), at(free_energy, state))
        state[group] = ew.where(is_lower, changed, state[group])
    return state


def mode_search(program: Program, model: EnergyModel) -> Program:
    """Gibbs rounds, each followed by single-unit moves, which go on where the summed groups pin the chained ones."""
    energy = _energy(program, model, "log_partition")
    summed, chained = _split(energy)
    sampler, free_energy = Sampler(energy, [*summed, *chained]), energy.summed_over(summed)

    def step(carried: Mapping[str, Node]) -> dict[str, Node]:
        drawn = sampler.round(sampler.by_group(carried), 0, OWN_LOOP)
        moved = _descend(free_energy, {group: drawn[group] for group in chained}, 2 * len(model.groups))
        return _while_rounds_remain(by_name(moved), carried)

    ends = sampler.by_group(repeat(OWN_LOOP, by_name(_state(chained)), step, per_example=True))
    means = ends | {group: energy.given(group, ends).mean() for group in summed}
    outputs = {MEAN.format(group.name): mean for group, mean in means.items()} | _centres(energy, chained)
    return _tool(program, _results(ends) | outputs | {FREE_ENERGY: at(free_energy, ends)})


def _base(energy: Energy, group: Group) -> Node:
    """Independent units with the means that are given."""
    means = {each: _given(MEAN.format(each.name), each.shape) for each in energy.groups}
    units, mean = group.leaf(), means[group]
    if precision := energy.given(group, means).precision:
        return reduce("sum", ew.mul(ew.mul(0.5, precision), ew.power(ew.sub(units, mean), 2)))
    field = ew.log(ew.add(mean, SMOOTHING))
    field = field if group.kind.classes else ew.sub(field, ew.log(ew.sub(1 + SMOOTHING, mean)))
    return ew.neg(reduce("sum", ew.mul(field, units)))


class _Path:
    """The energies from independent units (beta 0) to the model's (beta 1)."""

    def __init__(self, program: Program, model: EnergyModel) -> None:
        energy, groups = _energy(program, model, "log_partition"), model.groups
        self.summed, self.chained = _split(energy)
        self.beta = Group(model.name, BETA, REAL, ())
        self.base, beta = fold(ew.add, (_base(energy, group) for group in groups)), self.beta.leaf()
        self.energy = Energy(groups, ew.add(ew.mul(beta, energy.graph), ew.mul(ew.sub(1, beta), self.base)))
        self.free_energy = self.energy.summed_over(self.summed)


def tempered_free_energy(program: Program, model: EnergyModel) -> Program:
    path = _Path(program, model)
    return _tool(program, {FREE_ENERGY: at(path.free_energy, _state(path.chained) | {path.beta: _given(BETA)})})


def annealing(program: Program, model: EnergyModel) -> Program:
    """Rounds of annealed importance sampling."""
    path = _Path(program, model)
    sampler, free_energy, beta = Sampler(path.energy, [*path.summed, *path.chained]), path.free_energy, path.beta

    def step(carried: Mapping[str, Node]) -> dict[str, Node]:
        state = sampler.by_group(carried)
        before, after = (
            ew.add(_given(BETA), ew.mul(ew.add(round_number(OWN_LOOP), n), _given(BETA_STEP))) for n in (0, 1)
        )
        gain = ew.sub(at(free_energy, state | {beta: before}), at(free_energy, state | {beta: after}))
        moved = by_name(sampler.round(state | {beta: after}, 0, OWN_LOOP))
        return _while_rounds_remain(moved | {LOG_WEIGHT: ew.add(carried[LOG_WEIGHT], gain)}, carried)

    first = by_name(_state(path.chained)) | {LOG_WEIGHT: constant(0)}
    last = repeat(OWN_LOOP, first, step, per_example=True)
    totals = {LOG_WEIGHT: last[LOG_WEIGHT], FREE_ENERGY: Energy(model.groups, path.base).summed_over(model.groups)}
    return _tool(program, _results(sampler.by_group(last)) | totals)


def fitted_energies(program: Program) -> dict[Node, Query]:
    """A `cd` or `pcd` for each way in which the stages clamp an energy to the data."""
    found: dict[object, tuple[Node, Query]] = {}
    same = Rewriter()
    for node in topological(stage.objective for stage in program.stages):
        if isinstance(node.op, Query) and node.op.what in ("cd", "pcd"):
            found.setdefault((node.op.clamped, *map(same, node.args)), (node, node.op))
    return dict(found.values())


def scoring(program: Program, node: Node, query: Query) -> Program:
    """Its metrics are the data's free energy, the share of rows that hold probabilities and so are no states, and the
    share in which something is missing."""
    masks = query.masks(node)
    discrete = {group: value for group, value in query.values(node).items() if group.kind != REAL}
    strays = (ew.mul(ew.mul(ew.ne(value, 0), ew.ne(value, 1)), masks.get(g, 1)) for g, value in discrete.items())
    gaps = (ew.eq(mask, 0) for mask in masks.values())
    metrics = {FREE_ENERGY: Node(replace(query, what="free_energy"), node.args, (), origin=node.origin)}
    for name, flags in ((FRACTIONAL, strays), (INCOMPLETE, gaps)):
        metrics[name] = fold(ew.maximum, (reduce("max", each) for each in flags), constant(0))
    return replace(program, outputs={}, metrics=metrics, stages=[])


def is_bound(program: Program, query: Query, has_gaps: bool) -> bool:
    missing = query.partial if has_gaps else ()
    free = [group for group in query.groups if group not in query.clamped or group in missing]
    return not is_exact(_energy(program, program.energies[query.groups[0].energy], "a likelihood"), free, missing)
