"""Ways to fill a tile, before the epilogue takes it over."""

from functools import partial

from backpass.compiler.ir.index import Index
from backpass.compiler.targets.opencl.cpu.nest import Corner, Counters, Nest
from backpass.compiler.targets.opencl.cpu.prefetch import fetch_next_panel
from backpass.compiler.targets.opencl.cpu.tiles import dot_tile
from backpass.compiler.targets.opencl.phases.phase import Reduction
from backpass.compiler.targets.opencl.profile import ceil_div


def reduce_in_registers(nest: Nest, reduction: Reduction, corner: Corner) -> None:
    """One accumulator for each vector of the tile."""
    code, axis, (rows, columns) = nest.code, nest.task.lanes.axis, nest.tile
    places = {f"acc{m}_{v}": nest.in_tile(corner, m, v) for m in range(rows) for v in range(columns)}
    statements, slots = nest.statements(axis), {name: slot for slot, name in enumerate(places)}
    code.add(f"const {statements.type} start = {statements.number(reduction.neutral)};")
    nest.summing.start(code, statements.type, "tile", len(slots))
    names, run = list(places), partial(nest.summing.run, code, statements.type, "tile", slots, "start")
    for term, reached in nest.terms(list(places.values()), run):
        statements = nest.statements(axis)
        fetch_next_panel(nest, corner, term)
        for name in (names[number] for number in reached):
            code.add(f"{name} = {statements.accumulated(name, nest.point({**places[name], **term}, axis))};")


def reduce_along_lanes(nest: Nest, reduction: Reduction, corner: Corner, lanes_axis: int) -> None:
    """Each element of the result has a vector of accumulators. Those of a whole result vector are folded together."""
    code, axis, lanes, rows = nest.code, nest.task.lanes.axis, nest.machine.lanes, nest.tile[0]
    along = nest.loops.space.group([] if axis is None else [axis])  # in elements
    elements = min(lanes, along.most)
    each = dot_tile(rows, along.most, nest.machine)[1] if nest.phase.is_product else 1
    accumulators = {f"acc{m}_{one}": (m, one) for m in range(rows) for one in range(each)}

    def add_terms(term: Counters, reached: list[int], inside: str) -> None:
        statements = nest.statements(lanes_axis)
        for name, (m, one) in (item for item in accumulators.items() if item[1][0] in reached):
            element = along.point(along.inside(corner.n * lanes + group * each, each, one))
            combined = statements.accumulated(
                name, nest.point({**nest.in_tile(corner, m, 0), **element, **term}, lanes_axis)
            )
            code.add(f"{name} = {combined if inside == str(lanes) else f'FIRST({inside}) ? {combined} : {name}'};")

    code.add(f"vec folded[{rows * lanes}];")
    nest.summing.start(code, "vec", "folded", rows * lanes)
    with code.loop("group", ceil_div(elements, each), rolled=True) as group:
        slots = {name: group * each + m * lanes + one for name, (m, one) in accumulators.items()}
        valid = "1" if axis is None else nest.valid(axis, corner.n)
        run = partial(
            nest.summing.run, code, "vec", "folded", slots, nest.statements(lanes_axis).number(reduction.neutral)
        )
        with code.block("" if valid.isdigit() else f"if ({group * each} < {valid})"):
            for term, reached in nest.terms([nest.in_tile(corner, m, 0) for m in range(rows)], run):
                inside = nest.valid(lanes_axis, term[lanes_axis])
                if has_shortcut := inside != str(lanes) and len(accumulators) > 1:
                    with code.block(f"if ({inside} == LANES)"):
                        add_terms(term, reached, str(lanes))
                with code.block("else" if has_shortcut else ""):
                    add_terms(term, reached, inside)
    with code.loop("m", rows, rolled=True) as m:
        fold = f"of_lanes(folded[{m * lanes}])" if axis is None else f"of_each(folded + {m * lanes}, {elements})"
        code.add(f"tile[{m}] = {reduction.how}_{fold};")


def load_transposed(nest: Nest, corner: Corner, source_axis: int) -> None:
    """Loads a square of vectors that run the other way, and turns it in registers."""
    axis, lanes = nest.task.lanes.axis, nest.machine.lanes
    assert axis is not None
    with nest.code.block("UNROLLED for (int one = 0; one < LANES; one++)"):
        across = corner.n * lanes + Index.variable("one", lanes)
        across = nest.loops.space.group([axis]).clamped(across) if nest.phase.extents[axis] % lanes else across
        point = nest.point({**corner.batch, axis: across, source_axis: divmod(corner.m, lanes)[0]}, source_axis)
        nest.code.add(f"tile[one] = {nest.statements(source_axis).value(nest.phase.values[0], point)};")
    nest.code.add("TRANSPOSE(vec, LANES, tile)")
