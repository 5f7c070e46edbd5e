"""One phase as the body of a C function."""

import math
from contextlib import ExitStack

from backpass.compiler.ir.index import Index
from backpass.compiler.opencl_target.cpu.nest import Nest, steps_in
from backpass.compiler.opencl_target.cpu.reductions import (
    combine_parts,
    load_transposed,
    reduce_along_lanes,
    reduce_in_registers,
)
from backpass.compiler.opencl_target.cpu.sparse import measure_density, reduce_nonzero_terms
from backpass.compiler.opencl_target.memory import Memory
from backpass.compiler.opencl_target.phase import ROWS, Phase, Point, Reduction, Skipping
from backpass.compiler.opencl_target.profile import Machine, ceil_div
from backpass.compiler.opencl_target.statements import Lines
from backpass.compiler.opencl_target.vectorise import is_row_major


def phase_lines(phase: Phase, memory: Memory, machine: Machine) -> list[str]:
    code, reduction, skipping = Lines(), phase.reduction, phase.skipping
    dense, sparse = (
        Nest(phase, tile, memory, machine, code) for tile in (phase.tile, skipping.tile if skipping else phase.tile)
    )
    if phase.split == "blocks":
        code.add("ENTER_BLOCK(this_block)")
    dense.enter_range()
    if reduction and reduction.is_scatter:
        _scatter(dense, reduction)
    elif reduction and skipping and skipping.up_to_density:
        density = measure_density(dense, reduction.operands[skipping.operand])
        with code.block(f"if ({density} < {skipping.up_to_density:.2f}f)"):
            _tiles(sparse, skipping)
        with code.block("else"):
            _tiles(dense, None)
    else:
        _tiles(sparse, skipping)
    return code.lines


def _tiles(nest: Nest, skipping: Skipping | None) -> None:
    phase, reduction = nest.phase, None if nest.phase.partial else nest.phase.reduction
    with nest.tiles() as corner:
        if phase.has_tile:
            nest.code.add(f"{'real' if phase.vector_axis is None else 'vec'} tile[{math.prod(nest.tile)}];")
        if phase.transposes is not None:
            load_transposed(nest, corner, phase.transposes)
        elif reduction and skipping:
            reduce_nonzero_terms(nest, reduction, skipping, corner)
        elif reduction and phase.summed_lanes is not None:
            reduce_along_lanes(nest, reduction, corner, phase.summed_lanes)
        elif reduction:
            reduce_in_registers(nest, reduction, corner)
        _epilogue(nest, corner)


def _epilogue(nest: Nest, corner: Point) -> None:
    """A loop over the tile, and not a copy for each of its registers: the code stays small, and so builds quickly."""
    phase, point, slot = nest.phase, dict(corner), Index()
    with ExitStack() as stack:
        along, (rows, columns) = phase.vector_axis, nest.tile
        width, first = "1" if along is None else nest.extent_inside(corner, along, columns), Index()
        # Stored values are walked a panel at a time. Across panels, a core's prefetcher runs on into another's.
        if columns > 2 and rows > 1 and not any(map(is_row_major, (*phase.reads, *phase.stores))):
            first = stack.enter_context(nest.code.loop("p", ceil_div(columns, 2), steps_in(width, 2), rolled=True)) * 2
            columns, width = 2, "2" if width.isdigit() and int(width) % 2 == 0 else f"min(2, {width} - {first})"
        if phase.tile_axis is not None:
            height = nest.extent_inside(corner, phase.tile_axis, rows)
            slot = stack.enter_context(nest.code.loop("m", rows, height, rolled=True))
            point[phase.tile_axis] += slot
        if along is not None:
            vector = first + stack.enter_context(nest.code.loop("v", columns, width, rolled=True))
            point[along], slot = corner[along] + vector, slot * nest.tile[1] + vector
        ready = f"tile[{slot}]" if phase.has_tile else None
        statements, point = nest.statements(phase.vector_axis, point), nest.with_lanes(point, phase.vector_axis)
        statements.tile_loops, statements.tile_width = set(slot.variables), width
        if phase.partial:
            ready = combine_parts(nest, phase.partial, statements, point)
        statements.finish(point, ready)


def _scatter(nest: Nest, reduction: Reduction) -> None:
    """Each worker owns a range of the result's first axis, and adds its parts in order, so no two collide."""
    phase, code, length = nest.phase, nest.code, nest.phase.shape[0]
    index, axis = reduction.operands[1], phase.vector_axis or None
    is_split = phase.split == "tiles"
    low, high = (f"SHARE({length}, part)", f"SHARE({length}, part + 1)") if is_split else (0, length)
    # Common words come first in many a vocabulary, so rows that need no clearing are dealt out in turn.
    dealt = is_split and reduction.only_touched
    is_ours = "target % PARTS == part" if dealt else "low <= target && target < high"
    code.add(f"const int low = {low}, high = {high};")

    def write(outer: Point, how: str) -> None:
        with ExitStack() as stack:
            inner = {
                a: stack.enter_context(code.loop(f"i{a}", nest.units(a, axis)[0])) for a in range(1, len(phase.shape))
            }
            point = {**outer, 0: Index.variable("target", length), **nest.with_lanes(inner, axis)}
            nest.statements(axis, inner).scatter(point, how)

    with code.loop("ir", nest.length(ROWS) if phase.batched else 1, "count") as row:
        if not reduction.only_touched:
            with code.block("for (int target = low; target < high; target++)"):
                write({ROWS: row}, "0")
        for how in reduction.scatter_passes:
            with code.block(""), nest.terms(None) as term:
                term = {ROWS: row} | term
                target = nest.statements(None, term).index(index.node, term[ROWS], index.at(term), length)
                code.add(f"const int target = {target};")
                with code.block(f"if ({is_ours})"):
                    write(term, how)
