"""Shares each phase out along the first of some dimensions that it has, and estimates what a step then costs."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from enum import Enum

from backpass.compiler.ir.node import Node
from backpass.compiler.opencl_target.cpu.accesses import Access, Accesses, accesses_of, dimensions, flattened
from backpass.compiler.opencl_target.phase import ROWS, Phase, Split
from backpass.compiler.opencl_target.primitives import Partial, squeezed
from backpass.compiler.opencl_target.profile import Machine, ceil_div
from backpass.compiler.opencl_target.vectorise import Place, place_of
from backpass.compiler.opencl_target.waves import Waves

# In the cycles that `vectorise` counts.
WORTH_SPLITTING = 500
WAVE = 2500
CROSSING = 24  # for a cache line that one core writes and another reads
RELOADING = 1.5  # a vector of weights, for one more block of rows
LINE_BYTES = 64
WORTH_A_WAVE = 20_000


class By(Enum):
    """What a step may be shared out by, beside the dimensions of its values."""

    ROWS = "blocks of rows"
    ROWS_AND_THEIR_SUMS = "blocks of rows, each part summing over its own"
    TILES = "the tiles of large products"


@dataclass(frozen=True)
class Strategy:
    order: tuple[Hashable, ...]
    workers: int
    block_rows: int


class Sharing:
    def __init__(self, phases: list[Phase], machine: Machine, rows: int) -> None:
        self.phases, self.machine, self.rows = phases, machine, rows
        self.accesses = {phase: accesses_of(phase) for phase in phases}
        self.dimension = dimensions(self.accesses)

    def heaviest_dimensions(self, parts: int) -> list[Hashable]:
        cycles: dict[Hashable, float] = {}
        for (phase, axis), dimension in self.dimension.items():
            if phase.is_product and self._can_own(phase, axis, parts):
                cycles[dimension] = cycles.get(dimension, 0) + phase.total_cycles
        return sorted(cycles, key=lambda dimension: -cycles[dimension])

    def _can_own(self, phase: Phase, axis: int, parts: int) -> bool:
        return phase.extents[axis] > (parts - 1) * self.machine.widest_panel

    def shared_out(self, strategy: Strategy) -> dict[Phase, Accesses]:
        """New phases, with what each touches."""
        result: dict[Phase, Accesses] = {}
        for phase, accesses in self.accesses.items():
            split, axis = self._split(phase, strategy, may_sum=True)
            if axis in phase.reduced_axes:
                first, second = _halves(phase, accesses, strategy.workers)
                result |= [_placed(*first, split, axis), _placed(*second, *self._split(phase, strategy, may_sum=False))]
            else:
                result |= [_placed(phase, accesses, split, axis)]
        return result

    def _split(self, phase: Phase, strategy: Strategy, may_sum: bool) -> tuple[Split, int | None]:
        is_scatter = bool(phase.reduction and phase.reduction.is_scatter)
        axes = [*range(len(phase.extents if may_sum else phase.shape))]
        for by in strategy.order if strategy.workers > 1 and not is_scatter else ():
            if by is By.TILES and may_sum and phase.is_product and phase.shape and phase.cycles > WORTH_A_WAVE:
                return "tiles", None
            if by in (By.ROWS, By.ROWS_AND_THEIR_SUMS) and phase.batched:
                break
            if by is By.ROWS_AND_THEIR_SUMS and may_sum and ROWS in phase.reduced_axes:
                return "ranges", ROWS
            for axis in axes:
                if self.dimension[phase, axis] == by and self._can_own(phase, axis, strategy.workers):
                    return "ranges", axis
        if phase.batched:
            return "blocks", ROWS
        cycles = phase.cycles if may_sum else phase.finishing + strategy.workers * phase.vectors
        return "tiles" if strategy.workers > 1 and phase.shape and cycles > WORTH_SPLITTING else "alone", None

    def cycles(self, strategy: Strategy) -> float:
        phases = self.shared_out(strategy)
        work = sum(self._work(phase, strategy) * phase.rounds for phase in phases)
        if strategy.workers == 1:
            return work
        return work + WAVE * Waves(list(phases)).per_step + CROSSING * self._crossing_lines(phases, strategy)

    def _work(self, phase: Phase, strategy: Strategy) -> float:
        """The cycles of the worker that has most."""
        blocks = ceil_div(self.rows, strategy.block_rows)
        cycles = phase.cycles
        if phase.is_product and phase.batched and not phase.partial:
            cycles += blocks * RELOADING * math.prod(phase.extents) / self.machine.lanes
        if phase.split_axis == ROWS:
            return cycles * ceil_div(blocks, strategy.workers) / blocks
        if phase.split_axis is not None:
            length = phase.extents[phase.split_axis]
            return cycles * max(self.machine.shares(length, strategy.workers)) / length
        return cycles / strategy.workers if phase.split == "tiles" else cycles

    def _crossing_lines(self, phases: dict[Phase, Accesses], strategy: Strategy) -> float:
        """How many cache lines one worker reads that another has written."""
        workers, is_one_block = strategy.workers, strategy.block_rows >= self.rows
        writers = {place_of(each.node): (phase, each) for phase, kinds in phases.items() for each in kinds.stores}
        fetched: dict[Place, dict[Hashable, float]] = {}
        for phase, kinds in phases.items():
            for access in (*kinds.terms, *kinds.others):
                if (place := place_of(access.node)) not in writers:
                    continue
                writer, stored = writers[place]
                theirs, ours = _share(writer, stored, is_one_block), _share(phase, access, is_one_block)
                if isinstance(access.node.op, Partial):
                    share = (workers - 1) / (1 if ours == "alone" else workers)
                elif theirs == ours and ours is not None:
                    continue
                else:
                    share = 1 if ours in (None, "alone") else 1 / workers
                    share *= 1 if theirs == "alone" else 1 - 1 / workers
                rounds = phase.rounds if writer.loop else 1
                fetched.setdefault(place, {})[ours] = share * self._lines(access.node) * rounds
        # What is read whole is then at hand for any other reader.
        return sum(ways.get(None) or sum(ways.values()) for ways in fetched.values())

    def _lines(self, node: Node) -> float:
        *others, last = squeezed(node.shape) or (1,)
        elements = math.prod(others) * (max(last, self.machine.lanes) if node.size > 1 else 1)
        return max(1, elements * (self.rows if node.batched else 1) * self.machine.item_bytes / LINE_BYTES)


def _share(phase: Phase, access: Access, is_one_block: bool) -> Hashable:
    """The axis of a value along which each worker has its own piece. Tiles come close to having one."""
    if phase.split == "alone" or (is_one_block and phase.split_axis == ROWS):
        return "alone"
    axis = phase.vector_axis if phase.split == "tiles" else phase.split_axis
    return None if axis is None else access.axes.get(axis)


def _halves(phase: Phase, accesses: Accesses, parts: int) -> list[tuple[Phase, Accesses]]:
    """Each part reduces its own terms. A second phase combines their results, and has the epilogue."""
    assert phase.reduction
    total = phase.reduction.node
    name = next((node.name or node.hint for node in phase.nodes if node.name or node.hint), "sum")
    partial = Node(Partial(), (total,), total.shape, hint=f"{name}_part")
    partial.origin = total.origin
    access = Access(partial, {axis: axis for axis in phase.output_axes})
    first = replace(phase, nodes=[partial], stores=[partial], cycles=phase.cycles - phase.finishing + phase.vectors)
    second = replace(phase, partial=partial, cycles=phase.finishing + parts * phase.vectors)
    return [(first, Accesses(accesses.terms, [], [access])), (second, accesses._replace(terms=[access]))]


def _placed(phase: Phase, accesses: Accesses, split: Split, axis: int | None) -> tuple[Phase, Accesses]:
    reads = {each.node: phase.reads.get(each.node, True) for each in (*accesses.terms, *accesses.others)}
    owned: dict[Hashable, int | None] = {}
    for each in flattened(accesses):
        place, is_whole = place_of(each.node), axis is None or isinstance(each.node.op, Partial)
        own = None if is_whole else each.axes.get(axis or 0)
        owned[place] = own if owned.get(place, own) == own else None
    return replace(phase, split=split, split_axis=axis, reads=reads, owned=owned), accesses
