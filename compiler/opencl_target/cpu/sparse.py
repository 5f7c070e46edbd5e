"""A product that visits only the terms where one operand is not zero.

It adds them in the dense product's order, so with finite operands both give the same bits.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from backpass.compiler.ir.index import Index
from backpass.compiler.ir.node import BINARY
from backpass.compiler.opencl_target.cpu.nest import Nest, Summing, steps_in
from backpass.compiler.opencl_target.cpu.zeros import MASK_BITS
from backpass.compiler.opencl_target.phase import ROWS, Operand, Point, Reduction, Skipping
from backpass.compiler.opencl_target.profile import ceil_div

SAMPLED_LINES = 4


def measure_density(nest: Nest, operand: Operand) -> str:
    """Looks at a few of the operand's rows. Parts that share tiles look at the same, and so take the same path."""
    code, axis, phase = nest.code, nest.stored_along(operand), nest.phase
    assert axis is not None
    [across] = operand.loop_axes - {axis}
    lines, first = (
        min(SAMPLED_LINES, nest.length(across)),
        "SHARE(now->blocks, part)" if phase.split_axis == ROWS else 0,
    )
    code.add("vec seen = 0;")
    with code.block(f"if ({first} < SHARE(now->blocks, part + 1))" if first and not phase.batched else ""):
        if across == ROWS and phase.split != "blocks":
            code.add(f"ENTER_BLOCK({first})")
        with code.loop("line", lines) as line, code.loop("v", *nest.units(axis, axis)) as vector:
            point = {across: Index.of(f"min({line}, {nest.here(across)} - 1)", 0, lines - 1, ["line"]), axis: vector}
            value = nest.statements(axis, point).operand(operand, nest.with_lanes(point, axis))
            code.add(f"seen += {value} != 0 && FIRST({nest.valid(axis, vector)}) ? (vec)(1) : (vec)(0);")
    return f"sum_of_lanes(seen) / ({lines} * {nest.here(axis)})"


def reduce_nonzero_terms(nest: Nest, reduction: Reduction, skipping: Skipping, corner: Point) -> None:
    phase, code, (rows, columns) = nest.phase, nest.code, nest.tile
    across, along, [summed] = phase.tile_axis, phase.vector_axis, phase.reduced_axes
    assert across is not None and along is not None
    sparse, dense = reduction.operands[skipping.operand], reduction.operands[1 - skipping.operand]
    code.add(f"const int height = {nest.extent_inside(corner, across, rows)};")
    summing = nest.summing(None)
    if summing is Summing.PLAIN:
        code.add(f"for (int slot = 0; slot < height * {columns}; slot++) tile[slot] = 0;")
    summing.start(code, "vec", "tile", rows * columns)
    with _runs_of_terms(nest, summed) as (first, terms):
        code.add(f"ulong masks[{rows}];")
        (_masks_along_terms if nest.stored_along(sparse) == summed else _masks_across_terms)(
            nest, sparse, corner, first, terms
        )
        with code.block("for (int m = 0; m < height; m++)"):
            names = [f"acc{v}" for v in range(columns)]
            slots = {name: f"m * {columns} + {v}" for v, name in enumerate(names)}
            starts = (
                f"{name} = " + (f"tile[{slot}]" if summing is Summing.PLAIN else "0") for name, slot in slots.items()
            )
            code.add(f"vec {', '.join(starts)};")
            with code.hot_loop("k"), code.block("for (ulong mask = masks[m]; mask; mask &= mask - 1)"):
                code.add("const long k = LOWEST_BIT(mask);")
                term = {
                    across: corner[across] + Index.variable("m", rows),
                    summed: first + Index.variable("k", MASK_BITS),
                }
                statements = nest.statements(along, corner)
                for v, name in enumerate(names):
                    point = nest.with_lanes(nest.inside(corner, along, v), along) | term
                    is_one = sparse.node.kind == BINARY
                    total = (
                        f"{name} + {statements.operand(dense, point)}"
                        if is_one
                        else statements.accumulated(name, point)
                    )
                    code.add(f"{name} = {total};")
            code.add(" ".join(summing.ending("vec", "tile", slot, name) for name, slot in slots.items()))


@contextmanager
def _runs_of_terms(nest: Nest, summed: int) -> Iterator[tuple[Index, str]]:
    """The first term of each run that one mask covers, and how many it has."""
    if summed == ROWS:
        with nest.each_block():
            yield Index(), "count"
    else:
        here = nest.here(summed)
        with nest.code.loop("run", ceil_div(nest.length(summed), MASK_BITS), steps_in(here, MASK_BITS)) as run:
            yield run * MASK_BITS, f"min({MASK_BITS}, {here} - {run * MASK_BITS})"


def _masks_along_terms(nest: Nest, operand: Operand, corner: Point, first: Index, terms: str) -> None:
    """A row's terms lie side by side: its mask is gathered from the lanes of a few vectors."""
    code, lanes, across, [summed] = nest.code, nest.machine.lanes, nest.phase.tile_axis, nest.phase.reduced_axes
    assert across is not None
    with code.block("for (int m = 0; m < height; m++)"):
        bits = []
        for offset in range(0, min(MASK_BITS, nest.length(summed)), lanes):
            vector = divmod(first, lanes)[0] + offset // lanes
            if any(0 < length % MASK_BITS <= offset for length in nest.lengths(summed)):
                vector = nest.clamped(vector, summed, summed)
            point = {across: corner[across] + Index.variable("m", nest.tile[0]), summed: vector}
            value = nest.statements(summed, point).operand(operand, nest.with_lanes(point, summed))
            bits.append(f"nonzero_lanes({value}) << {offset}")
        code.add(f"masks[m] = ({' | '.join(bits)}) & ~0UL >> ({MASK_BITS} - {terms});")


def _masks_across_terms(nest: Nest, operand: Operand, corner: Point, first: Index, terms: str) -> None:
    """Neighbouring rows of the tile lie side by side: each lane builds its own row's mask."""
    code, lanes, across, [summed] = nest.code, nest.machine.lanes, nest.phase.tile_axis, nest.phase.reduced_axes
    assert across is not None
    with code.loop("v", nest.tile[0] // lanes, "(height + LANES - 1) / LANES") as vector:
        code.add("words low = 0, high = 0;")
        for word, start in (("low", 0), ("high", 32)):
            with code.block(f"for (int k = 0; k < min(32, {terms} - {start}); k++)"):
                point = {
                    across: divmod(corner[across], lanes)[0] + vector,
                    summed: first + Index.variable("k", 32) + start,
                }
                value = nest.statements(across, point).operand(operand, nest.with_lanes(point, across))
                code.add(f"{word} |= NONZERO({value}, (words)(1U << k));")
        code.add(f"STORE_UNALIGNED(upsample(high, low), masks + {vector * lanes});")
