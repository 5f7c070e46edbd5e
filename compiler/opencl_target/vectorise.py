"""Chooses the axis that each phase's vectors run along, and so the layout of all that it stores."""

import math
from dataclasses import dataclass, field
from functools import partial

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.index import Index
from backpass.compiler.ir.leaves import Constant, Input, Uniform, Variable
from backpass.compiler.ir.loops import Carried, Final
from backpass.compiler.ir.node import Node, Op
from backpass.compiler.opencl_target.cpu.zeros import zeros_to_skip
from backpass.compiler.opencl_target.evaluate import At, Evaluator
from backpass.compiler.opencl_target.fuse import copying_phase
from backpass.compiler.opencl_target.phase import ROWS, Operand, Phase, Point, whole
from backpass.compiler.opencl_target.primitives import Copy, copy, destination, squeezed, without_unit_axes
from backpass.compiler.opencl_target.profile import Machine

# Rough cycles for one vector. Only their proportions matter.
LOAD, MULTIPLY_ADD, TRANSPOSE, SUM_OF_LANES, FOLDING, DRAW = 1, 0.5, 4, 8, 2, 40
SHORT_LOOPS = 1.2  # what a product loses when its lanes hold terms
SKIPPING = 0.8  # what is left of a product that may skip zeros, on a guess
SLOW_OPERATIONS: dict[Op, float] = {ew.div: 4, ew.sqrt: 5, ew.power: 80}
SLOW_OPERATIONS |= dict.fromkeys([ew.exp, ew.expm1, ew.log, ew.log1p, ew.sin, ew.cos, ew.tanh], 15)
FEWEST_ROWS = 4  # for a vector of one scalar from each
SCATTERED = -2

Place = Node | Op
#: The axis along which each stored value's elements lie together: among those longer than 1, or ROWS.
VectorAxes = dict[Place, int | None]


def place_of(node: Node) -> Place:
    """The old and new values of a variable or a carried value have one place."""
    if into := destination(node):
        return into
    if isinstance(node.op, Final):
        return node.op.slots[0]
    return node.op if isinstance(node.op, Variable | Constant | Carried) else node


def is_row_major(node: Node) -> bool:
    """Whether its layout is the user's, and not ours to choose."""
    return isinstance(node.op, Input | Uniform) or (isinstance(node.op, Copy) and node.op.output is not None)


def last_axis(node: Node) -> int | None:
    rank = len(squeezed(node.shape))
    return rank - 1 if rank else None


@dataclass
class Choice:
    vector_axis: int | None
    summed_lanes: int | None
    cycles: float = 0
    finishing: float = 0
    vectors: int = 0
    claims: VectorAxes = field(default_factory=dict)  # layouts that nothing had fixed yet
    copies: dict[int, int] = field(default_factory=dict)  # operands to copy, with the vector axis to give them


