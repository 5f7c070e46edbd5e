"""Ways to fill a tile, before the epilogue takes it over."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from backpass.compiler.ir.index import Index
from backpass.compiler.ir.node import Node
from backpass.compiler.opencl_target.cpu.nest import Nest, Summing
from backpass.compiler.opencl_target.cpu.tiles import dot_tile
from backpass.compiler.opencl_target.cpu.vectors import VectorStatements
from backpass.compiler.opencl_target.phase import Point, Reduction, whole
from backpass.compiler.opencl_target.profile import ceil_div
from backpass.compiler.opencl_target.statements import COMBINED, Statements


@contextmanager
def _run(
    nest: Nest, summing: Summing, type: str, start: str, totals: str, slots: Mapping[str, object]
) -> Iterator[None]:
    with nest.code.block(""):
        nest.code.add(f"{type} {', '.join(f'{name} = {start}' for name in slots)};")
        yield
        nest.code.add(" ".join(summing.ending(type, totals, slot, name) for name, slot in slots.items()))


def reduce_in_registers(nest: Nest, reduction: Reduction, corner: Point) -> None:
    """One accumulator for each vector of the tile."""
    phase, code, axis = nest.phase, nest.code, nest.phase.vector_axis
    points = {
        f"acc{m}_{v}": nest.inside(nest.inside(corner, phase.tile_axis, m), axis, v)
        for m in range(nest.tile[0])
        for v in range(nest.tile[1])
    }
    statements = nest.statements(axis, corner)
    code.add(f"const {statements.type} start = {statements.number(reduction.neutral)};")
    summing, slots = nest.summing(None), {name: slot for slot, name in enumerate(points)}
    summing.start(code, statements.type, "tile", len(slots))
    with nest.terms(None, _run(nest, summing, statements.type, "start", "tile", slots)) as term:
        for name, point in points.items():
            if isinstance(statements, VectorStatements) and axis is not None:
                statements.valid = nest.valid(axis, point[axis])
            code.add(f"{name} = {statements.accumulated(name, nest.with_lanes(point, axis) | term)};")


def reduce_along_lanes(nest: Nest, reduction: Reduction, corner: Point, lanes_axis: int) -> None:
    """Each element of the result has a vector of accumulators. Those of a whole result vector are folded together."""
    phase, code, axis, lanes = nest.phase, nest.code, nest.phase.vector_axis, nest.machine.lanes
    rows, elements = nest.tile[0], 1 if axis is None else min(lanes, nest.length(axis))
    each = dot_tile(rows, nest.length(axis), nest.machine)[1] if phase.is_product and axis is not None else 1
    groups = ceil_div(elements, each)
    start = nest.statements(lanes_axis, {lanes_axis: Index()}).number(reduction.neutral)
    accumulators = {(m, one): f"acc{m}_{one}" for m in range(rows) for one in range(each)}

    def add_terms(term: Point, inside: str) -> None:
        statements = nest.statements(lanes_axis, term)
        for (m, one), name in accumulators.items():
            point = nest.inside(corner, phase.tile_axis, m)
            if axis is not None:
                point[axis] = corner[axis] * lanes + group * each + one
                if any(0 < length % each <= one for length in nest.lengths(axis)):
                    point[axis] = nest.clamped(point[axis], axis, None)
            combined = statements.accumulated(name, point | nest.with_lanes(term, lanes_axis))
            code.add(f"{name} = {combined if inside == str(lanes) else f'FIRST({inside}) ? {combined} : {name}'};")

    summing = nest.summing(lanes_axis)
    code.add(f"vec folded[{rows * lanes}];")
    summing.start(code, "vec", "folded", rows * lanes)
    with code.loop("group", groups, rolled=True) as group:
        slots = {name: group * each + m * lanes + one for (m, one), name in accumulators.items()}
        valid = "1" if axis is None else nest.valid(axis, corner[axis])
        run = _run(nest, summing, "vec", start, "folded", slots)
        with (
            code.block("" if valid.isdigit() else f"if ({group * each} < {valid})"),
            nest.terms(lanes_axis, run) as term,
        ):
            inside = nest.valid(lanes_axis, term[lanes_axis])
            if inside != str(lanes) and len(accumulators) > 1:
                with code.block(f"if ({inside} == LANES)"):
                    add_terms(term, str(lanes))
            with code.block("else" if inside != str(lanes) and len(accumulators) > 1 else ""):
                add_terms(term, inside)
    with code.loop("m", rows, rolled=True) as m:
        fold = f"of_lanes(folded[{m * lanes}])" if axis is None else f"of_each(folded + {m * lanes}, {elements})"
        code.add(f"tile[{m}] = {reduction.how}_{fold};")


def combine_parts(nest: Nest, partial: Node, statements: Statements, point: Point) -> str:
    """In a fixed order, so that no result depends on which worker ran a part."""
    assert nest.phase.reduction
    reduction, code = nest.phase.reduction, nest.code
    code.add(f"{statements.type} total = {statements.number(reduction.neutral)};")
    with code.loop("part", nest.memory.parts):
        code.add(f"total = {COMBINED[reduction.how].format('total', statements.operand(whole(partial), point))};")
    return "total"


def load_transposed(nest: Nest, corner: Point, source_axis: int) -> None:
    """Loads a square of vectors that run the other way, and turns it in registers."""
    axis, lanes = nest.phase.vector_axis, nest.machine.lanes
    assert axis is not None
    with nest.code.block("UNROLLED for (int one = 0; one < LANES; one++)"):
        across = corner[axis] * lanes + Index.variable("one", lanes)
        across = nest.clamped(across, axis, None) if nest.phase.extents[axis] % lanes else across
        point = {**corner, axis: across, source_axis: corner[source_axis] + nest.lane}
        nest.code.add(
            f"tile[one] = {nest.statements(axis, corner).operand(whole(nest.phase.nodes[0].args[0]), point)};"
        )
    nest.code.add("TRANSPOSE(vec, LANES, tile)")
