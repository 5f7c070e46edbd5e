"""Sizes the tile that a CPU's core works on at a time."""

from dataclasses import dataclass

from backpass.compiler.ir.index import Index
from backpass.compiler.targets.opencl.cpu.loops import Loops, Space, address, loops_of
from backpass.compiler.targets.opencl.cpu.sums import Summing, summing_for
from backpass.compiler.targets.opencl.cpu.zeros import Skipping, plan_skipping
from backpass.compiler.targets.opencl.phases.expressions import ROWS, Load
from backpass.compiler.targets.opencl.planning.memory import Memory
from backpass.compiler.targets.opencl.planning.tasks import Task, Team
from backpass.compiler.targets.opencl.profile import Machine, ceil_div

LATENCY = 4  # cycles before an accumulator can take its next term
BYTES_PER_CYCLE = 24  # what the second-level cache can be relied on to stream
MOST_POINTERS = 8  # rows of a tile whose addresses do not follow from each other


@dataclass(frozen=True)
class Tiling:
    loops: Loops
    tile: tuple[int, int]  # elements of M, by vectors of N
    summing: Summing
    skipping: Skipping | None

    def __str__(self) -> str:
        if (axis := self.loops.space.task.lanes.axis) is None:
            return ""
        along, (rows, columns) = "rows" if axis == ROWS else f"axis {axis}", self.tile
        return f"vectors along {along}, tiles of {rows} x {columns} vectors" + ", skips zeros" * bool(self.skipping)


def tiling(task: Task, memory: Memory, machine: Machine, team: Team) -> Tiling:
    loops = loops_of(Space(task, machine, team), memory)
    skipping = plan_skipping(loops, memory) if machine.profile.tuning.skip_zeros else None
    return Tiling(loops, _tile(loops, memory), summing_for(loops, bool(skipping and skipping.loops is loops)), skipping)


def _tile(loops: Loops, memory: Memory) -> tuple[int, int]:
    task, machine, length, vectors = loops.space.task, loops.space.machine, loops.m.most, loops.n.most
    phase, lanes = task.phase, task.lanes
    vectors = 1 if lanes.axis == ROWS else vectors
    if lanes.transposes is not None:
        return machine.lanes, 1
    if phase.reduction is None:
        # A row at a time suits the inputs, which lie that way; a panel at a time suits all else.
        return (length, vectors) if phase.batched else (min(length, 32), min(vectors, 2 if length > 1 else 16))
    if lanes.summed is not None:
        elements = 1 if lanes.axis is None else max(loops.space.lengths(lanes.axis))
        return dot_tile(length, elements, machine)[0] if phase.is_product else 1, 1
    if not phase.is_product:
        return 1, next(count for count in (4, 2, 3, 1) if vectors % count == 0)
    loads = [operand.value for operand in phase.reduction.operands if isinstance(operand.value, Load)]
    tiles = _register_tiles(length, vectors, machine)
    return next(tile for tile in tiles if _is_addressable(tile[0], loads, loops, memory))


def _is_addressable(rows: int, loads: list[Load], loops: Loops, memory: Memory) -> bool:
    """Whether a few pointers, each with constant offsets, reach all rows of a tile."""
    if rows <= MOST_POINTERS:
        return True
    corner = Index.variable("corner", ceil_div(loops.m.most, rows)) * rows
    points = [loops.m.point(loops.m.inside(corner, rows, m)) for m in range(rows)]
    return len({address(load, point, memory, loops.space).terms for load in loads for point in points}) <= MOST_POINTERS


def _step_cycles(rows: int, columns: int, streamed: float) -> float:
    return max(rows * columns / 2, (rows + columns) / 2, LATENCY, streamed) + (rows + columns) / 16 + 0.25


def _fits(rows: int, columns: int, machine: Machine) -> bool:
    return rows * columns + min(rows, columns) + 1 <= machine.registers


def _register_tiles(length: int, vectors: int, machine: Machine) -> list[tuple[int, int]]:
    """Tiles of accumulators, by the cycles that they take to get through a product, counting their ragged edges."""

    def cycles(tile: tuple[int, int]) -> tuple[float, float]:
        rows, columns = tile
        each = _step_cycles(rows, columns, columns * machine.profile.vector_bytes / BYTES_PER_CYCLE)
        # A tile that straddles panels streams more of them than it uses.
        straddling = 1.04 if columns % 2 and vectors > columns else 1
        return ceil_div(length, rows) * ceil_div(vectors, columns) * each * straddling, rows * columns

    tiles = [
        (rows, columns)
        for rows in range(1, min(length, machine.registers) + 1)
        for columns in range(1, min(vectors, 8) + 1)
        if _fits(rows, columns, machine)
    ]
    return sorted(tiles, key=cycles)


def dot_tile(length: int, elements: int, machine: Machine) -> tuple[int, int]:
    """For a product whose lanes hold terms: the rows, and the elements of one result vector, summed at once."""
    whole, rest = divmod(elements, machine.lanes)

    def cycles(tile: tuple[int, int]) -> tuple[float, float]:
        rows, each = tile
        groups = whole * ceil_div(machine.lanes, each) + ceil_div(rest, each)
        return ceil_div(length, rows) * groups * (_step_cycles(rows, each, 0) + 1), rows * each

    tiles = [
        (rows, each)
        for rows in range(1, min(length, MOST_POINTERS) + 1)
        for each in range(1, min(elements, machine.lanes, MOST_POINTERS) + 1)
        if _fits(rows, each, machine)
        and (machine.lanes % each == 0 or ceil_div(elements, each) * each <= machine.lanes)
    ]
    return min(tiles, key=cycles)
