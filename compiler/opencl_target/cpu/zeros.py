"""Finds the products whose operand may be mostly zeros, so that its kernel can skip them."""

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Input, scalar_of
from backpass.compiler.ir.movement import View
from backpass.compiler.ir.node import BINARY, Node
from backpass.compiler.opencl_target.cpu.tiles import longest
from backpass.compiler.opencl_target.phase import ROWS, Phase, Skipping
from backpass.compiler.opencl_target.primitives import Copy
from backpass.compiler.opencl_target.profile import Machine, Team, ceil_div

MASK_BITS = 64  # terms at a time, whose rows of the other operand then stay in the first-level cache
FEWEST_TERMS = 24
FEWEST_VECTORS, MOST_VECTORS = 4, 8
TILE_LENGTH = 64
# Each term that is not skipped loads every vector that it adds, where a register tile loads it once for many rows.
BREAK_EVEN_DENSITY = 0.62


def may_be_sparse(node: Node, depth: int = 6) -> bool:
    """Whether something in the graph makes exact zeros here: data, a ReLU, a mask, or the gradient through one."""
    if node.kind == BINARY or isinstance(node.op, Input):
        return True
    if node.op in (ew.maximum, ew.where) and any(scalar_of(arg) == 0 for arg in node.args):
        return True
    passed_on = node.args if node.op in (ew.mul, ew.guard) else ()
    if node.op in (ew.div, ew.neg) or isinstance(node.op, Copy | View):
        passed_on = node.args[:1]
    return depth > 0 and any(may_be_sparse(arg, depth - 1) for arg in passed_on)


def zeros_to_skip(phase: Phase, along: int | None, machine: Machine) -> list[int]:
    """The operands of a product of matrices whose zeros could be skipped, with vectors along this axis."""
    if not (phase.reduction and len(phase.reduced_axes) == 1 and len(phase.output_axes) == 2) or along is None:
        return []
    [summed], [across], operands = phase.reduced_axes, set(phase.output_axes) - {along}, phase.reduction.operands
    if machine.vectors(phase.shape[along]) < FEWEST_VECTORS or (
        summed != ROWS and phase.extents[summed] < FEWEST_TERMS
    ):
        return []
    return [
        position
        for position, (operand, other) in enumerate((operands, operands[::-1]))
        if operand.loop_axes == {across, summed} and other.loop_axes == {along, summed} and may_be_sparse(operand.node)
    ]


def plan_skipping(phase: Phase, machine: Machine, team: Team) -> Skipping | None:
    if not (phase.reduction and phase.is_product) or phase.partial or phase.summed_lanes is not None:
        return None
    for position in zeros_to_skip(phase, phase.vector_axis, machine):
        axes = phase.tile_axis, phase.reduced_axes[0], phase.vector_axis
        length, terms, along = (longest(phase, axis, machine, team) for axis in axes)
        if terms >= FEWEST_TERMS and (vectors := machine.vectors(along)) >= FEWEST_VECTORS:
            columns = ceil_div(vectors, ceil_div(vectors, MOST_VECTORS))
            rows = length if phase.tile_axis == ROWS else min(TILE_LENGTH, machine.vectors(length) * machine.lanes)
            # Zeros and ones need no multiplication, and so hardly lose even where none is skipped.
            limit = BREAK_EVEN_DENSITY - 3 / min(terms, MASK_BITS) + 3 / MASK_BITS
            is_binary = phase.reduction.operands[position].node.kind == BINARY
            return Skipping(position, (rows, columns), None if is_binary else limit)
    return None
