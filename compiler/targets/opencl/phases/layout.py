"""Chooses the axis that each phase's lanes run along, and so the layout of all that it stores."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Protocol

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.index import Index
from backpass.compiler.ir.leaves import Constant, Uniform, Variable
from backpass.compiler.ir.movement import View, reshape
from backpass.compiler.ir.node import Node, Op
from backpass.compiler.targets.opencl.lowering.primitives import (
    Place,
    Record,
    copy,
    is_row_major,
    last_axis,
    overlaps,
    place_of,
    squeezed,
    without_unit_axes,
)
from backpass.compiler.targets.opencl.phases.expressions import ROWS, Apply, Expression, Load, Masked, Tracer, along
from backpass.compiler.targets.opencl.phases.phase import Operand, Phase, traced
from backpass.compiler.targets.opencl.profile import Machine

# Rough cycles for one vector. Only their proportions matter.
LOAD, SHIFTED_LOAD, MULTIPLY_ADD, TRANSPOSE, DRAW = 1, 3, 0.5, 4, 40
SLOW_OPERATIONS: dict[Op, float] = {ew.div: 4, ew.sqrt: 5, ew.power: 80, ew.fmod: 80, ew.erf: 40}
SLOW_OPERATIONS |= dict.fromkeys([ew.exp, ew.expm1, ew.log, ew.log1p, ew.sin, ew.cos, ew.tanh], 15)
FEWEST_ROWS = 4  # for a vector of one scalar from each
SCATTERED = -2
SHARED_LOADS = 6

#: The axis along which each stored value's elements lie together: among those longer than 1, or ROWS.
Layouts = Mapping[Place, int | None]


@dataclass(frozen=True)
class Lanes:
    """The loop axes that a phase's lanes run along, and a rough cost."""

    axis: int | None  # in its result
    summed: int | None = None  # a reduced axis that they run along while reducing
    transposes: int | None = None  # the axis that they run along in the operand of a copy that turns it
    cycles: float = 0
    finishing: float = 0  # of these cycles, after the reduction
    vectors: int = 0  # in its result


class Prices(Protocol):
    """What a style of kernel pays for a product, in the same cycles."""

    folding: float  # a vector of terms into one number
    #: For each multiply-add, where an operand lies the wrong way. With None, such an operand is packed first.
    turning: float | None

    def multiply_add(self, phase: Phase, lanes: Lanes, is_reused: bool) -> float: ...


class Run(NamedTuple):
    """Where the lanes of one load lie in the stored value."""

    axis: int  # among its long axes; or ROWS, or SCATTERED
    is_aligned: bool


def run_of(load: Load, axis: int | None, lanes: int) -> Run | None:
    """None if all lanes read the same element."""
    if axis is None or axis not in load.axes:
        return None
    if axis == ROWS:
        return Run(ROWS, True) if not any(str(ROWS) in each.variables for each in load.at) else Run(SCATTERED, False)
    name, at = str(axis), load.long_at
    if any(index.stride(name) is None for index in at):  # a division may yet leave the lanes side by side
        spread = {name: along(axis, 2**20) * lanes + Index.variable("lane", lanes)}
        if any(name in index.substituted({name: Index()}).variables for index in at):
            return Run(SCATTERED, False)
        name, at = "lane", tuple(index.substituted(spread) for index in at)
    varying = [own for own, index in enumerate(at) if name in index.variables]
    if len(varying) != 1 or at[varying[0]].stride(name) != 1:
        return Run(SCATTERED, False)
    return Run(varying[0], at[varying[0]].split([name])[0].is_multiple_of(lanes))


@dataclass
class _Trial:
    """One way to run a phase, while it is costed."""

    lanes: Lanes
    claims: dict[Place, int | None] = field(default_factory=dict)  # layouts that nothing had fixed yet
    packs: dict[int, int | None] = field(default_factory=dict)  # operands to copy, with the vector axis to give them


