"""Cuts a block's work into pieces whose values stay in a core's cache: of its rows, or of a long axis within a row."""

import math
from dataclasses import replace
from itertools import groupby

from backpass.compiler.targets.opencl.cpu.blocks import MOST_LINES
from backpass.compiler.targets.opencl.cpu.sharing import Sharing
from backpass.compiler.targets.opencl.lowering.primitives import Place, place_of
from backpass.compiler.targets.opencl.phases.dimensions import own_axes
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.planning.tasks import Strip, Task, Team
from backpass.compiler.targets.opencl.profile import ceil_div, shares

ENOUGH_LINES = 48  # in a piece, to pay for loading a product's weights or totals
WORTH_CUTTING = 96  # lines
PIECE_BYTES = 2**16  # of one value
MOST_PIECE_ROWS = 4  # that one task may force on its neighbours


def in_strips(wave: list[Task], sharing: Sharing, team: Team) -> list[Task]:
    """Neighbouring tasks finish one piece before any starts the next."""
    tasks: list[Task] = []
    for can_cut, run in groupby(wave, lambda task: _least_rows(task) <= MOST_PIECE_ROWS):
        together = list(run)
        tasks += _by_rows(together, sharing, team) if can_cut else together
    return _along_axes(tasks, sharing, team)


def _least_rows(task: Task) -> float:
    """That it can take at a time with no loss."""
    phase = task.phase
    if task.split != "blocks" or phase.loop or phase.is_scatter or ROWS in (task.lanes.axis, task.lanes.summed):
        return math.inf
    if task.accumulates:
        return ceil_div(ENOUGH_LINES, phase.size(phase.reduced_axes))
    groups = phase.groups(None) if phase.is_product else None
    return ceil_div(ENOUGH_LINES, phase.size(groups.batch + groups.m)) if groups else 1


def _by_rows(tasks: list[Task], sharing: Sharing, team: Team) -> list[Task]:
    row = max((access.node.size for task in tasks for access in task.phase.accesses if access.node.batched), default=1)
    fitting, least = PIECE_BYTES // (row * sharing.machine.item_bytes), max(map(_least_rows, tasks))
    lengths = [n for n in range(1, team.block_rows // 2 + 1) if team.block_rows % n == 0 and n >= least]
    if not lengths or 2 * fitting > team.block_rows or not any(task.phase.is_product for task in tasks):
        return tasks
    length = max(length for length in lengths if length <= max(fitting // 2, lengths[0]))
    strip = Strip(length, team.block_rows // length)
    return [replace(task, granule=length, strip=strip, strip_axis=ROWS) for task in tasks]


def _along_axes(wave: list[Task], sharing: Sharing, team: Team) -> list[Task]:
    """A strip goes on while no piece needs another."""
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
    if phase.loop or phase.is_scatter or not phase.batched or task.splits_its_sum or task.strip:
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
