"""Asks for weights while a product's arithmetic can hide the wait, in a step that outgrows a core's cache."""

from backpass.compiler.ir.index import Index
from backpass.compiler.targets.opencl.cpu.nest import Corner, Counters, Nest
from backpass.compiler.targets.opencl.phases.expressions import Load
from backpass.compiler.targets.opencl.profile import ceil_div

CACHE_BYTES = 2**20


def fetch_next_panel(nest: Nest, corner: Corner, term: Counters) -> None:
    """The tiles along M take turns to ask for one term's vectors of the weights that come after theirs."""
    phase, loops, axis, (rows, columns) = nest.phase, nest.loops, nest.task.lanes.axis, nest.tile
    is_large = sum(nest.memory.sizes.values()) * nest.machine.item_bytes > CACHE_BYTES
    has_turns = loops.n.most > columns and ceil_div(loops.m.most, rows) >= columns
    if not (phase.reduction and phase.is_product and phase.batched and is_large and has_turns):
        return
    turn = divmod(divmod(corner.m, rows)[0], columns)[1]
    point = nest.point({**nest.in_tile(corner, 0, 0), **loops.n.point(corner.n + columns + turn), **term}, axis)
    for weight in (operand.value for operand in phase.reduction.operands):
        if isinstance(weight, Load) and not weight.node.batched and axis in weight.axes:
            position = nest.statements(axis).position(weight, point).substituted({"lane": Index()})
            nest.code.add("PREFETCH_FAR({} + {});".format(*nest.code.based(nest.memory.buffer(weight.node), position)))