class _Chooser:
    def __init__(self, machine: Machine, prices: Prices, rows: int, last_only: bool) -> None:
        self.machine, self.prices, self.rows = machine, prices, rows
        self.last_only = last_only  # in a value that each row has
        self.layouts: dict[Place, int | None] = {}

    def best(self, phase: Phase) -> _Trial:
        axes: list[int | None] = [*reversed(range(len(phase.shape)))]
        axes = axes[:1] if self.last_only and phase.batched and phase.nodes[0].shape[-1:] != (1,) else axes
        axes = axes or [ROWS if phase.batched and self.rows >= FEWEST_ROWS else None]
        if phase.reduction and phase.is_scatter:
            cleared = 0 if phase.reduction.only_touched else math.prod(phase.shape)
            cycles = (cleared + 4 * self.rows * math.prod(phase.extents[1:])) / self.machine.lanes
            return _Trial(Lanes(axes[0], cycles=cycles * (self.rows if phase.batched else 1)))
        trials = [self.tried(phase, Lanes(axis, summed)) for axis in axes for summed in (None, *phase.reduced_axes)]
        return min(trials, key=lambda trial: trial.lanes.cycles)

    def tried(self, phase: Phase, lanes: Lanes) -> _Trial:
        trial, vectors = _Trial(lanes), self._count(phase, phase.output_axes, lanes.axis)
        reducing = self._reduction(phase, trial) if phase.reduction else 0
        finishing = vectors * self._cycles((*phase.steps, *(store.place for store in phase.stores)), lanes.axis, trial)
        trial.lanes = replace(lanes, cycles=reducing + finishing, finishing=finishing, vectors=vectors)
        return trial

    def packing(self, phase: Phase, axis: int | None) -> _Trial:
        """For a copy that is to lie along `axis`, whichever way its operand does."""
        if axis is None:
            return self.best(phase)
        trials = [self.tried(phase, Lanes(axis))]
        for other in (other for other in range(len(phase.shape)) if other != axis):
            trial = _Trial(Lanes(axis))
            cycles = trials[0].lanes.vectors * (self._cycles(phase.steps, other, trial) + TRANSPOSE - LOAD)
            trials.append(replace(trial, lanes=Lanes(axis, transposes=other, cycles=cycles)))
        return min(trials, key=lambda trial: trial.lanes.cycles)

    def _count(self, phase: Phase, axes: Iterable[int], lanes_axis: int | None) -> int:
        sizes = {axis: phase.size([axis], self.rows) for axis in axes}
        return math.prod(self.machine.vectors(size) if axis == lanes_axis else size for axis, size in sizes.items())

    def _cycles(self, steps: Iterable[Expression], axis: int | None, trial: _Trial) -> float:
        """For one vector along the axis."""
        cycles = 0.0
        for step in steps:
            if isinstance(step, Load):
                cycles += self._loading(step, axis, trial)
            elif isinstance(step, Apply):
                cycles += SLOW_OPERATIONS.get(step.op, 0.5)
            elif isinstance(step, Masked):
                cycles += len(step.pieces)
        return cycles

    def _loading(self, load: Load, axis: int | None, trial: _Trial) -> float:
        cost, run = DRAW if isinstance(load.node.op, Uniform) else LOAD, run_of(load, axis, self.machine.lanes)
        if run is None:
            return cost
        if is_row_major(load.node):
            return cost if run.axis == last_axis(load.node) else cost * self.machine.lanes
        if run.axis == SCATTERED:
            return cost * self.machine.lanes
        place = place_of(load.node)
        lies = self.layouts[place] if place in self.layouts else trial.claims.setdefault(place, run.axis)
        return self._in_run(run) if lies == run.axis else LOAD * self.machine.lanes

    def _reduction(self, phase: Phase, trial: _Trial) -> float:
        assert phase.reduction
        lanes, operands = trial.lanes, phase.reduction.operands
        axis = lanes.axis if lanes.summed is None else lanes.summed
        outputs, terms = (self._count(phase, axes, axis) for axes in (phase.output_axes, phase.reduced_axes))
        extra = 0.0 if lanes.summed is None else outputs * self.prices.folding
        if not phase.is_product:
            return outputs * terms * (self._cycles(operands[0].steps, axis, trial) + 1) + extra
        is_reused = self._count(phase, set(phase.output_axes) - {lanes.axis}, axis) > 1
        each = self.prices.multiply_add(phase, lanes, is_reused)
        for position, operand in enumerate(operands):
            loading = self._cycles(operand.steps, axis, trial)
            if loading == LOAD and isinstance(operand.value, Load):
                continue
            if self.prices.turning is not None:
                each += self.prices.turning
            elif axis == ROWS and isinstance(operand.value, Load):
                each += loading
            else:
                # A tile loads an operand once for all the results that share it.
                uses = min(SHARED_LOADS, self._count(phase, set(phase.output_axes) - operand.axes, axis))
                source = _packable(operand)
                run = run_of(source, axis, self.machine.lanes)
                packed = LOAD if run is None else self._in_run(run) if axis != ROWS else LOAD * self.machine.lanes
                if is_packed := source.node is operand.node or packed < loading or not isinstance(operand.value, Load):
                    trial.packs[position] = run.axis if run and run.axis >= 0 else None
                    vectors = self.machine.vectors(source.node.size) * (self.rows if source.node.batched else 1)
                    extra += TRANSPOSE * vectors
                each += ((packed if is_packed else loading) - LOAD) / (uses if axis != ROWS else 1)
        return outputs * terms * each + extra

    def _in_run(self, run: Run) -> float:
        return LOAD * self.machine.lanes if run.axis == SCATTERED else LOAD if run.is_aligned else SHIFTED_LOAD


def _views(node: Node) -> list[Node]:
    """The node, and all that it is a view of."""
    return [node, *_views(node.args[0])] if isinstance(node.op, View) else [node]


