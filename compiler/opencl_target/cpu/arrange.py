"""Searches for the cheapest way to share a routine out among a CPU's cores."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import cache

from backpass.compiler.opencl_target.cpu.sharing import By, Sharing, Strategy
from backpass.compiler.opencl_target.cpu.tiles import choose_tile
from backpass.compiler.opencl_target.cpu.zeros import plan_skipping
from backpass.compiler.opencl_target.phase import Phase
from backpass.compiler.opencl_target.profile import Machine, Team, ceil_div

# In the cycles that `vectorise` counts.
WORTH_A_WORKER = 4_000
CYCLES_PER_SECOND = 1e9  # slow, since it only bounds the first run of steps
# Enough rows to reuse each weight many times, and few enough that a block's values stay in the cache.
MOST_BLOCK_ROWS = 64
FEWEST_BLOCK_ROWS = 16
# A block takes all its memory however few rows it is given, so wide rows get short blocks.
MOST_BLOCK_BYTES = 2**25
# These keep the search quick.
MOST_DIMENSIONS = 6
MOST_PHASES = 400


def usual_rows(machine: Machine) -> int:
    return 2 * MOST_BLOCK_ROWS * machine.profile.workers


def arrange(phases: list[Phase], machine: Machine, rows: int, trains: bool) -> tuple[list[Phase], Team]:
    sharing = Sharing(phases, machine, rows)
    strategy = _cheapest(sharing, trains)
    seconds = sum(phase.total_cycles for phase in phases) / strategy.workers / CYCLES_PER_SECOND
    team = Team(strategy.workers, strategy.block_rows, seconds)
    phases = list(sharing.shared_out(strategy))
    for phase in phases:
        phase.tile = choose_tile(phase, machine, team)
        phase.skipping = plan_skipping(phase, machine, team) if machine.profile.tuning.skip_zeros else None
    return phases, team


def _cheapest(sharing: Sharing, trains: bool) -> Strategy:
    """Halves the team while that gains, and tries one worker too."""
    profile, cost = sharing.machine.profile, cache(sharing.cycles)
    tuning, cycles = profile.tuning, sum(phase.total_cycles for phase in sharing.phases)
    workers = max(1, min(profile.workers, tuning.workers or int(cycles / WORTH_A_WORKER)))
    if not trains:  # weights that never change are in every core's cache, so there is nothing to own
        return _by_rows(sharing, workers)
    best = _cheapest_for(workers, sharing, cost)
    if tuning.workers or workers == 1:
        return best
    while best.workers > 3 and cost(smaller := _cheapest_for(best.workers // 2, sharing, cost)) < cost(best):
        best = smaller
    return min(_by_rows(sharing, 1), best, key=cost)


def _by_rows(sharing: Sharing, workers: int) -> Strategy:
    machine = sharing.machine
    row = sum(node.size for phase in sharing.phases for node in phase.stores if node.batched) * machine.item_bytes
    block_rows = _block_rows(sharing.rows, workers, machine.profile.tuning.block_rows)
    return Strategy((By.ROWS,), workers, min(block_rows, max(MOST_BLOCK_BYTES // (row + 1), 1)))


def _cheapest_for(workers: int, sharing: Sharing, cost: Callable[[Strategy], float]) -> Strategy:
    """Starts from sharing the rows, and makes the one change that gains most until none does."""
    best, by_weights = _by_rows(sharing, workers), sharing.machine.profile.tuning.split_products
    if workers == 1 or len(sharing.phases) > MOST_PHASES:
        return best
    dimensions = sharing.heaviest_dimensions(workers)
    if by_weights:
        return replace(best, order=(*dimensions[::2], By.TILES, By.ROWS_AND_THEIR_SUMS))
    ways = [*dimensions[:MOST_DIMENSIONS], By.TILES] if by_weights is None else []
    while cost(better := min(_neighbours(best, ways, sharing), key=cost)) < cost(best):
        best = better
    return best


def _neighbours(strategy: Strategy, ways: list[Hashable], sharing: Sharing) -> Iterator[Strategy]:
    *owned, rows = strategy.order
    yield replace(strategy, order=(*owned, By.ROWS_AND_THEIR_SUMS))
    yield from (replace(strategy, order=(*owned, by, rows)) for by in ways if by not in owned)
    if sharing.rows <= FEWEST_BLOCK_ROWS:  # as one block, a few rows read each weight only once
        yield replace(strategy, block_rows=_by_rows(sharing, 1).block_rows)


def _block_rows(rows: int, workers: int, chosen: int | None) -> int:
    blocks = min(workers * ceil_div(rows, workers * MOST_BLOCK_ROWS), max(2, ceil_div(rows, FEWEST_BLOCK_ROWS)), rows)
    return min(chosen or ceil_div(rows, blocks), MOST_BLOCK_ROWS)
