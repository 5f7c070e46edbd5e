"""Plans a routine for a GPU: which phases stay in the work-group that has their block, and which are spread out."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from backpass.compiler.ir.program import Routine
from backpass.compiler.targets.opencl.gpu.tiles import GroupTile, best_tile
from backpass.compiler.targets.opencl.lowering.primitives import is_exchanged
from backpass.compiler.targets.opencl.phases.dimensions import Dimensions
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.phases.layout import LOAD, MULTIPLY_ADD, Lanes, lay_out
from backpass.compiler.targets.opencl.phases.phase import Phase
from backpass.compiler.targets.opencl.planning.memory import allocate
from backpass.compiler.targets.opencl.planning.plan import Plan
from backpass.compiler.targets.opencl.planning.tasks import Strip, Task, Team
from backpass.compiler.targets.opencl.planning.waves import WITHOUT_WAITING, in_waves
from backpass.compiler.targets.opencl.profile import Machine, ceil_div

# In one compute unit's cycles.
LAUNCH = 6000
CYCLES_PER_SECOND = 2e8  # slow, since it bounds the length of a launch on the slowest of devices
LONGEST_LAUNCH = CYCLES_PER_SECOND  # half of a display watchdog's two seconds
LEAST_GAIN = 0.005  # of a step, for one more launch: these costs are too rough to promise less
MOST_BLOCK_ROWS = 64
MOST_DIMENSIONS = 3  # that are tried as blocks


class GpuPrices:
    folding: float = 8
    turning: float | None = MULTIPLY_ADD / 4  # an operand is turned, or masked, on its way through local memory

    def multiply_add(self, phase: Phase, lanes: Lanes, is_reused: bool) -> float:
        return MULTIPLY_ADD if is_reused and lanes.summed is None else LOAD + MULTIPLY_ADD


class _Placed(NamedTuple):
    task: Task
    tile: GroupTile
    cycles: float


def usual_rows(machine: Machine) -> int:
    return 32 * machine.profile.workers


def plan(routine: Routine, phases: list[Phase], machine: Machine) -> Plan[GroupTile]:
    rows, units, tuning = routine.batch or usual_rows(machine), machine.profile.workers, machine.profile.tuning
    laid_out, layouts = lay_out(phases, machine, GpuPrices(), rows)
    block_rows = tuning.block_rows or min(MOST_BLOCK_ROWS, 2 ** math.ceil(math.log2(ceil_div(rows, units))))
    placing = _Placing(laid_out, Dimensions(laid_out), machine, rows, block_rows)
    placed = min((placing.in_launches(*cut) for cut in [(None, None), *placing.cuts()]), key=_cycles_with_waves)
    launches = sum(each.task.phase.rounds for each in placed if each.task.split == "tiles" and each.task.phase.batched)
    cycles = sum(each.tile.cycles * each.task.phase.rounds for each in placed) + (launches + 3) * LAUNCH
    team = Team(max(units, 2), block_rows, cycles / CYCLES_PER_SECOND)
    alone = [placing.alone(phase) for phase in laid_out]
    in_one_group = sum(each.cycles for each in alone)
    fits_one_group = in_one_group < cycles and any(phase.writes_variables for phase in laid_out)
    must_pause = in_one_group > LONGEST_LAUNCH or any(is_exchanged(node) for phase in laid_out for node in phase.writes)
    if not must_pause and (tuning.workers == 1 if tuning.workers else fits_one_group):
        placed, team = alone, Team(1, rows, in_one_group / CYCLES_PER_SECOND)
    waves = in_waves(each.task for each in placed)
    memory = allocate(waves, layouts, machine, team)
    return Plan(routine, machine, rows, team, waves, memory, {each.task: each.tile for each in placed})


def _cycles_with_waves(placed: list[_Placed]) -> float:
    return sum(each.cycles for each in placed) + LAUNCH * in_waves(each.task for each in placed).per_step


@dataclass(frozen=True)
class _Placing:
    phases: Mapping[Phase, Lanes]
    dimensions: Dimensions
    machine: Machine
    rows: int
    block_rows: int

    def cuts(self) -> list[tuple[Hashable, Strip]]:
        """Where the rows are too few for the units, an outer axis can be cut into blocks too, such as the tokens."""
        wanted = self.machine.profile.workers // ceil_div(self.rows, self.block_rows)
        lengths: dict[Hashable, int] = {}
        for phase in sorted(self.phases, key=lambda phase: -self.phases[phase].cycles):
            for axis in self._cuttable(phase):
                if axis != self.phases[phase].axis:
                    lengths.setdefault(self.dimensions.of(phase, axis), phase.extents[axis])
        cuts = []
        for dimension, length in list(lengths.items())[:MOST_DIMENSIONS]:
            even = [pieces for pieces in range(2, min(wanted, length) + 1) if length % pieces == 0]
            cuts += [(dimension, Strip(length // pieces, pieces)) for pieces in even[-2:]]
        return cuts

    def in_launches(self, dimension: Hashable, strip: Strip | None) -> list[_Placed]:
        spread = {phase: self._spread(phase) for phase in self.phases}
        worth_a_launch = max(LAUNCH, LEAST_GAIN * sum(each.tile.cycles for each in spread.values()))
        by_choice, placed = self.machine.profile.tuning.split_products, {}
        for phase in self.phases:
            local = self._in_blocks(phase, dimension, strip) if phase.batched else self.alone(phase)
            # A phase of its own costs a launch, but updates all run side by side in the last one.
            is_update = not phase.batched and phase.writes_variables and phase.reduction
            is_spread = spread[phase].cycles + worth_a_launch * phase.rounds * (not is_update) < local.cycles
            if phase.batched and phase.is_product and by_choice is not None:
                is_spread = by_choice
            placed[phase] = spread[phase] if is_spread else local
        return list((placed | {phase: spread[phase] for phase in _breaks_in_loops(placed)}).values())

    def alone(self, phase: Phase) -> _Placed:
        return self._placed(Task(phase, self.phases[phase], "alone"), {ROWS: self.rows}, 1)

    def _spread(self, phase: Phase) -> _Placed:
        return self._placed(Task(phase, self.phases[phase], "tiles"), {ROWS: self.rows}, self.machine.profile.workers)

    def _in_blocks(self, phase: Phase, dimension: Hashable, strip: Strip | None) -> _Placed:
        lanes, sizes, blocks = self.phases[phase], {ROWS: self.block_rows}, ceil_div(self.rows, self.block_rows)
        task = Task(phase, lanes, "blocks", ROWS)
        axes = [axis for axis in self._cuttable(phase) if self.dimensions.of(phase, axis) == dimension]
        if strip and axes and phase.extents[axis := axes[0]] == strip.length * strip.pieces:
            task = Task(phase, lanes, "blocks", axis, strip=strip, strip_axis=axis)
            sizes[axis], blocks = strip.length, blocks * strip.pieces
        return self._placed(task, sizes, 1, ceil_div(blocks, self.machine.profile.workers))

    def _placed(self, task: Task, sizes: Mapping[int, int], units: int, turns: int = 1) -> _Placed:
        tile = best_tile(task.phase, task.lanes, sizes, units, self.machine)
        return _Placed(task, tile, tile.cycles * turns * task.phase.rounds)

    @staticmethod
    def _cuttable(phase: Phase) -> range:
        return range(len(phase.shape) if phase.batched and not (phase.loop or phase.is_scatter) else 0)


def _breaks_in_loops(placed: Mapping[Phase, _Placed]) -> list[Phase]:
    """Loops whose parts never meet stay inside one launch. If that could wake a watchdog, each spreads one phase."""
    loops = [list(phases) for outermost, phases in groupby(placed, lambda phase: phase.nest[:1]) if outermost]
    inside = [phases for phases in loops if {placed[phase].task.split for phase in phases} in WITHOUT_WAITING]
    if sum(placed[phase].cycles for phases in inside for phase in phases) <= LONGEST_LAUNCH:
        return []
    return [max(phases, key=lambda phase: placed[phase].cycles) for phases in inside]