class _Cost(Evaluator):
    """The cycles that one vector takes, with lanes along one axis."""

    def __init__(self, phase: Phase, lanes_axis: int | None, choice: Choice, chooser: "_Chooser") -> None:
        super().__init__(phase)
        self.choice, self.layouts, self.lanes = choice, chooser.layouts, chooser.machine.lanes
        self.cycles = 0.0
        extents = {ROWS: chooser.rows, **dict(enumerate(phase.extents))}
        self.extents = {axis: chooser.machine.vectors(n) if axis == lanes_axis else n for axis, n in extents.items()}
        self.point: Point = {axis: Index.variable(f"i{axis}", max(n, 2)) for axis, n in self.extents.items()}
        if lanes_axis is not None:
            self.point = {
                **self.point,
                lanes_axis: self.point[lanes_axis] * self.lanes + Index.variable("lane", self.lanes),
            }

    def repeats(self, axes: list[int]) -> int:
        return math.prod(self.extents[axis] for axis in axes)

    def wanted_axis(self, node: Node, row: Index, at: At) -> int | None:
        """The axis that would make this access one whole vector; None if all lanes read the same element."""
        indices = {ROWS: row} if node.batched else {}
        indices |= enumerate(index for index, size in zip(at, node.shape, strict=True) if size > 1)
        varying = [axis for axis, index in indices.items() if "lane" in index.variables]
        if not varying:
            return None
        start, lanes = indices[varying[0]].split(["lane"])
        lined_up = lanes == Index.variable("lane", self.lanes) and (
            start.is_multiple_of(self.lanes) or is_row_major(node)
        )
        return varying[0] if len(varying) == 1 and lined_up else SCATTERED

    def suits(self, node: Node, axis: int | None) -> bool:
        if axis is None or is_row_major(node):
            return axis in (None, last_axis(node))
        place = place_of(node)
        if place in self.layouts:
            return self.layouts[place] == axis
        return axis != SCATTERED and self.choice.claims.setdefault(place, axis) == axis

    def load(self, node: Node, row: Index, at: At) -> str:
        cost = DRAW if isinstance(node.op, Uniform) else LOAD
        self.cycles += cost if self.suits(node, self.wanted_axis(node, row, at)) else cost * self.lanes
        return ""

    def immediate(self, node: Node) -> str:
        return ""

    def load_index(self, node: Node, row: Index, at: At) -> str:
        return "index"

    def apply(self, node: Node, operands: list[str]) -> str:
        self.cycles += SLOW_OPERATIONS.get(node.op, 0.5)
        return ""


class _Chooser:
    def __init__(self, machine: Machine, rows: int) -> None:
        self.machine, self.rows = machine, rows
        self.layouts: VectorAxes = {}

    def best(self, phase: Phase) -> Choice:
        reduction = phase.reduction
        axes: list[int | None] = [*reversed(range(len(phase.shape)))] or [
            ROWS if phase.batched and self.rows >= FEWEST_ROWS else None
        ]
        if reduction and reduction.is_scatter:
            cleared = 0 if reduction.only_touched else math.prod(phase.shape)
            cycles = (cleared + 4 * self.rows * math.prod(phase.extents[1:])) / self.machine.lanes
            return Choice(axes[0], None, cycles * (self.rows if phase.batched else 1))
        choices = [Choice(axis, summed) for axis in axes for summed in (None, *phase.reduced_axes)]
        for choice in choices:
            choice.cycles = (self._reduction(phase, choice) if reduction else 0) + self._epilogue(phase, choice)
        return min(choices, key=lambda choice: choice.cycles)

    def _reduction(self, phase: Phase, choice: Choice) -> float:
        assert phase.reduction
        is_gpu = self.machine.is_gpu
        cost = _Cost(phase, choice.vector_axis if choice.summed_lanes is None else choice.summed_lanes, choice, self)
        outputs, terms = cost.repeats(phase.output_axes), cost.repeats(phase.reduced_axes)
        extra = 0.0 if choice.summed_lanes is None else outputs * (SUM_OF_LANES if is_gpu else FOLDING)
        if not phase.is_product:
            cost.operand(phase.reduction.operands[0], cost.point)
            return outputs * terms * (cost.cycles + 1) + extra
        reuses = cost.repeats([axis for axis in phase.output_axes if axis != choice.vector_axis]) > 1
        each = MULTIPLY_ADD if reuses and not (is_gpu and choice.summed_lanes is not None) else LOAD + MULTIPLY_ADD
        if not is_gpu and choice.summed_lanes is not None and reuses:
            each *= SHORT_LOOPS
        if not is_gpu and choice.summed_lanes is None and zeros_to_skip(phase, choice.vector_axis, self.machine):
            each *= SKIPPING
        for position, operand in enumerate(phase.reduction.operands):
            node = without_unit_axes(operand.node)
            axis = cost.wanted_axis(operand.node, cost.point[ROWS], operand.at(cost.point))
            if axis is not None and not cost.suits(node, axis):
                if is_gpu:
                    each += MULTIPLY_ADD / 4  # it is turned on its way through local memory
                elif axis == ROWS:
                    each += LOAD * self.machine.lanes
                else:
                    choice.copies[position] = axis
                    extra += TRANSPOSE * self.machine.vectors(node.size) * (self.rows if node.batched else 1)
        return outputs * terms * each + extra

    def _epilogue(self, phase: Phase, choice: Choice) -> float:
        cost = _Cost(phase, choice.vector_axis, choice, self)
        if phase.reduction:
            cost.assume(whole(phase.reduction.node), cost.point, "")
        for node in phase.nodes:
            cost.operand(whole(node), cost.point)
        for node in phase.stores:
            cost.load(node, cost.point[ROWS], whole(node).at(cost.point))
        choice.vectors = cost.repeats(phase.output_axes)
        choice.finishing = choice.vectors * cost.cycles
        return choice.finishing


