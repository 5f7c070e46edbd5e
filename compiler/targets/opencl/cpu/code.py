"""One task as the body of a C function."""

import math
from contextlib import ExitStack

from backpass.compiler.ir.index import Index
from backpass.compiler.targets.opencl.code.lines import Lines
from backpass.compiler.targets.opencl.cpu.loops import steps_in
from backpass.compiler.targets.opencl.cpu.nest import Corner, Counters, Nest
from backpass.compiler.targets.opencl.cpu.reductions import load_transposed, reduce_along_lanes, reduce_in_registers
from backpass.compiler.targets.opencl.cpu.sparse import measure_density, reduce_nonzero_terms
from backpass.compiler.targets.opencl.cpu.sums import summing_for
from backpass.compiler.targets.opencl.cpu.tiles import Tiling
from backpass.compiler.targets.opencl.cpu.vectors import VectorStatements
from backpass.compiler.targets.opencl.cpu.zeros import Skipping
from backpass.compiler.targets.opencl.lowering.primitives import is_row_major
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.phases.phase import Reduction
from backpass.compiler.targets.opencl.planning.memory import Memory
from backpass.compiler.targets.opencl.profile import ceil_div


def task_lines(tiling: Tiling, memory: Memory) -> list[str]:
    code, skipping = Lines(), tiling.skipping
    dense = Nest(tiling.loops, tiling.tile, tiling.summing, memory, code)
    reduction, sparse = dense.phase.reduction, dense
    if skipping:
        sparse = Nest(skipping.loops, skipping.tile, summing_for(skipping.loops, skips_zeros=True), memory, code)
    if dense.task.split == "blocks":
        code.add("ENTER_BLOCK(this_block)")
    dense.enter_range()
    if reduction and dense.phase.is_scatter:
        _scatter(dense, reduction)
    elif reduction and skipping and skipping.up_to_density:
        density = measure_density(sparse, reduction.operands[skipping.operand], skipping)
        with code.block(f"if ({density} < {skipping.up_to_density:.2f}f)"):
            _tiles(sparse, skipping)
        with code.block("else"):
            _tiles(dense, None)
    else:
        _tiles(sparse, skipping)
    return code.lines


def _tiles(nest: Nest, skipping: Skipping | None) -> None:
    lanes, reduction = nest.task.lanes, nest.phase.reduction
    with nest.tiles() as corner:
        if reduction or lanes.transposes is not None:
            nest.code.add(f"{nest.statements(lanes.axis).type} tile[{math.prod(nest.tile)}];")
        if lanes.transposes is not None:
            load_transposed(nest, corner, lanes.transposes)
        elif reduction and skipping:
            reduce_nonzero_terms(nest, reduction, skipping, corner)
        elif reduction and lanes.summed is not None:
            reduce_along_lanes(nest, reduction, corner, lanes.summed)
        elif reduction:
            reduce_in_registers(nest, reduction, corner)
        _epilogue(nest, corner)


def _epilogue(nest: Nest, corner: Corner) -> None:
    """A loop over the tile, and not a copy for each of its registers: the code stays small, and so builds quickly."""
    phase, loops, code, axis, (rows, columns) = nest.phase, nest.loops, nest.code, nest.task.lanes.axis, nest.tile
    width, first = loops.n.extent_inside(corner.n, columns), Index()
    with ExitStack() as stack:
        # Stored values are walked a panel at a time. Across panels, a core's prefetcher runs on into another's.
        if columns > 2 and rows > 1 and not any(is_row_major(access.node) for access in phase.accesses):
            first = stack.enter_context(code.loop("p", ceil_div(columns, 2), steps_in(width, 2), rolled=True)) * 2
            columns, width = 2, "2" if width.isdigit() and int(width) % 2 == 0 else f"min(2, {width} - {first})"
        m = stack.enter_context(code.loop("m", rows, loops.m.extent_inside(corner.m, rows), rolled=True))
        v = first + stack.enter_context(code.loop("v", columns, width, rolled=True))
        point = nest.point({**corner.batch, **loops.m.point(corner.m + m), **loops.n.point(corner.n + v)}, axis)
        statements, slot = nest.statements(axis), m * nest.tile[1] + v
        if isinstance(statements, VectorStatements):
            statements.tile_loops, statements.tile_width = slot.variables, width
        if nest.task.lanes.transposes is None:
            statements.finish(point, f"tile[{slot}]")
        else:
            statements.store(phase.stores[0].place, point, f"tile[{slot}]")


def _scatter(nest: Nest, reduction: Reduction) -> None:
    """Each worker owns a range of the result's first axis, and adds its parts in order, so no two collide."""
    phase, code, space, length = nest.phase, nest.code, nest.loops.space, nest.phase.shape[0]
    axis, is_split = nest.task.lanes.axis or None, nest.task.split == "tiles"
    low, high = (f"SHARE({length}, part)", f"SHARE({length}, part + 1)") if is_split else (0, length)
    # Common words come first in many a vocabulary, so rows that need no clearing are dealt out in turn.
    is_ours = "target % PARTS == part" if is_split and reduction.only_touched else "low <= target && target < high"
    code.add(f"const int low = {low}, high = {high};")

    def write(outer: Counters, how: str) -> None:
        with ExitStack() as stack:
            counters = {**outer, 0: Index.variable("target", length)}
            for inner in range(1, len(phase.shape)):
                counters[inner] = stack.enter_context(code.loop(f"i{inner}", space.group([inner], axis).most))
            nest.statements(axis).scatter(nest.point(counters, axis), how)

    with code.loop("row", space.team.block_rows if phase.batched else 1, "count") as row:
        if not reduction.only_touched:
            with code.block("for (int target = low; target < high; target++)"):
                write({ROWS: row}, "0")
        for how in reduction.scatter_passes:
            for each, _ in nest.terms([{}]):
                term = {ROWS: row, **each}
                code.add(f"const int target = {nest.statements(None).target(nest.point(term, None))};")
                with code.block(f"if ({is_ours})"):
                    write(term, how)
