"""A phase, with how its work is shared out."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from backpass.compiler.targets.opencl.lowering.primitives import Place
from backpass.compiler.targets.opencl.phases.dimensions import own_axes
from backpass.compiler.targets.opencl.phases.layout import Lanes
from backpass.compiler.targets.opencl.phases.phase import Phase

#: Each part of a step takes whole blocks; a range of one axis, the same in every phase; or some of the tiles.
#: Or one part does it all. Within a wave, tasks run in this order.
Split = Literal["blocks", "ranges", "tiles", "alone"]


@dataclass(frozen=True, eq=False)
class Strip:
    """Tasks that cut one dimension into pieces, and all finish a piece before any starts the next."""

    length: int  # of a piece
    pieces: int


@dataclass(frozen=True, eq=False)
class Task:
    phase: Phase
    lanes: Lanes
    split: Split
    axis: int | None = None  # the loop axis along which parts have different blocks or ranges
    granule: int = 1  # elements of a range or a piece that stay together
    strip: Strip | None = None
    strip_axis: int | None = None

    @cached_property
    def owned(self) -> dict[Place, int | None]:
        """By place, the axis along which each part touches only its own elements."""
        return own_axes(self.phase, self.axis)

    @cached_property
    def in_pieces(self) -> dict[Place, int | None]:
        """Likewise, for the pieces of its strip."""
        return own_axes(self.phase, self.strip_axis)

    @property
    def splits_its_sum(self) -> bool:
        return self.axis in self.phase.reduced_axes

    @property
    def accumulates(self) -> bool:
        """Whether it sums over the rows a block at a time, while the block's values are still in the cache."""
        return self.split == "blocks" and self.splits_its_sum

    @property
    def total_cycles(self) -> float:
        return self.lanes.cycles * self.phase.rounds


@dataclass(frozen=True)
class Team:
    workers: int  # a CPU's step has a part for each, however many of them run it
    block_rows: int
    seconds_per_step: float  # a rough guess, to size the first run of steps
