"""One task as the body of a C function that a whole work-group runs.

The group takes the tiles `part`, `part + parts`... of the `count` rows from `first` on, and of one `piece` of an axis
that is cut. Code is written for THREADS threads; where a device allows fewer ITEMS, each item plays several, and the
results are the same to the bit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from backpass.compiler.ir.index import Index, unflattened
from backpass.compiler.ir.sums import LONGEST_PLAIN_SUM
from backpass.compiler.targets.opencl.code.lines import Lines
from backpass.compiler.targets.opencl.code.statements import COMBINED, Point, Statements
from backpass.compiler.targets.opencl.gpu.tiles import PADDING, GroupTile
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.phases.phase import Operand, Phase, Reduction
from backpass.compiler.targets.opencl.planning.memory import Memory
from backpass.compiler.targets.opencl.planning.tasks import Task
from backpass.compiler.targets.opencl.profile import Machine, ceil_div

LOCAL_BARRIER = "LOCAL_BARRIER;"
MOST_COUNTED = 2**30  # the runtime refuses a batch that a flat count over the rows would take further

Counters = dict[int, Index]


def local_elements(tile: GroupTile, machine: Machine) -> int:
    threads = machine.profile.group_items
    if not tile.staged:
        return threads * (tile.slices > 1)
    return max(tile.depth * (sum(tile.staged) + 2 * PADDING), threads * tile.lines_at_once * tile.each[1])


def row_loop(phase: Phase) -> int:
    """How many elements of each row a flat count over the rows takes in."""
    together = phase.output_axes if phase.batched else phase.reduced_axes
    return phase.size(together) if ROWS in together else 1


def task_lines(task: Task, tile: GroupTile, memory: Memory, machine: Machine) -> list[str]:
    group, reduction = _Group(task, task.phase, tile, memory, machine, Lines()), task.phase.reduction
    if reduction and task.phase.is_scatter:
        group.scatter(reduction)
    elif reduction and tile.staged:
        group.staged_product(reduction, *tile.staged)
    elif reduction and tile.slices > 1:
        group.sliced_reduction(reduction)
    else:
        group.elements()
    return group.code.lines


@dataclass
class _Group:
    task: Task
    phase: Phase
    tile: GroupTile
    memory: Memory
    machine: Machine
    code: Lines

    def statements(self) -> Statements:
        return Statements(self.phase, self.memory, self.machine, self.code)

    def length(self, axis: int) -> int:
        return self.task.strip.length if self.task.strip and axis == self.task.strip_axis else self.phase.extents[axis]

    def size(self, axes: Sequence[int]) -> str:
        fixed = math.prod(self.length(axis) for axis in axes if axis != ROWS)
        return str(fixed) if ROWS not in axes else "count" if fixed == 1 else f"count * {fixed}"

    def unflattened(self, number: str, axes: Sequence[int], fastest: int | None = None) -> Counters:
        """The point that a count through a group of axes stands for. Neighbouring numbers differ along `fastest`."""
        ordered = sorted(axes, key=lambda axis: (axis != ROWS, axis == fastest))
        most = MOST_COUNTED if ROWS in axes else math.prod(map(self.length, axes))
        count = Index.of(number if number.isidentifier() else f"({number})", most - 1)
        point = dict(zip(ordered, unflattened(count, map(self.length, ordered[1:])), strict=False))
        if ROWS in point:
            point[ROWS] = Index.of(f"(first + {point[ROWS]})", MOST_COUNTED)
        if (strip := self.task.strip) and (cut := self.task.strip_axis) is not None and cut in point:
            point[cut] += Index.variable("piece", strip.pieces) * strip.length
        return point

    def result(self, number: str) -> Counters:
        return self.unflattened(number, self.phase.output_axes, self.task.lanes.axis)

    def term(self, number: str) -> Counters:
        return self.unflattened(number, self.phase.reduced_axes, self.task.lanes.summed)

    def total(self, reduction: Reduction, point: Counters, start: str, step: int) -> None:
        is_long = self.is_long(reduction)
        self.code.add(f"real total = {self.statements().number(reduction.neutral)}{', rest = 0' * is_long};")
        with self.code.block(f"for (int k = {start}; k < {self.size(self.phase.reduced_axes)}; k += {step})"):
            taker = "rest" if is_long else "total"
            self.code.add(f"{taker} = {self.statements().accumulated(taker, Point(point | self.term('k')))};")
            if is_long:
                self.code.add("CARRY(real, total, rest)")

    def is_long(self, reduction: Reduction) -> bool:
        """Whether one thread's terms, and then the slices, are too many to add plainly."""
        return ceil_div(reduction.terms, self.tile.slices) + self.tile.slices - 1 > LONGEST_PLAIN_SUM

    def elements(self) -> None:
        size = self.size(self.phase.output_axes)
        with self.code.block(f"for (int e = part * ITEMS + ITEM; e < {size}; e += parts * ITEMS)"):
            if self.phase.reduction:
                self.total(self.phase.reduction, self.result("e"), "0", 1)
            self.statements().finish(Point(self.result("e")), "total")

    def sliced_reduction(self, reduction: Reduction) -> None:
        code, slices, size = self.code, self.tile.slices, self.size(self.phase.output_axes)
        width = self.machine.profile.group_items // slices
        # Neighbouring threads go along whichever way the operand lies.
        own, share = (
            ("thread / {s}", "thread % {s}") if self.task.lanes.summed is not None else ("thread % {w}", "thread / {w}")
        )
        with code.block(f"for (int base = part * {width}; base < {size}; base += parts * {width})"):
            with code.block("for (int thread = ITEM; thread < THREADS; thread += ITEMS)"):
                code.add(f"const int own = {own}, slice = {share}, e = base + own;".format(s=slices, w=width))
                with code.block(f"if (e < {size})"):
                    self.total(reduction, self.result("e"), "slice", slices)
                    code.add(f"scratch[slice * {width} + own] = total;")
            code.add(LOCAL_BARRIER)
            with code.block(f"for (int own = ITEM; own < min({width}, {size} - base); own += ITEMS)"):
                code.add("const int e = base + own;")
                self.finish_slices(reduction, self.result("e"), width)
            code.add(LOCAL_BARRIER)

    def finish_slices(self, reduction: Reduction, point: Counters, stride: int) -> None:
        self.code.add("real total = scratch[own];")
        if self.tile.slices > 1:
            combined = COMBINED[reduction.how].format("total", f"scratch[slice * {stride} + own]")
            self.code.add(f"for (int slice = 1; slice < {self.tile.slices}; slice++) total = {combined};")
        self.statements().finish(Point(point), "total")

    def staged_product(self, reduction: Reduction, rows: int, columns: int) -> None:
        """Each thread keeps a few rows by a few columns in registers, for its slice of the terms."""
        phase, code, tile = self.phase, self.code, self.tile
        batch, across, along = phase.groups(fastest := self.task.lanes.axis)
        down, wide = rows // tile.each[0], columns // tile.each[1]
        left, right = sorted(reduction.operands, key=lambda operand: along[0] in operand.axes)
        code.add(f"const int high = ({self.size(across)} + {rows - 1}) / {rows};")
        code.add(f"const int wide = ({self.size(along)} + {columns - 1}) / {columns};")
        code.add(f"LOCAL real *const left = scratch, *const right = scratch + {tile.depth * (rows + PADDING)};")
        thread = f"const int thread = u * ITEMS + ITEM, x = thread % {wide}, y = thread / {wide} % {down}"
        thread += f", slice = thread / {down * wide};"
        each_played = "for (int u = 0; u < THREADS / ITEMS; u++)"
        with code.block(f"for (int t = part; t < high * wide * {self.size(batch)}; t += parts)"):
            code.add(f"const int m0 = t / wide % high * {rows}, n0 = t % wide * {columns}, other = t / wide / high;")
            outer = self.unflattened("other", batch)
            code.add(f"real acc[THREADS / ITEMS][{tile.each[0]}][{tile.each[1]}] = {{{{{{0}}}}}};")
            if is_long := self.is_long(reduction):
                code.add(f"real totals[THREADS / ITEMS][{tile.each[0]}][{tile.each[1]}] = {{{{{{0}}}}}};")
            with code.block(f"for (int k0 = 0; k0 < {self.size(phase.reduced_axes)}; k0 += {tile.depth})"):
                self.stage("left", left, outer, across, "m0", rows)
                self.stage("right", right, outer, along, "n0", columns)
                code.add(LOCAL_BARRIER)
                with code.block(each_played):
                    code.add(thread)
                    with code.block(f"for (int k = slice; k < {tile.depth}; k += {tile.slices})"):
                        self.multiply(rows, columns)
                    if is_long:
                        run = max(tile.depth, LONGEST_PLAIN_SUM // 2 * tile.slices)
                        ends = f"if (k0 % {run} == {run - tile.depth})"
                        code.add(f"{ends} {self.each_register} CARRY(real, totals[u][i][j], acc[u][i][j])")
                code.add(LOCAL_BARRIER)
            # Through local memory, a few lines at a time: that adds the slices up, and makes the stores contiguous.
            lines, held = tile.lines_at_once, tile.lines_at_once * down * columns
            with code.block(f"ROLLED for (int line = 0; line < {tile.each[0]}; line += {lines})"):
                with code.block(each_played):
                    code.add(thread)
                    with code.block(f"UNROLLED for (int i = 0; i < {tile.each[0]}; i++) if (i - i % {lines} == line)"):
                        column = _spread("j", "x", tile.each[1], wide)
                        place = f"slice * {held} + (i % {lines} * {down} + y) * {columns} + {column}"
                        total = "totals[u][i][j] + " * is_long + "acc[u][i][j]"
                        code.add(f"UNROLLED for (int j = 0; j < {tile.each[1]}; j++) scratch[{place}] = {total};")
                code.add(LOCAL_BARRIER)
                with code.block(f"for (int own = ITEM; own < {held}; own += ITEMS)"):
                    code.add(f"const int i = line + own / {down * columns}, y = own / {columns} % {down};")
                    code.add(f"const int m = m0 + {_spread('i', 'y', tile.each[0], down)}, n = n0 + own % {columns};")
                    with code.block(f"if (m < {self.size(across)} && n < {self.size(along)})"):
                        point = outer | self.unflattened("m", across) | self.unflattened("n", along, fastest)
                        self.finish_slices(reduction, point, held)
                code.add(LOCAL_BARRIER)

    def stage(self, name: str, operand: Operand, outer: Counters, axes: list[int], start: str, size: int) -> None:
        """Copies a piece of an operand to local memory, reading it the way that it lies. Outside it are zeros."""
        code, depth = self.code, self.tile.depth
        lies_across = any(self.memory.lies_along(operand, axis) for axis in axes)
        split = f"i = e % {size}, k = e / {size}" if lies_across else f"k = e % {depth}, i = e / {depth}"
        with code.block(f"for (int e = ITEM; e < {size * depth}; e += ITEMS)"):
            code.add(f"const int {split}, term = k0 + k;")
            code.add("real value = 0;")
            with code.block(f"if ({start} + i < {self.size(axes)} && term < {self.size(self.phase.reduced_axes)})"):
                point = outer | self.unflattened(f"{start} + i", axes, self.task.lanes.axis) | self.term("term")
                code.add(f"value = {self.statements().value(operand.value, Point(point))};")
            code.add(f"{name}[k * {size + PADDING} + i] = value;")

    def multiply(self, rows: int, columns: int) -> None:
        code, (height, width) = self.code, self.tile.each
        code.add(f"real a[{height}], b[{width}];")
        for name, source, size, count, thread in (
            ("a", "left", rows, height, "y"),
            ("b", "right", columns, width, "x"),
        ):
            place = f"k * {size + PADDING} + {_spread('i', thread, count, size // count)}"
            if count >= 4 and rows >= 4:
                code.add(f"UNROLLED for (int i = 0; i < {count}; i += 4) FOUR({name} + i, {source} + {place})")
            else:
                code.add(f"UNROLLED for (int i = 0; i < {count}; i++) {name}[i] = {source}[{place}];")
        code.add(f"{self.each_register} acc[u][i][j] = fma(a[i], b[j], acc[u][i][j]);")

    @property
    def each_register(self) -> str:
        return "UNROLLED for (int i = 0; i < {}; i++) UNROLLED for (int j = 0; j < {}; j++)".format(*self.tile.each)

    def scatter(self, reduction: Reduction) -> None:
        """A thread owns one column of a range of the result's first axis, and adds that column's parts in order."""
        phase, code, length = self.phase, self.code, self.phase.shape[0]
        columns = [axis for axis in phase.output_axes if axis != 0]
        code.add(f"const int columns = {self.size(columns)}, ranges = clamp(parts * THREADS / columns, 1, {length});")
        with code.block("for (int e = part * ITEMS + ITEM; e < columns * ranges; e += parts * ITEMS)"):
            code.add("const int column = e % columns, range = e / columns;")
            code.add(f"const int low = (long){length} * range / ranges, high = (long){length} * (range + 1) / ranges;")
            point = self.unflattened("column", columns, self.task.lanes.axis) | {0: Index.variable("target", length)}
            if not reduction.only_touched:
                with code.block("for (int target = low; target < high; target++)"):
                    self.statements().scatter(Point(point), "0")
            for how in reduction.scatter_passes:
                with code.block(f"for (int k = 0; k < {self.size(phase.reduced_axes)}; k++)"):
                    at, statements = Point(point | self.term("k")), self.statements()
                    code.add(f"const int target = {statements.target(at)};")
                    with code.block("if (low <= target && target < high)"):
                        statements.scatter(at, how)


def _spread(own: str, thread: str, count: int, threads: int) -> str:
    """Where a thread's element lies in the tile: in runs of four, so that neighbouring threads use different banks."""
    return f"{thread} * {count} + {own}" if count <= 4 else f"{own} / 4 * {4 * threads} + {thread} * 4 + {own} % 4"
