"""Shares a routine out among a GPU's work-groups, and sizes each phase's tile from its shape and the device's limits.

At ordinary sizes a step waits on launches and on memory, not on arithmetic, so the costs here are mostly latencies.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from backpass.compiler.opencl_target.phase import ROWS, GroupTile, Phase
from backpass.compiler.opencl_target.primitives import is_exchanged
from backpass.compiler.opencl_target.profile import Machine, Team, ceil_div

# In one compute unit's cycles.
LAUNCH = 6000
MEMORY_LATENCY = 500
BARRIER = 40
MULTIPLY_ADDS_PER_CYCLE, LOCAL_LOADS_PER_CYCLE, GLOBAL_LOADS_PER_CYCLE = 128, 64, 16
LOADS_IN_FLIGHT = 4  # for each item
GROUPS_AT_ONCE = 2  # on one compute unit
CYCLES_PER_SECOND = 2e8  # slow, since it bounds the length of a launch on the slowest of devices
LONGEST_LAUNCH = CYCLES_PER_SECOND  # half of a display watchdog's two seconds
LEAST_GAIN = 0.005  # of a step, for one more launch: these costs are too rough to promise less
MOST_GROUPS_PER_UNIT = 16
MOST_BLOCK_ROWS = 64
PADDING = 4  # between the lines of a staged operand, so that a column does not lie in one bank


def usual_rows(machine: Machine) -> int:
    return 32 * machine.profile.workers


def arrange(phases: list[Phase], machine: Machine, rows: int) -> Team:
    units, tuning = machine.profile.workers, machine.profile.tuning
    alone = {phase: _best_tile(phase, machine, rows, rows, 1) for phase in phases}
    block_rows = tuning.block_rows or min(MOST_BLOCK_ROWS, 2 ** math.ceil(math.log2(ceil_div(rows, units))))
    spread_tiles = {phase: _best_tile(phase, machine, rows, rows, units) for phase in phases}
    worth_a_launch = max(LAUNCH, LEAST_GAIN * sum(tile.cycles for tile in spread_tiles.values()))
    together, cycles = 0.0, {}
    for phase in phases:
        spread = spread_tiles[phase]
        local = _best_tile(phase, machine, rows, block_rows, 1) if phase.batched else alone[phase]
        blocks_in_turn = ceil_div(ceil_div(rows, block_rows), units) if phase.batched else 1
        # A phase of its own costs a launch; what needs no other group's results may share one.
        is_spread = spread.cycles + worth_a_launch * _holds_up(phase, phases) < local.cycles * blocks_in_turn
        if phase.batched and phase.is_product and tuning.split_products is not None:
            is_spread = tuning.split_products
        phase.split = "tiles" if is_spread else "blocks" if phase.batched else "alone"
        phase.group_tile = spread if is_spread else local
        together += (phase.group_tile.cycles + LAUNCH * (is_spread and phase.batched)) * phase.rounds
        cycles[phase] = phase.group_tile.cycles * (1 if is_spread else blocks_in_turn) * phase.rounds
    for phase in _breaks_in_loops(cycles):
        phase.split, phase.group_tile = "tiles", spread_tiles[phase]
        together += 2 * LAUNCH * phase.rounds
    in_one_group = sum(tile.cycles * phase.rounds for phase, tile in alone.items())
    fits_one_group = in_one_group < together + 3 * LAUNCH and any(phase.writes_variables for phase in phases)
    must_pause = in_one_group > LONGEST_LAUNCH or any(is_exchanged(node) for phase in phases for node in phase.stores)
    if must_pause or not (tuning.workers == 1 if tuning.workers else fits_one_group):
        return Team(max(units, 2), block_rows, (together + 3 * LAUNCH) / CYCLES_PER_SECOND)
    for phase in phases:
        phase.split, phase.group_tile = "alone", alone[phase]
    return Team(1, rows, in_one_group / CYCLES_PER_SECOND)


def _breaks_in_loops(cycles: dict[Phase, float]) -> list[Phase]:
    """Loops that blocks run alone stay inside one launch. If that could wake a watchdog, each spreads one phase."""
    loops = [[phase for phase in cycles if phase.loop is loop] for loop in {phase.loop for phase in cycles} if loop]
    inside = [phases for phases in loops if all(phase.split == "blocks" for phase in phases)]
    if sum(cycles[phase] for phases in inside for phase in phases) <= LONGEST_LAUNCH:
        return []
    return [max(phases, key=cycles.__getitem__) for phases in inside]


def _holds_up(phase: Phase, phases: list[Phase]) -> bool:
    """Updates all run side by side in the last launch, so each gains from groups of its own."""
    return phase.batched or not (phase.writes_variables and phase.reduction)


def _best_tile(phase: Phase, machine: Machine, batch: int, rows: int, units: int) -> GroupTile:
    """For `rows` rows of a batch, on so many compute units."""
    sizes = {ROWS: rows if phase.batched else batch, **dict(enumerate(phase.extents))}
    outputs, terms = (math.prod(sizes[axis] for axis in axes) for axes in (phase.output_axes, phase.reduced_axes))
    items = machine.profile.group_items
    if phase.reduction and phase.reduction.is_scatter:
        groups = min(ceil_div(outputs, items), units)
        return GroupTile(
            groups, cycles=outputs / groups / GLOBAL_LOADS_PER_CYCLE + (terms + 1) * MEMORY_LATENCY / LOADS_IN_FLIGHT
        )
    candidates = list(_sliced_tiles(phase, items, outputs, terms, units))
    if _is_matrix_product(phase):
        assert phase.tile_axis is not None and phase.vector_axis is not None
        height, width = sizes[phase.tile_axis], sizes[phase.vector_axis]
        candidates += _staged_tiles(machine, height, width, terms, outputs // (height * width), units)
    best = min(candidates, key=lambda tile: tile.cycles)
    return replace(best, groups=min(best.groups, units * MOST_GROUPS_PER_UNIT))


def _is_matrix_product(phase: Phase) -> bool:
    if not (phase.reduction and phase.is_product) or phase.tile_axis is None or phase.vector_axis is None:
        return False
    pair = {phase.tile_axis, phase.vector_axis}
    return sorted(len(operand.loop_axes & pair) for operand in phase.reduction.operands) == [1, 1]


def _cycles(tiles: int, units: int, work: float, waiting: float) -> float:
    """A unit does its groups' work one after another, and waits for several at once."""
    return ceil_div(tiles, units) * work + ceil_div(tiles, units * (GROUPS_AT_ONCE if units > 1 else 1)) * waiting