def _packable(operand: Operand) -> Load:
    """What a packed copy would hold: the operand itself, or if that is of overlapping windows, what they slide over."""
    source = next((view.args[0] for view in reversed(_views(operand.node)) if overlaps(view)), operand.node)
    load = Tracer([source]).value(operand.node, operand.at)
    return load if isinstance(load, Load) else Load(operand.node, operand.at)


def lay_out(phases: list[Phase], machine: Machine, prices: Prices, rows: int) -> tuple[dict[Phase, Lanes], Layouts]:
    """Also adds the copies that pack an operand of a product, if that cannot read whole vectors of it in place."""
    # Each phase chooses for itself. Lanes along an image's width suit a layer of few channels, but not its neighbours.
    has_windows = any(
        overlaps(view)
        for phase in phases
        if phase.reduction
        for operand in phase.reduction.operands
        for view in _views(operand.node)
    )
    choosers = [_Chooser(machine, prices, rows, last_only) for last_only in (False, True)[: 1 + has_windows]]
    found = (_laid_out(phases, chooser) for chooser in choosers)
    return min(found, key=lambda each: sum(lanes.cycles * phase.rounds for phase, lanes in each[0].items()))


def _laid_out(phases: list[Phase], chooser: _Chooser) -> tuple[dict[Phase, Lanes], Layouts]:
    # The rounds of one number lie side by side, whichever way the lanes ran that made it.
    records = (node for phase in phases if not phase.shape for node in phase.writes if isinstance(node.op, Record))
    chooser.layouts |= {node.op: 0 for node in records if node.size > 1}
    _claim_weights(phases, chooser)
    ordered: list[tuple[Phase, Lanes]] = []
    packed: dict[tuple[Node, int | None], Node] = {}

    def settled(phase: Phase, trial: _Trial) -> Lanes:
        chooser.layouts |= trial.claims
        for node in phase.writes:
            chooser.layouts.setdefault(place_of(node), trial.lanes.axis)
        return trial.lanes

    for phase in phases:
        trial = chooser.best(phase)
        lanes = settled(phase, trial)
        for position, axis in trial.packs.items():
            assert phase.reduction
            source = without_unit_axes(_packable(phase.reduction.operands[position]).node)
            if (source, axis) not in packed:
                packing = _packing_phase(source, phase)
                packed[source, axis] = packed[source, None] = packing.nodes[0]
                # What a loop does not change is packed once, before it.
                left = phase.nest[len(packing.nest) :]
                hoisted = sum(bool(left) and left[0] in other.nest for other, _ in ordered)
                ordered.insert(len(ordered) - hoisted, (packing, settled(packing, chooser.packing(packing, axis))))
            phase = _reading(phase, position, packed[source, axis])
        ordered.append((phase, lanes))
    return dict(ordered), chooser.layouts


def _packing_phase(source: Node, user: Phase) -> Phase:
    hint = f"{source.name or source.hint or 'operand'}_packed"
    node = replace(copy(source), hint=hint, origin=user.nodes[0].origin)
    loop = next((loop for loop in reversed(user.nest) if loop.rounds in source.loops), None)
    return traced([node], [node], set(user.reads), loop, None)


def _reading(phase: Phase, position: int, packed: Node) -> Phase:
    assert phase.reduction
    operands = list(phase.reduction.operands)
    views, old = _views(operands[position].node), _packable(operands[position]).node
    node = reshape(packed, old.shape)
    for view in reversed(views[: views.index(old)]):
        node = view.with_args([node])
    operands[position] = Operand.traced(node, operands[position].at, [packed])
    return replace(phase, reduction=replace(phase.reduction, operands=tuple(operands)))


def _claim_weights(phases: list[Phase], chooser: _Chooser) -> None:
    """Products gain most from a layout, so they choose the weights'. What a weight's update reads lies the same way."""
    layouts = chooser.layouts
    users: dict[Place, list[Phase]] = {}
    for phase in phases:
        for place in dict.fromkeys(map(place_of, (*phase.reads, *phase.writes))) if phase.is_product else ():
            users.setdefault(place, []).append(phase)

    def cycles(place: Place, axis: int | None) -> float:
        layouts[place] = axis
        return sum(chooser.best(phase).lanes.cycles * phase.rounds for phase in users[place])

    for phase in phases:
        if phase.is_product and phase.batched:
            ranks = {place_of(node): len(squeezed(node.shape)) for node in phase.reads}
            for place, first in chooser.best(phase).claims.items():
                if isinstance(place, Variable | Constant):
                    axes = dict.fromkeys([first, *range(ranks[place])])
                    layouts[place] = min(axes, key=partial(cycles, place)) if len(axes) > 1 else first
    for phase in (phase for phase in reversed(phases) if not phase.batched):
        in_step = [step.node for step in phase.steps if isinstance(step, Load) and phase.is_in_step(step)]
        places = [place_of(node) for node in (*phase.writes, *in_step) if not isinstance(node.op, Record)]
        for axis in [layouts[place] for place in places if place in layouts][:1]:
            layouts |= {place: axis for place in places if place not in layouts}
