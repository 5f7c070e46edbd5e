"""The loops around a phase's statements.

`i0, i1...` count tiles along the result's axes, and `ir` along the rows; `m` and `v` are the element and the vector
within a tile; `k0, k1...` and `kr` run along the reduced axes.
"""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum, auto

from backpass.compiler.ir.index import Index
from backpass.compiler.ir.sums import LONGEST_PLAIN_SUM
from backpass.compiler.opencl_target.cpu.vectors import VectorStatements
from backpass.compiler.opencl_target.memory import Memory
from backpass.compiler.opencl_target.phase import ROWS, Operand, Phase, Point
from backpass.compiler.opencl_target.primitives import without_unit_axes
from backpass.compiler.opencl_target.profile import Machine, ceil_div
from backpass.compiler.opencl_target.statements import Lines, Statements
from backpass.compiler.opencl_target.vectorise import place_of

RUN = 64  # terms of a long sum that are added in a register, before they join its total
MOST_PLAIN_RUNS = 256


class Summing(Enum):
    PLAIN = auto()
    IN_RUNS = auto()
    COMPENSATED = auto()  # in runs, whose total keeps what rounding leaves out

    def start(self, code: Lines, type: str, totals: str, count: int) -> None:
        if self is Summing.COMPENSATED:
            code.add(f"{type} lost[{count}];")
        if self is not Summing.PLAIN:
            lost = "lost[slot] = " * (self is Summing.COMPENSATED)
            code.add(f"for (int slot = 0; slot < {count}; slot++) {totals}[slot] = {lost}0;")

    def ending(self, type: str, totals: str, slot: object, run: str) -> str:
        """What takes a run's result over."""
        if self is Summing.COMPENSATED:
            return f"lost[{slot}] += {run}; CARRY({type}, {totals}[{slot}], lost[{slot}])"
        return f"{totals}[{slot}] {'=' if self is Summing.PLAIN else '+='} {run};"


def steps_in(length: str, step: int) -> str:
    return (
        str(ceil_div(int(length), step))
        if length.isdigit()
        else f"({length} + {step - 1}) / {step}"
        if step > 1
        else length
    )