def vectorise(phases: list[Phase], machine: Machine, rows: int) -> tuple[list[Phase], VectorAxes]:
    """Also adds the copies that let a product read whole vectors of an operand that lies the other way."""
    chooser = _Chooser(machine, rows)
    layouts = chooser.layouts
    _claim_weights(phases, chooser)
    ordered: list[Phase] = []
    copies: dict[tuple[Node, int], Node] = {}
    for phase in phases:
        choice = chooser.best(phase)
        phase.vector_axis, phase.summed_lanes, phase.cycles = choice.vector_axis, choice.summed_lanes, choice.cycles
        phase.finishing, phase.vectors = choice.finishing, choice.vectors
        layouts |= choice.claims
        for node in phase.stores:
            layouts.setdefault(place_of(node), phase.vector_axis)
        for position, axis in choice.copies.items():
            assert phase.reduction
            operand = phase.reduction.operands[position]
            source = without_unit_axes(operand.node)
            if (source, axis) not in copies:
                turning = _transposing(source, axis, phase, chooser)
                copies[source, axis] = turning.nodes[0]
                # What a loop does not change is turned once, before it.
                hoisted = [other for other in ordered if other.loop is phase.loop is not turning.loop]
                ordered.insert(len(ordered) - len(hoisted), turning)
            turned, loops = copies[source, axis], iter(axis for axis in operand.axes if axis is not None)
            phase.reduction.operands[position] = Operand(
                turned, tuple(next(loops) if n > 1 else None for n in turned.shape)
            )
            phase.reads[turned] = False
        ordered.append(phase)
    return ordered, layouts


def _claim_weights(phases: list[Phase], chooser: _Chooser) -> None:
    """Products gain most from a layout, so they choose the weights'. What a weight's update reads lies the same way."""
    layouts = chooser.layouts
    users: dict[Place, list[Phase]] = {}
    for phase in phases:
        for place in dict.fromkeys(map(place_of, (*phase.reads, *phase.stores))) if phase.is_product else ():
            users.setdefault(place, []).append(phase)

    def cycles(place: Place, axis: int | None) -> float:
        layouts[place] = axis
        return sum(chooser.best(phase).cycles * phase.rounds for phase in users[place])

    for phase in phases:
        if phase.is_product and phase.batched:
            ranks = {place_of(node): len(squeezed(node.shape)) for node in phase.reads}
            for place, first in chooser.best(phase).claims.items():
                if isinstance(place, Variable | Constant):
                    axes = dict.fromkeys([first, *range(ranks[place])])
                    layouts[place] = min(axes, key=partial(cycles, place)) if len(axes) > 1 else first
    for phase in reversed(phases):
        places = [place_of(node) for node in (*phase.stores, *(n for n, in_step in phase.reads.items() if in_step))]
        for axis in [layouts[place] for place in places if place in layouts and not phase.batched][:1]:
            layouts |= {place: axis for place in places if place not in layouts}


def _transposing(source: Node, axis: int, user: Phase, chooser: _Chooser) -> Phase:
    turned = copy(source)
    turned.hint, turned.origin = f"{turned.hint or 'operand'}_transposed", user.nodes[0].origin
    phase = copying_phase(turned, user.loop if user.loop and source in user.loop.body else None)
    phase.reads[source] = False
    phase.vector_axis = chooser.layouts[turned] = axis
    phase.transposes = chooser.layouts[place_of(source)]
    phase.cycles = TRANSPOSE * chooser.machine.vectors(source.size) * (chooser.rows if source.batched else 1)
    return phase
