"""A product that visits only the terms where one operand is not zero.

It adds them in the dense product's order.
"""

from backpass.compiler.ir.index import Index
from backpass.compiler.ir.node import BINARY
from backpass.compiler.targets.opencl.cpu.loops import Group
from backpass.compiler.targets.opencl.cpu.nest import Corner, Counters, Nest
from backpass.compiler.targets.opencl.cpu.zeros import MASK_BITS, Skipping
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.phases.phase import Operand, Reduction

SAMPLED_LINES = 4


def measure_density(nest: Nest, operand: Operand, skipping: Skipping) -> str:
    """Looks at a few of the operand's lines. Parts that share tiles look at the same, and so take the same path."""
    code, task, loops = nest.code, nest.task, nest.loops
    along, across = (loops.k[-1], loops.m) if skipping.lies_along_terms else (loops.m, loops.k[-1])
    [axis], lines = along.axes, min(SAMPLED_LINES, across.most)
    first, vectors = "SHARE(now->blocks, part)" if task.axis == ROWS else 0, loops.space.group([axis], axis)
    code.add("vec seen = 0;")
    with code.block(f"if ({first} < SHARE(now->blocks, part + 1))" if first and not task.phase.batched else ""):
        if operand.node.batched and task.split != "blocks":
            code.add(f"ENTER_BLOCK({first})")
        with code.loop("line", lines) as line, code.loop("v", vectors.most, vectors.here) as vector:
            evenly = f"({line} * 2 + 1) * ({across.here}) / {2 * lines}"
            sampled = across.point(Index.of(f"({evenly})", across.most - 1, ["line"]))
            point = nest.point({**dict.fromkeys(operand.axes, Index()), **sampled, axis: vector}, axis)
            value = nest.statements(axis).value(operand.value, point)
            code.add(f"seen += {value} != 0 && FIRST({point.valid}) ? (vec)(1) : (vec)(0);")
    return f"sum_of_lanes(seen) / ({lines} * {along.here})"


def reduce_nonzero_terms(nest: Nest, reduction: Reduction, skipping: Skipping, corner: Corner) -> None:
    code, loops, axis, (rows, columns) = nest.code, nest.loops, nest.task.lanes.axis, nest.tile
    sparse, dense = reduction.operands[skipping.operand], reduction.operands[1 - skipping.operand]
    code.add(f"const int height = {loops.m.extent_inside(corner.m, rows)};")
    if is_plain := nest.summing.is_plain:
        code.add(f"for (int slot = 0; slot < height * {columns}; slot++) tile[slot] = 0;")
    nest.summing.start(code, "vec", "tile", rows * columns)
    with nest.outer_terms() as outer, nest.pieces("run", loops.k[-1], MASK_BITS) as (first, run), code.block(""):
        code.add(f"ulong masks[{rows}];")
        masks = _masks_along_terms if skipping.lies_along_terms else _masks_across_terms
        masks(nest, sparse, corner.m, {**corner.batch, **outer}, first, run)
        slots = {f"acc{v}": f"m * {columns} + {v}" for v in range(columns)}
        with (
            code.block("for (int m = 0; m < height; m++)"),
            nest.summing.run(code, "vec", "tile", slots, "tile[{slot}]" if is_plain else "0"),
            code.hot_loop("k"),
            code.block("for (ulong mask = masks[m]; mask; mask &= mask - 1)"),
        ):
            code.add("const long k = LOWEST_BIT(mask);")
            term = outer | loops.m.point(corner.m + Index.variable("m", rows))
            term |= run.point(first + Index.variable("k", run.most))
            statements = nest.statements(axis)
            for v, name in enumerate(slots):
                point = nest.point(nest.in_tile(corner, 0, v) | term, axis)
                if sparse.node.kind == BINARY:
                    code.add(f"{name} = {name} + {statements.value(dense.value, point)};")
                else:
                    code.add(f"{name} = {statements.accumulated(name, point)};")


def _masks_along_terms(nest: Nest, operand: Operand, corner: Index, outer: Counters, first: Index, run: Group) -> None:
    """A line's terms lie side by side: its mask is gathered from the lanes of a few vectors."""
    code, lanes, [axis] = nest.code, nest.machine.lanes, run.axes
    with code.block("for (int m = 0; m < height; m++)"):
        line, bits = {**outer, **nest.loops.m.point(corner + Index.variable("m", nest.tile[0]))}, []
        for offset in range(0, run.most, lanes):
            vector = divmod(first, lanes)[0] + offset // lanes
            if min(run.lengths) <= offset:
                vector = nest.loops.space.group([axis], axis).clamped(vector)
            value = nest.statements(axis).value(operand.value, nest.point({**line, axis: vector}, axis))
            bits.append(f"nonzero_lanes({value}) << {offset}")
        code.add(f"masks[m] = ({' | '.join(bits)}) & ~0UL >> ({MASK_BITS} - {run.here});")


def _masks_across_terms(nest: Nest, operand: Operand, corner: Index, outer: Counters, first: Index, run: Group) -> None:
    """Neighbouring lines of the tile lie side by side: each lane builds its own line's mask."""
    code, lanes, [axis] = nest.code, nest.machine.lanes, nest.loops.m.axes
    with code.loop("v", nest.tile[0] // lanes, "(height + LANES - 1) / LANES") as vector, code.block(""):
        code.add("words low = 0, high = 0;")
        for word, start in (("low", 0), ("high", 32))[: 1 + (run.most > 32)]:
            with code.block(f"for (int k = 0; k < min(32, {run.here} - {start}); k++)"):
                term = run.point(first + Index.variable("k", min(32, run.most - start)) + start)
                point = nest.point({**outer, **term, axis: divmod(corner, lanes)[0] + vector}, axis)
                code.add(f"{word} |= NONZERO({nest.statements(axis).value(operand.value, point)}, (words)(1U << k));")
        code.add(f"STORE_UNALIGNED(upsample(high, low), masks + {vector * lanes});")