@dataclass
class Nest:
    phase: Phase
    tile: tuple[int, int]
    memory: Memory
    machine: Machine
    code: Lines

    @property
    def lane(self) -> Index:
        return Index.variable("lane", self.machine.lanes)

    def statements(self, axis: int | None, point: Point) -> Statements:
        """For vectors along an axis, where the point counts in vectors; with no axis, for scalars."""
        arguments = self.phase, self.memory, self.machine, self.code
        made = Statements(*arguments) if axis is None else VectorStatements(*arguments, self.valid(axis, point[axis]))
        if (owned := self.phase.split_axis) not in (None, ROWS):
            first_panels = sum(self.lengths(owned)[:-1]) // self.machine.widest_panel + 1
            made.origin = {owned: Index.variable("own", first_panels) * self.machine.widest_panel}
        return made

    def enter_range(self) -> None:
        """Along the axis that it owns a range of, a part counts from the start of that range."""
        if (axis := self.phase.split_axis) is not None and axis != ROWS:
            length, panel = self.phase.extents[axis], self.machine.widest_panel
            own, after = (f"SHARE({ceil_div(length, panel)}, {part})" for part in ("part", "part + 1"))
            self.code.add(f"const int own = {own}, owned = min({after} * {panel}, {length}) - own * {panel};")

    def lengths(self, axis: int) -> list[int]:
        """Those that an axis may have, in one call."""
        if axis == ROWS:
            return [self.memory.block_rows]
        return self.machine.shares(self.phase.extents[axis], self.memory.parts if axis == self.phase.split_axis else 1)

    def length(self, axis: int) -> int:
        return max(self.lengths(axis))

    def here(self, axis: int) -> str:
        """Its length in this call."""
        return "count" if axis == ROWS else "owned" if len(set(self.lengths(axis))) > 1 else str(self.length(axis))

    def units(self, axis: int, lanes_axis: int | None) -> tuple[int, str]:
        """How many elements or vectors an axis has: at most, and in this call."""
        step = self.machine.lanes if axis == lanes_axis else 1
        return ceil_div(self.length(axis), step), steps_in(self.here(axis), step)

    def valid(self, axis: int, vector: Index) -> str:
        """How many lanes of this vector lie inside the axis."""
        lanes, here = self.machine.lanes, self.here(axis)
        if axis != ROWS and self.phase.extents[axis] % lanes == 0:
            return str(lanes)
        if here.isdigit() and not vector.terms:
            return str(min(lanes, int(here) - vector.offset * lanes))
        return f"min(LANES, {here} - ({vector * lanes}))"

    def clamped(self, index: Index, axis: int, lanes_axis: int | None) -> Index:
        """A block has room for all its rows, but past a part's range lies another's."""
        most, here = self.units(axis, lanes_axis)
        if axis == ROWS or here.isdigit():
            return index.clamped(most)
        return Index.of(f"min({index}, {here} - 1)", 0, most - 1, index.variables)

    def with_lanes(self, point: Point, axis: int | None) -> dict[int, Index]:
        return {a: index * self.machine.lanes + self.lane if a == axis else index for a, index in point.items()}

    def inside(self, corner: Point, axis: int | None, offset: int) -> dict[int, Index]:
        """A point of the tile. One past a ragged edge repeats the last, and its result is never used."""
        if axis is None:
            return dict(corner)
        along = self.phase.vector_axis
        size, step = self.tile[axis == along], self.machine.lanes if axis == along else 1
        is_inside = all(not 0 < ceil_div(length, step) % size <= offset for length in self.lengths(axis))
        index = corner[axis] + offset
        return {**corner, axis: index if is_inside else self.clamped(index, axis, along)}

    def stored_along(self, operand: Operand) -> int | None:
        """The loop axis along which an operand's elements lie together, if it is a stored array."""
        home = self.memory.homes.get(place_of(without_unit_axes(operand.node)))
        if home is None or home.vector_axis is None or home.vector_axis == ROWS:
            return None
        return [axis for axis in operand.axes if axis is not None][home.vector_axis]

    @contextmanager
    def each_block(self) -> Iterator[None]:
        own = "SHARE(now->blocks, part)", "SHARE(now->blocks, part + 1)"
        first, after = own if self.phase.split_axis == ROWS else (0, "now->blocks")
        with self.code.block(f"for (int each = {first}; each < {after}; each++)"):
            self.code.add("ENTER_BLOCK(each)")
            yield

    @contextmanager
    def tiles(self) -> Iterator[dict[int, Index]]:
        """Each tile's first element or vector along each axis. Panels are outermost, so each is used while cached."""
        phase, code = self.phase, self.code
        steps = {phase.tile_axis: self.tile[0], phase.vector_axis: self.tile[1]}
        axes = sorted(range(len(phase.shape)), key=lambda axis: axis != phase.vector_axis)
        counts = [ceil_div(self.units(axis, phase.vector_axis)[0], steps.get(axis, 1)) for axis in axes]
        corner: dict[int, Index] = {}
        with ExitStack() as stack:
            if phase.split == "tiles":
                total = f"{math.prod(counts)}{' * now->blocks' * phase.batched}"
                bounds = f"u = SHARE({total}, part), last = SHARE({total}, part + 1)"
                stack.enter_context(code.block(f"for (int {bounds}; u < last; u++)"))
                code.add(f"const int t = u{' / now->blocks' * phase.batched};")
            for position, (axis, count) in enumerate(zip(axes, counts, strict=True)):
                if phase.split != "tiles":
                    bound = steps_in(self.units(axis, phase.vector_axis)[1], steps.get(axis, 1))
                    stack.enter_context(code.loop(f"i{axis}", count, bound))
                elif count > 1:
                    code.add(f"const int i{axis} = t / {math.prod(counts[position + 1 :])} % {count};")
                corner[axis] = Index.variable(f"i{axis}", count) * steps.get(axis, 1)
            if phase.batched:
                if phase.split == "tiles":
                    code.add("ENTER_BLOCK(u % now->blocks)")
                elif phase.split == "ranges":
                    stack.enter_context(self.each_block())
                (most, here), step = self.units(ROWS, phase.vector_axis), steps.get(ROWS, 1)
                corner[ROWS] = stack.enter_context(code.loop("ir", ceil_div(most, step), steps_in(here, step))) * step
            yield corner

    def extent_inside(self, corner: Point, axis: int, size: int) -> str:
        """How much of a tile lies inside an axis."""
        most, here = self.units(axis, self.phase.vector_axis)
        if here.isdigit() and most % size == 0:
            return str(size)
        return f"min({size}, {here} - {corner[axis]})" if corner[axis].terms else f"min({size}, {here})"

    def summing(self, lanes_axis: int | None) -> Summing:
        assert self.phase.reduction
        terms = self.phase.reduction.terms // (1 if lanes_axis is None else self.units_ratio(lanes_axis))
        if terms <= LONGEST_PLAIN_SUM:
            return Summing.PLAIN
        run = min(RUN, self.units(self.phase.reduced_axes[-1], lanes_axis)[0])
        return Summing.IN_RUNS if terms // run <= MOST_PLAIN_RUNS else Summing.COMPENSATED

    def units_ratio(self, lanes_axis: int) -> int:
        return max(1, self.length(lanes_axis) // self.units(lanes_axis, lanes_axis)[0])

    @contextmanager
    def terms(
        self, lanes_axis: int | None, run: AbstractContextManager[None] | None = None
    ) -> Iterator[dict[int, Index]]:
        """Each term of the reduction. `run` is entered around all of a short one's, or around each run of a long one's.

        An axis that an operand has in panels gets two loops, which need no division.
        """
        assert self.phase.reduction
        point: dict[int, Index] = {}
        with ExitStack() as stack:
            if run and self.summing(lanes_axis) is Summing.PLAIN:
                stack.enter_context(run)
                run = None
            for axis in self.phase.reduced_axes:
                name = "kr" if axis == ROWS else f"k{axis - len(self.phase.shape)}"
                if axis == ROWS:
                    stack.enter_context(self.each_block())
                (most, here), start = self.units(axis, lanes_axis), Index()
                lengths = [ceil_div(n, self.machine.lanes if axis == lanes_axis else 1) for n in self.lengths(axis)]
                is_last = axis == self.phase.reduced_axes[-1]
                in_panels = axis in map(self.stored_along, self.phase.reduction.operands) and axis != lanes_axis
                for level, size in [("run", RUN)] * bool(run and is_last) + [
                    ("panel", self.machine.widest_panel)
                ] * in_panels:
                    if most > size:
                        pieces = self.code.loop(f"{name}_{level}", ceil_div(most, size), steps_in(here, size))
                        first = stack.enter_context(pieces) * size
                        is_ragged = any(length % size for length in lengths)
                        start, most, here = (
                            start + first,
                            size,
                            f"min({size}, {here} - {first})" if is_ragged else str(size),
                        )
                    if run and level == "run":
                        stack.enter_context(run)
                if is_last and self.phase.is_product:
                    stack.enter_context(self.code.hot_loop(name))
                point[axis] = start + stack.enter_context(self.code.loop(name, most, here))
            yield point
