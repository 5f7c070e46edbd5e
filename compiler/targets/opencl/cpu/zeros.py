"""Finds the products whose operand may be mostly zeros, so that its kernel can skip them."""

from dataclasses import dataclass, replace

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Input, scalar_of
from backpass.compiler.ir.movement import MaskedView, View
from backpass.compiler.ir.node import BINARY, Node
from backpass.compiler.targets.opencl.cpu.loops import Loops
from backpass.compiler.targets.opencl.lowering.primitives import Copy
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.phases.layout import MULTIPLY_ADD
from backpass.compiler.targets.opencl.phases.phase import Phase
from backpass.compiler.targets.opencl.planning.memory import Memory
from backpass.compiler.targets.opencl.profile import Machine, ceil_div

MASK_BITS = 64  # terms at a time, whose rows of the other operand then stay in the first-level cache
FEWEST_TERMS = 24
FEWEST_VECTORS, MOST_VECTORS = 4, 8
TILE_LENGTH = 64
DENSE_SHARE = 0.95  # of the peak
# In cycles. A term that is not skipped loads each vector that it adds; a register tile loads it once for many rows.
EACH_MASK = 60
EACH_LOAD = 0.585
LEAST_LOADS = 8  # however few there are, a term waits so long for the one before
DIVIDING = 1.7  # what a term's cost grows by if its address needs a division
WORTH_SKIPPING = 0.1  # a density


@dataclass(frozen=True)
class Skipping:
    operand: int
    loops: Loops
    lies_along_terms: bool  # or else along M
    tile: tuple[int, int]
    up_to_density: float | None  # above it, the dense code runs


def may_be_sparse(node: Node, depth: int = 6) -> bool:
    """Whether something in the graph makes exact zeros here: data, a ReLU, a mask, or the gradient through one."""
    if node.kind == BINARY or isinstance(node.op, Input):
        return True
    if node.op in (ew.maximum, ew.where) and any(scalar_of(arg) == 0 for arg in node.args):
        return True
    passed_on = node.args if node.op in (ew.mul, ew.guard) or isinstance(node.op, MaskedView) else ()
    if node.op in (ew.div, ew.neg) or isinstance(node.op, Copy | View):
        passed_on = node.args[:1]
    return depth > 0 and any(may_be_sparse(arg, depth - 1) for arg in passed_on)


def zeros_to_skip(phase: Phase, vector_axis: int | None, machine: Machine) -> int | None:
    """The operand of a product whose zeros could be skipped, with vectors along this axis."""
    if not (phase.reduction and phase.is_product) or vector_axis is None or vector_axis == ROWS:
        return None
    groups, operands = phase.groups(vector_axis), phase.reduction.operands
    if not groups.m or vector_axis not in groups.n or machine.vectors(phase.size(groups.n)) < FEWEST_VECTORS:
        return None
    position = int(vector_axis in operands[0].axes)
    has_terms = phase.size(phase.reduced_axes, FEWEST_TERMS) >= FEWEST_TERMS
    return position if has_terms and may_be_sparse(operands[position].node) else None


def plan_skipping(loops: Loops, memory: Memory) -> Skipping | None:
    space, task, machine = loops.space, loops.space.task, loops.space.machine
    position = zeros_to_skip(task.phase, task.lanes.axis, machine) if task.lanes.summed is None else None
    if position is None or not task.phase.reduction or loops.n.most < FEWEST_VECTORS:
        return None
    operand = task.phase.reduction.operands[position]
    along_terms, along_m = (
        len(each.axes) == 1 and memory.lies_along(operand, each.axes[0]) for each in (loops.k[-1], loops.m)
    )
    if along_m and not along_terms and loops.k[-1].most < MASK_BITS and len(loops.k) > 1:
        # Short lines of an image share a mask, which is worth a division for each term that is not skipped.
        joined = space.last_run([axis for axis in task.phase.reduced_axes if axis != ROWS])
        outer = [space.group([axis]) for axis in task.phase.reduced_axes if axis not in joined]
        loops = replace(loops, k=[*outer, space.group(joined)])
    terms = loops.k[-1].most
    if not (along_terms or along_m) or terms < FEWEST_TERMS:
        return None
    columns = ceil_div(loops.n.most, ceil_div(loops.n.most, MOST_VECTORS))
    rows = min(TILE_LENGTH, loops.m.most if along_terms else machine.vectors(loops.m.most) * machine.lanes)
    each_term = EACH_LOAD * max(columns + 1, LEAST_LOADS) * (DIVIDING if len(loops.k[-1].axes) > 1 else 1)
    limit = (columns * MULTIPLY_ADD / DENSE_SHARE - EACH_MASK / min(terms, MASK_BITS)) / each_term
    skipping = Skipping(position, loops, along_terms, (rows, columns), limit)
    # Zeros and ones need no multiplication, and so hardly lose even where none is skipped.
    if operand.node.kind == BINARY and len(loops.k[-1].axes) == 1:
        return replace(skipping, up_to_density=None)
    return skipping if limit > WORTH_SKIPPING else None
