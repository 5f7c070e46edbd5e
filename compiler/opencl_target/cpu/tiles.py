"""Sizes the tile that a CPU's core works on at a time."""

from backpass.compiler.opencl_target.phase import ROWS, Phase
from backpass.compiler.opencl_target.profile import Machine, Team, ceil_div

LATENCY = 4  # cycles before an accumulator can take its next term
BYTES_PER_CYCLE = 24  # what the second-level cache can be relied on to stream
MOST_POINTERS = 8  # rows of a tile whose addresses do not follow from each other


def longest(phase: Phase, axis: int | None, machine: Machine, team: Team) -> int:
    """The most elements along an axis that one call of the phase works on."""
    if axis is None or axis == ROWS:
        return 1 if axis is None else team.block_rows
    return max(machine.shares(phase.extents[axis], team.workers if axis == phase.split_axis else 1))


def choose_tile(phase: Phase, machine: Machine, team: Team) -> tuple[int, int]:
    along = longest(phase, phase.vector_axis, machine, team)
    vectors = 1 if phase.vector_axis == ROWS else machine.vectors(along)
    length, along_rows = longest(phase, phase.tile_axis, machine, team), phase.tile_axis == ROWS
    if phase.transposes is not None:
        return machine.lanes, 1
    if phase.reduction is None or phase.partial:
        # A row at a time suits the inputs, which lie that way; a panel at a time suits all else.
        return (length, vectors) if phase.batched else (min(length, 32), min(vectors, 2 if length > 1 else 16))
    if phase.summed_lanes is not None:
        return dot_tile(length, along, machine)[0] if phase.is_product else 1, 1
    if phase.is_product:
        return _register_tile(length, vectors, along_rows, machine)
    return 1, next(count for count in (4, 2, 3, 1) if vectors % count == 0)


def _step_cycles(rows: int, columns: int, streamed: float) -> float:
    return max(rows * columns / 2, (rows + columns) / 2, LATENCY, streamed) + (rows + columns) / 16 + 0.25


def _fits(rows: int, columns: int, machine: Machine) -> bool:
    return rows * columns + min(rows, columns) + 1 <= machine.registers


def _register_tile(length: int, vectors: int, along_rows: bool, machine: Machine) -> tuple[int, int]:
    """The tile of accumulators that gets through a product in the fewest cycles, counting its ragged edges."""

    def cycles(tile: tuple[int, int]) -> tuple[float, float]:
        rows, columns = tile
        each = _step_cycles(rows, columns, columns * machine.profile.vector_bytes / BYTES_PER_CYCLE)
        # A tile that straddles panels streams more of them than it uses.
        straddling = 1.04 if columns % 2 and vectors > columns else 1
        return ceil_div(length, rows) * ceil_div(vectors, columns) * each * straddling, rows * columns

    tiles = [
        (rows, columns)
        for rows in range(1, min(length, 14) + 1)
        for columns in range(1, min(vectors, 8) + 1)
        if _fits(rows, columns, machine)
        and (rows <= MOST_POINTERS or (length % rows == 0 and (along_rows or length <= machine.panel(length))))
    ]
    return min(tiles, key=cycles)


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
