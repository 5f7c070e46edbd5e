"""Plans a routine for a CPU, after a search for the cheapest way to share it out among the cores."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from backpass.compiler.ir.program import Routine
from backpass.compiler.targets.opencl.cpu.blocks import FEWEST_LINES, MOST_LINES, block_rows, lines_per_row
from backpass.compiler.targets.opencl.cpu.sharing import TILES, Along, Sharing, Strategy, Way
from backpass.compiler.targets.opencl.cpu.strips import in_strips
from backpass.compiler.targets.opencl.cpu.tiles import Tiling, tiling
from backpass.compiler.targets.opencl.cpu.zeros import zeros_to_skip
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.phases.layout import LOAD, MULTIPLY_ADD, Lanes, lay_out
from backpass.compiler.targets.opencl.phases.phase import Phase
from backpass.compiler.targets.opencl.planning.memory import allocate
from backpass.compiler.targets.opencl.planning.plan import Plan
from backpass.compiler.targets.opencl.planning.tasks import Team
from backpass.compiler.targets.opencl.planning.waves import in_waves
from backpass.compiler.targets.opencl.profile import Machine, ceil_div

# In the cycles that the layout counts.
WORTH_A_WORKER = 4_000
CYCLES_PER_SECOND = 1e9  # slow, since it only bounds the first run of steps
SHORT_LOOPS = 1.2  # what a product loses when its lanes hold terms
SKIPPING = 0.8  # what is left of a product that may skip zeros, on a guess
ROW_FOR_A_WORKER = 25_000_000  # multiply-adds; with so many, even one row is shared out
# These keep the search quick.
MOST_DIMENSIONS = 6
MOST_PHASES = 400


class CpuPrices:
    folding: float = 2
    turning: float | None = None

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    def multiply_add(self, phase: Phase, lanes: Lanes, is_reused: bool) -> float:
        each = MULTIPLY_ADD if is_reused else LOAD + MULTIPLY_ADD
        if lanes.summed is not None:
            return each * SHORT_LOOPS if is_reused else each
        return each if zeros_to_skip(phase, lanes.axis, self.machine) is None else each * SKIPPING


def usual_rows(machine: Machine, lines: int = 1) -> int:
    """Two blocks for each core, unless a single row has work for all."""
    team = MOST_LINES * machine.profile.workers
    return 1 if lines >= team else ceil_div(2 * team, lines)


def plan(routine: Routine, phases: list[Phase], machine: Machine) -> Plan[Tiling]:
    is_heavy = sum(phase.multiply_adds(1) for phase in phases) > ROW_FOR_A_WORKER * machine.profile.workers
    lines = lines_per_row(phases)
    rows = routine.batch or (1 if is_heavy and lines >= FEWEST_LINES else usual_rows(machine, lines))
    laid_out, layouts = lay_out(phases, machine, CpuPrices(machine), rows)
    sharing = Sharing(laid_out, layouts, machine, rows)
    strategy = _cheapest(sharing, trains=bool(routine.writes))
    tasks = sharing.tasks(strategy)
    seconds = sum(task.total_cycles for task in tasks) / strategy.workers / CYCLES_PER_SECOND
    team, waves = Team(strategy.workers, strategy.block_rows, seconds), in_waves(tasks)
    waves = replace(waves, waves=[in_strips(wave, sharing, team) for wave in waves.waves])
    memory = allocate(waves, layouts, machine, team)
    tilings = {task: tiling(task, memory, machine, team) for task in waves.tasks}
    return Plan(routine, machine, rows, team, waves, memory, tilings)


def _cheapest(sharing: Sharing, trains: bool) -> Strategy:
    """Halves the team while that gains, and tries one worker too."""
    profile, cost = sharing.machine.profile, cache(sharing.cycles)
    tuning, cycles = profile.tuning, sum(lanes.cycles * phase.rounds for phase, lanes in sharing.phases.items())
    workers = max(1, min(profile.workers, tuning.workers or int(cycles / WORTH_A_WORKER)))
    # Weights that never change are in every core's cache, so there is nothing to own while there are rows for all.
    if not trains and sharing.rows >= workers:
        return _by_rows(sharing, workers)
    best = _cheapest_for(workers, sharing, cost)
    if tuning.workers or workers == 1:
        return best
    while best.workers > 3 and cost(smaller := _cheapest_for(best.workers // 2, sharing, cost)) < cost(best):
        best = smaller
    return min(_by_rows(sharing, 1), best, key=cost)


def _by_rows(sharing: Sharing, workers: int) -> Strategy:
    rows = block_rows(list(sharing.phases), sharing.rows, workers, sharing.machine)
    return Strategy((Along(ROWS, with_sums=False),), workers, rows)


def _cheapest_for(workers: int, sharing: Sharing, cost: Callable[[Strategy], float]) -> Strategy:
    """Starts from sharing the rows, and makes the one change that gains most until none does."""
    best, by_weights = _by_rows(sharing, workers), sharing.machine.profile.tuning.split_products
    if workers == 1 or len(sharing.phases) > MOST_PHASES:
        return best
    dimensions = [Along(dimension) for dimension in sharing.heaviest_dimensions(workers)]
    if by_weights:
        return replace(best, order=(*dimensions[::2], TILES, Along(ROWS)))
    ways: list[Way] = [*dimensions[:MOST_DIMENSIONS], TILES] if by_weights is None else []
    ways += [Along(way.dimension, False) for way in ways if way and way.dimension in sharing.like_rows]
    as_one_block = _by_rows(sharing, 1).block_rows if sharing.rows <= FEWEST_LINES else best.block_rows
    while cost(better := min(_neighbours(best, ways, as_one_block), key=cost)) < cost(best):
        best = better
    return best


def _neighbours(strategy: Strategy, ways: list[Way], as_one_block: int) -> Iterator[Strategy]:
    *owned, rows = strategy.order
    yield replace(strategy, order=(*owned, Along(ROWS)))
    yield from (replace(strategy, order=(*owned, way, rows)) for way in ways if way not in owned)
    yield replace(strategy, block_rows=as_one_block)  # a few rows then read each weight only once
