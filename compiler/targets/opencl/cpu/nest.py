"""The loops around a phase's statements.

`b0, b1...` run along the batch group, `i` and `j` count the tiles along M and N, `m` and `v` are the element and the
vector within a tile, and `k0, k1... k` run through the terms.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

from backpass.compiler.ir.index import Index
from backpass.compiler.targets.opencl.code.lines import Lines
from backpass.compiler.targets.opencl.code.statements import Point, Statements, within
from backpass.compiler.targets.opencl.cpu.halos import at_point
from backpass.compiler.targets.opencl.cpu.loops import Group, Loops, steps_in
from backpass.compiler.targets.opencl.cpu.sums import Summing
from backpass.compiler.targets.opencl.cpu.vectors import VectorStatements
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.phases.phase import Phase
from backpass.compiler.targets.opencl.planning.memory import Memory
from backpass.compiler.targets.opencl.planning.tasks import Task
from backpass.compiler.targets.opencl.profile import Machine, ceil_div

MOST_TESTS = 8
MOST_COPIES = 5
WORTH_UNROLLING = 0.93  # of the terms are left

Counters = Mapping[int, Index]
#: Code that goes around the terms which are added in registers.
Run = Callable[[], AbstractContextManager[None]]


class Corner(NamedTuple):
    """Of a tile."""

    batch: Counters
    m: Index
    n: Index


@dataclass(frozen=True)
class Nest:
    loops: Loops
    tile: tuple[int, int]
    summing: Summing
    memory: Memory
    code: Lines

    @property
    def task(self) -> Task:
        return self.loops.space.task

    @property
    def phase(self) -> Phase:
        return self.task.phase

    @property
    def machine(self) -> Machine:
        return self.loops.space.machine

    def statements(self, lanes_axis: int | None) -> Statements:
        return (Statements if lanes_axis is None else VectorStatements)(
            self.phase, self.memory, self.machine, self.code
        )

    def point(self, counters: Counters, lanes_axis: int | None) -> Point:
        """From counters that start at this call's own range, and count whole vectors along `lanes_axis`."""
        at, valid, lanes, cut = dict(counters), "", self.machine.lanes, self.loops.space.cut
        if lanes_axis is not None:
            valid = self.valid(lanes_axis, at[lanes_axis])
            at[lanes_axis] = at[lanes_axis] * lanes + Index.variable("lane", lanes)
        if cut is not None and cut in at:
            length = self.phase.size([cut], self.loops.space.team.block_rows)
            firsts = ceil_div(length - min(self.loops.space.lengths(cut)), self.task.granule) + 1
            at[cut] += Index.variable("own", firsts) * self.task.granule
        return Point(at, valid)

    def in_tile(self, corner: Corner, m: int, v: int) -> dict[int, Index]:
        loops = self.loops
        down, across = loops.m.inside(corner.m, self.tile[0], m), loops.n.inside(corner.n, self.tile[1], v)
        return {**corner.batch, **loops.m.point(down), **loops.n.point(across)}

    def valid(self, axis: int, vector: Index) -> str:
        """How many lanes of this vector lie inside the axis."""
        lanes, here = self.machine.lanes, self.loops.space.group([axis]).here
        if axis != ROWS and self.phase.extents[axis] % lanes == 0:
            return str(lanes)
        if here.isdigit() and not vector.terms:
            return str(min(lanes, int(here) - vector.offset * lanes))
        return f"min(LANES, {here} - ({vector * lanes}))"

    def enter_range(self) -> None:
        """Along the axis that is cut, a call has `owned` elements, after `own` granules."""
        task, cut = self.task, self.loops.space.cut
        if cut is None:
            return
        length, granule = self.phase.size([cut]), task.granule
        own, after = (f"SHARE({ceil_div(length, granule)}, {part})" for part in ("part", "part + 1"))
        own, end = (own, f"min({after} * {granule}, {length})") if task.axis == cut else ("0", str(length))
        own, end = ("0", "count") if cut == ROWS else (own, end)
        if not task.strip:
            self.code.add(f"const int own = {own}, owned = {end} - own * {granule};")
            return
        own += f" + piece * {task.strip.length // granule}"
        self.code.add(f"const int own = {own}, owned = min({end} - own * {granule}, {task.strip.length});")
        self.code.add("if (owned <= 0) return;")

    @contextmanager
    def each_block(self) -> Iterator[None]:
        own = "SHARE(now->blocks, part)", "SHARE(now->blocks, part + 1)"
        first, after = own if self.task.axis == ROWS else (0, "now->blocks")
        with self.code.block(f"for (int each = {first}; each < {after}; each++)"):
            self.code.add("ENTER_BLOCK(each)")
            yield

    @contextmanager
    def tiles(self) -> Iterator[Corner]:
        """N is outside M, so that each panel of a weight is used while it is cached."""
        loops, code, is_dealt = self.loops, self.code, self.task.split == "tiles"
        levels = {f"b{number}": (group, 1) for number, group in enumerate(loops.batch)}
        levels |= {"j": (loops.n, self.tile[1]), "i": (loops.m, self.tile[0])}
        counts = {name: ceil_div(group.most, step) for name, (group, step) in levels.items()}
        dealt = {name: counts[name] for name, (group, _) in levels.items() if is_dealt and ROWS not in group.axes}
        with ExitStack() as stack:
            if is_dealt:
                stack.enter_context(self._dealt(dealt))
            for name, (group, step) in levels.items():
                if ROWS in group.axes and self.task.split == "ranges":
                    stack.enter_context(self.each_block())
                if name not in dealt:
                    stack.enter_context(code.loop(name, counts[name], steps_in(group.here, step)))
            *batch, n, m = (Index.variable(name, counts[name]) * step for name, (_, step) in levels.items())
            yield Corner({group.axes[0]: index for group, index in zip(loops.batch, batch, strict=True)}, m, n)

    @contextmanager
    def _dealt(self, counts: dict[str, int]) -> Iterator[None]:
        """A loop over this part's share of the tiles of all blocks."""
        code, batched = self.code, self.phase.batched
        total = inner = math.prod(counts.values())
        first, last = (f"SHARE({total}{' * now->blocks' * batched}, {part})" for part in ("part", "part + 1"))
        with code.block(f"for (int u = {first}, last = {last}; u < last; u++)"):
            code.add(f"const int t = u{' / now->blocks' * batched};")
            for name, count in counts.items():
                inner //= count
                if count > 1:
                    code.add(f"const int {name} = t / {inner} % {count};")
            if batched:
                code.add("ENTER_BLOCK(u % now->blocks)")
            yield

    @contextmanager
    def outer_terms(self, run: Run | None = None, unrolled: int = 0) -> Iterator[dict[int, Index]]:
        """The loops of a reduction that lie around its last group's, but for the innermost few."""
        counters: dict[int, Index] = {}
        with ExitStack() as stack:
            if run and self.summing.group is None:
                stack.enter_context(run())
            if ROWS in self.phase.reduced_axes and not self.task.accumulates:
                stack.enter_context(self.each_block())
            for number, group in enumerate(self.loops.k[: -1 - unrolled]):
                start, group = stack.enter_context(self._runs(number, group, run))
                counter = stack.enter_context(self.code.loop(f"k{number}", group.most, group.here))
                counters |= group.point(start + counter)
            yield counters

    @contextmanager
    def _runs(self, number: int, group: Group, run: Run | None) -> Iterator[tuple[Index, Group]]:
        if run and self.summing.group == number:
            with self.pieces("k_run", group, self.summing.length) as piece, run():
                yield piece
        else:
            yield Index(), group

    def terms(self, places: Sequence[Counters], run: Run | None = None) -> Iterator[tuple[Counters, list[int]]]:
        """Each term of the reduction, with the numbers of the places whose totals it may change.

        `run` goes around all of a short sum's terms, or around each run of a long one's. Terms that meet only a halo
        are left out: of the code, where that is known now, and else by a test.
        """
        unrolled = self._to_unroll(places)
        with self.outer_terms(run, len(unrolled)) as outer:
            for fixed in _each_point(unrolled):
                if inside := self._inside(places, outer | fixed):
                    tests = dict.fromkeys(" && ".join(each) for each in inside.values())
                    head = "" if "" in tests or len(tests) > MOST_TESTS else f"if ({' || '.join(tests)})"
                    with self.code.block(head), self._inner_terms(outer | fixed, run) as term:
                        yield term, list(inside)

    def _inside(self, places: Sequence[Counters], term: Counters) -> dict[int, list[str]]:
        """For each place that the term may reach, the tests that are left."""
        if not self.loops.halo:
            return dict.fromkeys(range(len(places)), [])
        summed, inside = self.task.lanes.summed, {}
        for number, place in enumerate(places):
            at = self.point({**place, **term}, None).at
            bounds = at_point(self.loops.halo, {a: at[a] for a in at if a not in (self.task.lanes.axis, summed)})
            if not any(bound.never_holds for bound in bounds):
                inside[number] = [test for position, extent in bounds for test in within(position, 0, extent)]
        return inside

    def _to_unroll(self, places: Sequence[Counters]) -> list[Group]:
        """The outer loops that get a copy of the inner one for each round, since some copies are then shorter."""
        outer, best, least = self.loops.k[:-1], list[Group](), len(places) * WORTH_UNROLLING
        for first in reversed(range(len(outer) if self.loops.halo else 0)):
            groups, copies = outer[first:], math.prod(group.most for group in outer[first:])
            if copies > MOST_COPIES or self.summing.group == first or not groups[0].here.isdigit():
                break
            if (left := sum(len(self._inside(places, fixed)) for fixed in _each_point(groups)) / copies) < least:
                best, least = groups, left * WORTH_UNROLLING
        return best

    @contextmanager
    def _inner_terms(self, counters: dict[int, Index], run: Run | None) -> Iterator[dict[int, Index]]:
        assert self.phase.reduction
        group, name = self.loops.k[-1] if self.loops.k else Group(), "k"
        with ExitStack() as stack:
            start, group = stack.enter_context(self._runs(len(self.loops.k) - 1, group, run))
            # An axis that an operand has in panels gets two loops, which need no division.
            axes = [axis for axis in group.axes if len(group.axes) == 1 and axis != self.task.lanes.summed]
            axes = [axis for axis in axes if axis != ROWS]
            if any(self.memory.lies_along(operand, axis) for operand in self.phase.reduction.operands for axis in axes):
                first, group = stack.enter_context(self.pieces(f"{name}_panel", group, self.machine.widest_panel))
                start += first
            if self.phase.is_product:
                stack.enter_context(self.code.hot_loop(name))
            yield counters | group.point(start + stack.enter_context(self.code.loop(name, group.most, group.here)))

    @contextmanager
    def pieces(self, name: str, group: Group, size: int) -> Iterator[tuple[Index, Group]]:
        """A loop over pieces of a group: where each starts, and the piece as a group."""
        if group.most <= size:
            yield Index(), group
            return
        with self.code.loop(name, ceil_div(group.most, size), steps_in(group.here, size)) as number:
            lengths = {n for length in group.lengths for n in (min(length, size), length % size) if n}
            is_even = lengths == {size} and (ROWS not in group.axes or math.prod(group.inner) % size == 0)
            here = str(size) if is_even else f"min({size}, {group.here} - {number * size})"
            yield number * size, Group(group.axes, group.inner, tuple(lengths), here)


def _each_point(groups: Sequence[Group]) -> Iterator[dict[int, Index]]:
    for numbers in itertools.product(*(range(group.most) for group in groups)):
        points = (group.point(Index(offset=number)) for group, number in zip(groups, numbers, strict=True))
        yield {axis: index for point in points for axis, index in point.items()}
