"""One phase as the body of a C function that a whole work-group runs.

The group takes the tiles `part`, `part + parts`... of the `count` rows from `first` on. Code is written for THREADS
threads; where a device allows fewer ITEMS, each item plays several, and the results are the same to the bit.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from backpass.compiler.ir.index import LARGEST_INT, Index
from backpass.compiler.ir.sums import LONGEST_PLAIN_SUM
from backpass.compiler.opencl_target.gpu.arrange import PADDING
from backpass.compiler.opencl_target.memory import Memory
from backpass.compiler.opencl_target.phase import ROWS, GroupTile, Operand, Phase, Point, Reduction
from backpass.compiler.opencl_target.primitives import without_unit_axes
from backpass.compiler.opencl_target.profile import Machine, ceil_div
from backpass.compiler.opencl_target.statements import COMBINED, Lines, Statements
from backpass.compiler.opencl_target.vectorise import place_of

LOCAL_BARRIER = "LOCAL_BARRIER;"


def local_elements(phase: Phase, machine: Machine) -> int:
    tile, threads = phase.group_tile, machine.profile.group_items
    if not tile.staged:
        return threads * (tile.slices > 1)
    return max(tile.depth * (sum(tile.staged) + 2 * PADDING), threads * tile.lines_at_once * tile.each[1])


def row_loop(phase: Phase) -> int:
    """How many elements of each row a flat count over the rows takes in."""
    together = phase.output_axes if phase.batched else phase.reduced_axes
    return math.prod(phase.extents[axis] for axis in together if axis != ROWS) if ROWS in together else 1


def phase_lines(phase: Phase, memory: Memory, machine: Machine) -> list[str]:
    group = _Group(phase, phase.group_tile, memory, machine, Lines())
    if phase.reduction and phase.reduction.is_scatter:
        group.scatter(phase.reduction)
    elif phase.reduction and phase.group_tile.staged:
        group.staged_product(phase.reduction, *phase.group_tile.staged)
    elif phase.reduction and phase.group_tile.slices > 1:
        group.sliced_reduction(phase.reduction)
    else:
        group.elements()
    return group.code.lines


@dataclass
class _Group:
    phase: Phase
    tile: GroupTile
    memory: Memory
    machine: Machine
    code: Lines

    def statements(self) -> Statements:
        return Statements(self.phase, self.memory, self.machine, self.code)

    def length(self, axis: int) -> str:
        return "count" if axis == ROWS else str(self.phase.extents[axis])

    def size(self, axes: Sequence[int]) -> str:
        fixed = math.prod(self.phase.extents[axis] for axis in axes if axis != ROWS)
        return str(fixed) if ROWS not in axes else "count" if fixed == 1 else f"count * {fixed}"

    def along(self, axis: int, text: str) -> Index:
        """A position that is known to lie inside the axis."""
        if axis == ROWS:
            return Index.of(f"(first + {text})", 0, LARGEST_INT, [])
        return Index.of(text if text.isidentifier() else f"({text})", 0, self.phase.extents[axis] - 1, [])

    def unflattened(self, number: str, axes: Sequence[int], fastest: int | None) -> dict[int, Index]:
        """The point that a flat number stands for. Neighbouring numbers differ along `fastest`."""
        point, inner = {}, 1
        ordered = sorted(axes, key=lambda axis: (axis != ROWS, axis == fastest))
        for axis in reversed(ordered):
            text = number if inner == 1 else f"{number} / {inner}"
            point[axis] = self.along(axis, text if axis == ordered[0] else f"{text} % {self.length(axis)}")
            inner *= 1 if axis == ROWS else self.phase.extents[axis]
        return point

    def result(self, number: str) -> dict[int, Index]:
        return self.unflattened(number, self.phase.output_axes, self.phase.vector_axis)

    def term(self, number: str) -> dict[int, Index]:
        return self.unflattened(number, self.phase.reduced_axes, self.phase.summed_lanes)

    def total(self, reduction: Reduction, point: Point, start: str, step: int) -> None:
        is_long = self.is_long(reduction)
        self.code.add(f"real total = {self.statements().number(reduction.neutral)}{', rest = 0' * is_long};")
        with self.code.block(f"for (int k = {start}; k < {self.size(self.phase.reduced_axes)}; k += {step})"):
            taker = "rest" if is_long else "total"
            self.code.add(f"{taker} = {self.statements().accumulated(taker, {**point, **self.term('k')})};")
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
            self.statements().finish(self.result("e"), "total" if self.phase.reduction else None)

    def sliced_reduction(self, reduction: Reduction) -> None:
        code, slices, size = self.code, self.tile.slices, self.size(self.phase.output_axes)
        width = self.machine.profile.group_items // slices
        # Neighbouring threads go along whichever way the operand lies.
        own, share = (
            ("thread / {s}", "thread % {s}")
            if self.phase.summed_lanes is not None
            else ("thread % {w}", "thread / {w}")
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

    def finish_slices(self, reduction: Reduction, point: Point, stride: int) -> None:
        self.code.add("real total = scratch[own];")
        if self.tile.slices > 1:
            combined = COMBINED[reduction.how].format("total", f"scratch[slice * {stride} + own]")
            self.code.add(f"for (int slice = 1; slice < {self.tile.slices}; slice++) total = {combined};")
        self.statements().finish(point, "total")

    def staged_product(self, reduction: Reduction, rows: int, columns: int) -> None:
        """Each thread keeps a few rows by a few columns in registers, for its slice of the terms."""
        phase, code, tile = self.phase, self.code, self.tile
        across, along = phase.tile_axis, phase.vector_axis
        assert across is not None and along is not None
        others = [axis for axis in phase.output_axes if axis not in (across, along)]
        down, wide = rows // tile.each[0], columns // tile.each[1]
        left, right = sorted(reduction.operands, key=lambda operand: along in operand.loop_axes)
        code.add(f"const int high = ({self.length(across)} + {rows - 1}) / {rows};")
        code.add(f"const int wide = ({self.length(along)} + {columns - 1}) / {columns};")
        code.add(f"LOCAL real *const left = scratch, *const right = scratch + {tile.depth * (rows + PADDING)};")
        thread = f"const int thread = u * ITEMS + ITEM, x = thread % {wide}, y = thread / {wide} % {down}"
        thread += f", slice = thread / {down * wide};"
        each_played = "for (int u = 0; u < THREADS / ITEMS; u++)"
        with code.block(f"for (int t = part; t < high * wide * {self.size(others)}; t += parts)"):
            code.add(f"const int m0 = t / wide % high * {rows}, n0 = t % wide * {columns}, other = t / wide / high;")
            outer = self.unflattened("other", others, None)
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
                    with code.block(f"if (m < {self.length(across)} && n < {self.length(along)})"):
                        self.finish_slices(
                            reduction, {**outer, across: self.along(across, "m"), along: self.along(along, "n")}, held
                        )
                code.add(LOCAL_BARRIER)

    def stage(self, name: str, operand: Operand, outer: Point, axis: int, start: str, size: int) -> None:
        """Copies a piece of an operand to local memory, reading it the way that it lies. Outside it are zeros."""
        code, depth = self.code, self.tile.depth
        home = self.memory.homes[place_of(without_unit_axes(operand.node))]
        own_axes = [each for each in operand.axes if each is not None]
        lies_along_axis = home.vector_axis not in (None, ROWS) and own_axes[home.vector_axis or 0] == axis
        split = f"i = e % {size}, k = e / {size}" if lies_along_axis else f"k = e % {depth}, i = e / {depth}"
        with code.block(f"for (int e = ITEM; e < {size * depth}; e += ITEMS)"):
            code.add(f"const int {split}, term = k0 + k;")
            code.add("real value = 0;")
            with code.block(f"if ({start} + i < {self.length(axis)} && term < {self.size(self.phase.reduced_axes)})"):
                point = {**outer, axis: self.along(axis, f"{start} + i"), **self.term("term")}
                code.add(f"value = {self.statements().operand(operand, point)};")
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
        index = reduction.operands[1]
        columns = [axis for axis in phase.output_axes if axis != 0]
        code.add(f"const int columns = {self.size(columns)}, ranges = clamp(parts * THREADS / columns, 1, {length});")
        with code.block("for (int e = part * ITEMS + ITEM; e < columns * ranges; e += parts * ITEMS)"):
            code.add("const int column = e % columns, range = e / columns;")
            code.add(f"const int low = (long){length} * range / ranges, high = (long){length} * (range + 1) / ranges;")
            point = self.unflattened("column", columns, phase.vector_axis) | {0: self.along(0, "target")}
            if not reduction.only_touched:
                with code.block("for (int target = low; target < high; target++)"):
                    self.statements().scatter(point, "0")
            for how in reduction.scatter_passes:
                with code.block(f"for (int k = 0; k < {self.size(phase.reduced_axes)}; k++)"):
                    at, statements = point | self.term("k"), self.statements()
                    target = statements.index(index.node, at.get(ROWS, Index()), index.at(at), length)
                    code.add(f"const int target = {target};")
                    with code.block("if (low <= target && target < high)"):
                        statements.scatter(at, how)


def _spread(own: str, thread: str, count: int, threads: int) -> str:
    """Where a thread's element lies in the tile: in runs of four, so that neighbouring threads use different banks."""
    return f"{thread} * {count} + {own}" if count <= 4 else f"{own} / 4 * {4 * threads} + {thread} * 4 + {own} % 4"
