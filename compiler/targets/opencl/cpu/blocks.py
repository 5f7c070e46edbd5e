"""Cuts the work into blocks whose values stay in a core's cache: of rows, and of any long axis within a row.

A line is what one step along a product's M group takes: a row of a dense layer, or one token of one row.
"""

from collections.abc import Sequence
from dataclasses import replace

from backpass.compiler.targets.opencl.cpu.sharing import Sharing
from backpass.compiler.targets.opencl.lowering.primitives import Place, place_of
from backpass.compiler.targets.opencl.phases.dimensions import own_axes
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.phases.phase import Phase
from backpass.compiler.targets.opencl.planning.tasks import Strip, Task, Team
from backpass.compiler.targets.opencl.profile import Machine, ceil_div, shares

# Enough lines to reuse each weight many times, and few enough that a block's values stay in the cache.
MOST_LINES = 64
FEWEST_LINES = 16
WORTH_CUTTING = 96
# A block takes all its memory however few rows it is given, so wide rows get short blocks.
MOST_BLOCK_BYTES = 2**25
HEAVY = 0.05  # of a row's multiply-adds


def lines_per_row(phases: Sequence[Phase]) -> int:
    """In the heavy product that has fewest, and so needs most rows to pay for loading its weights."""
    products = [phase for phase in phases if phase.batched and phase.is_product]
    least = HEAVY * sum(phase.multiply_adds(1) for phase in products)
    heavy = [(phase, phase.groups(None)) for phase in products if phase.multiply_adds(1) >= least]
    return min((phase.size(groups.batch + groups.m) for phase, groups in heavy), default=1)


def block_rows(phases: Sequence[Phase], rows: int, workers: int, machine: Machine) -> int:
    most, fewest = (ceil_div(lines, lines_per_row(phases)) for lines in (MOST_LINES, FEWEST_LINES))
    blocks = min(workers * ceil_div(rows, workers * most), max(2, ceil_div(rows, fewest)), rows)
    row = sum(node.size for phase in phases for node in phase.writes if node.batched) * machine.item_bytes
    chosen = machine.profile.tuning.block_rows or ceil_div(rows, blocks)
    return min(chosen, MOST_LINES, max(MOST_BLOCK_BYTES // (row + 1), 1))


def in_strips(wave: list[Task], sharing: Sharing, team: Team) -> list[Task]:
    """Neighbouring tasks go through a long axis together, a piece at a time, while no piece needs another."""
    tasks: list[Task] = []
    strip: _OpenStrip | None = None
    for task in wave:
        joined = strip and strip.joined(task)
        if not joined:
            strip = _strip_for(task, sharing, team)
            joined = strip and strip.joined(task)
        tasks.append(joined or task)
    return tasks


class _OpenStrip:
    def __init__(self, strip: Strip, first: Task, axis: int, sharing: Sharing) -> None:
        self.strip, self.split, self.sharing = strip, first.split, sharing
        self.dimension, self.extent = sharing.dimensions.of(first.phase, axis), first.phase.extents[axis]
        self.touched: dict[Place, int | None] = {}  # and along which of its axes, if always the same
        self.written: set[Place] = set()

    def joined(self, task: Task) -> Task | None:
        if task.split != self.split:
            return None
        for axis in _cuttable(task):
            touched, written = own_axes(task.phase, axis), set(map(place_of, task.phase.writes))
            shared = touched.keys() & self.touched.keys() & (written | self.written)
            stays_in_its_piece = all(touched[place] == self.touched[place] is not None for place in shared)
            is_ours = (self.sharing.dimensions.of(task.phase, axis), task.phase.extents[axis]) == (
                self.dimension,
                self.extent,
            )
            if is_ours and stays_in_its_piece:
                self.touched |= {at: own if self.touched.get(at, own) == own else None for at, own in touched.items()}
                self.written |= written
                return replace(task, granule=self.sharing.granule(self.dimension), strip=self.strip, strip_axis=axis)
        return None


def _cuttable(task: Task) -> list[int]:
    phase = task.phase
    if phase.loop or phase.is_scatter or not phase.batched or task.splits_its_sum:
        return []
    return [axis for axis in range(len(phase.shape)) if task.split == "blocks" or task.axis == axis != ROWS]


def _strip_for(task: Task, sharing: Sharing, team: Team) -> _OpenStrip | None:
    phase, lanes = task.phase, task.lanes
    across = phase.groups(lanes.axis).n if phase.is_product else []
    lines = [axis for axis in range(len(phase.shape)) if axis not in (lanes.axis, *across)]
    if not lines or lines[0] not in _cuttable(task):
        return None
    granule, inner = sharing.granule(sharing.dimensions.of(phase, lines[0])), phase.size(lines[1:])
    length = max(shares(phase.extents[lines[0]], team.workers if task.split == "ranges" else 1, granule))
    piece = ceil_div(length, ceil_div(length * inner, MOST_LINES) * granule) * granule
    if length * inner <= WORTH_CUTTING or piece >= length:
        return None
    return _OpenStrip(Strip(piece, ceil_div(length, piece)), task, lines[0], sharing)