def _powers_of_two(most: int) -> list[int]:
    return [2**power for power in range(most.bit_length())]


def _sliced_tiles(phase: Phase, items: int, outputs: int, terms: int, units: int) -> Iterator[GroupTile]:
    """Each result's terms are dealt out to some items, whose totals are then added in a fixed order."""
    loads = len(phase.reduction.operands) if phase.reduction else 0
    for slices in _powers_of_two(min(items, terms)):
        width = min(items // slices, outputs)
        tiles, each = ceil_div(outputs, items // slices), ceil_div(terms, slices)
        # Items that read far apart use only a part of each line of memory that they fetch.
        side_by_side = slices if phase.summed_lanes is not None else width
        work = (
            width
            * (terms * loads * max(1, 8 / side_by_side) + len(phase.reads) + len(phase.stores))
            / GLOBAL_LOADS_PER_CYCLE
        )
        waiting = (1 + bool(loads) * ceil_div(each, LOADS_IN_FLIGHT)) * MEMORY_LATENCY + (slices > 1) * (
            2 * BARRIER + 4 * slices
        )
        yield GroupTile(tiles, slices=slices, cycles=_cycles(tiles, units, work, waiting))


def _staged_tiles(
    machine: Machine, height: int, width: int, terms: int, copies: int, units: int
) -> Iterator[GroupTile]:
    """Both operands pass through local memory. A small tile's spare items split the sum, so more groups have work."""
    profile, items = machine.profile, machine.profile.group_items
    # Half of the local memory, so that a second group fits beside the first.
    capacity = min(profile.local_bytes, 49152) // 2 // machine.item_bytes
    for rows in _powers_of_two(min(128, 2 * height - 1)):
        for columns in _powers_of_two(min(128, 2 * width - 1)):
            for side in (1, 2, 4, 8)[: 4 if machine.item_bytes == 4 else 3]:
                each = (min(side, rows), min(side, columns))
                threads = rows * columns // math.prod(each)
                slices, line = items // threads, rows + columns + 2 * PADDING
                depths = [d for d in _powers_of_two(min(capacity // line, 2 * terms - 1)) if d >= slices]
                if (
                    not slices
                    or not depths
                    or items * each[1] > capacity
                    or rows * columns > (profile.tuning.tile_elements or 2**14)
                ):
                    continue
                steps, depth = ceil_div(terms, depths[-1]), depths[-1]
                multiplying = max(rows * columns / MULTIPLY_ADDS_PER_CYCLE, threads * sum(each) / LOCAL_LOADS_PER_CYCLE)
                work = steps * depth * (multiplying + (rows + columns) / GLOBAL_LOADS_PER_CYCLE)
                work += (
                    items * math.prod(each) * 2 / LOCAL_LOADS_PER_CYCLE + rows * columns * 4 / GLOBAL_LOADS_PER_CYCLE
                )
                fetches = ceil_div(depth * (rows + columns), items * 2 * LOADS_IN_FLIGHT)
                waiting = steps * (fetches * MEMORY_LATENCY + 2 * BARRIER) + MEMORY_LATENCY + 4 * slices
                tiles = copies * ceil_div(height, rows) * ceil_div(width, columns)
                lines_at_once = max(n for n in _powers_of_two(each[0]) if items * n * each[1] <= capacity)
                cycles = _cycles(tiles, units, work, waiting)
                yield GroupTile(tiles, slices, (rows, columns), each, depth, lines_at_once, cycles)
