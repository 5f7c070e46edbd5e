"""Statements on whole vectors. An access whose lanes do not lie side by side goes lane by lane."""

import math
from collections.abc import Collection

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.index import Bound, Index, flat_index
from backpass.compiler.ir.leaves import Input, Uniform
from backpass.compiler.targets.opencl.code.statements import Point, Statements, draws_of, within
from backpass.compiler.targets.opencl.lowering.primitives import is_row_major, last_axis, place_of
from backpass.compiler.targets.opencl.phases.expressions import ROWS, Load

ROWS_AHEAD = 2
DRAWN_AT_ONCE = 8  # vectors
# Drivers call a library for an exponential or a logarithm, which spills every register; the others they get wrong.
OWN_FUNCTIONS = {
    "float32": (ew.exp, ew.expm1, ew.log, ew.log1p, ew.tanh, ew.sin, ew.cos),
    "float64": (ew.power, ew.fmod, ew.sin, ew.cos),
}


class VectorStatements(Statements):
    type = "vec"
    # In an epilogue: the counters of its loops over the tile, and the rounds of the inner one.
    tile_loops: Collection[str] = ()
    tile_width = "1"

    @property
    def lane(self) -> Index:
        return Index.variable("lane", self.machine.lanes)

    def typed(self, scalar: str) -> str:
        return f"(vec)({scalar})"

    def expression(self, op: ew.Elementwise, operands: list[str]) -> str:
        is_own = op in OWN_FUNCTIONS[self.machine.dtype]
        return f"vector_{op.name}({', '.join(operands)})" if is_own else super().expression(op, operands)

    def holds(self, mask: list[Bound], point: Point) -> tuple[list[str], list[str]]:
        any_lane, each_lane = [], []
        for at, extent in mask:
            index = self.index(at, point)
            if "lane" not in index.variables:
                any_lane += within(index, 0, extent)
            elif (start := self._start(index)) is not None:
                any_lane += within(start, 1 - self.machine.lanes, extent)
                each_lane += [f"!FIRST({start * -1})"] * (index.low < 0)
                each_lane += [f"FIRST({start * -1 + extent})"] * (index.high >= extent)
            elif tests := within(index, 0, extent):
                each_lane.append(f"{self._gather('inside', ' && '.join(tests), point)} != 0")
        return any_lane, each_lane

    def load(self, load: Load, point: Point) -> str:
        node, name, position = load.node, load.node.name or load.node.hint, self.position(load, point)
        if "lane" not in position.variables:
            return super().load(load, point)
        start = self._start(position)
        if isinstance(node.op, Input):
            vector = self._from_input(load, point)
        elif isinstance(node.op, Uniform):
            vector = None if start is None else self.let(name, self._drawn(draws_of(node.op), start))
        elif start is not None and start.is_multiple_of(self.machine.lanes):
            vector = self._aligned(load, start)
        elif start is not None and self.memory.homes[place_of(node)].is_slid and not any(load.strays):
            based = self.code.based(self.memory.buffer(node), start)
            vector = self.let(name, "LOAD_UNALIGNED({} + {})".format(*based))
        else:
            vector = self._shifted(load, point)
        return vector or self._gather(name, self.element(load, point), point)

    def store(self, place: Load, point: Point, value: str, operator: str = "=") -> None:
        buffer, position = self.memory.buffer(place.node), self.position(place, point)
        start = self._start(position)
        by_lane = f"SCATTER((vec)({value}), {point.valid}, {buffer}[{position}] {operator})"
        if start is not None and is_row_major(place.node):
            vector = f"STORE_UNALIGNED({value}, {buffer} + {start});"
            is_whole = point.valid == str(self.machine.lanes)
            self.code.add(vector if is_whole else f"if ({point.valid} == LANES) {vector} else {by_lane}")
        elif start is not None and start.is_multiple_of(self.machine.lanes):
            self.code.add(f"VECTOR({buffer}, {start}) {operator} {value};")
        else:
            self.code.add(by_lane)

    def _start(self, position: Index) -> Index | None:
        """Where the lanes start, if they lie side by side."""
        start, lanes = position.split(["lane"])
        return start if lanes == self.lane else None

    def _along(self, load: Load, point: Point, long_axis: int | None) -> tuple[int, Index, list[Index]] | None:
        """If the lanes run along this axis and no other: the axis, their start before any clamp, and all indices."""
        if long_axis is None or long_axis == ROWS or (load.node.batched and "lane" in point.at[ROWS].variables):
            return None
        axis, at = [axis for axis, size in enumerate(load.node.shape) if size > 1][long_axis], self.indices(load, point)
        start = self._start(self.index(load.at[axis], point))
        others_vary = any("lane" in index.variables for other, index in enumerate(at) if other != axis)
        return None if start is None or others_vary else (axis, start, at)

    def _aligned(self, load: Load, start: Index) -> str:
        based = self.code.based(self.memory.buffer(load.node), start)
        return self.let(load.node.name or load.node.hint, "VECTOR({}, {})".format(*based))

    def _shifted(self, load: Load, point: Point) -> str | None:
        """Lanes that start anywhere along the vector axis come from the two vectors that they overlap."""
        lanes = self.machine.lanes
        if not (found := self._along(load, point, self.memory.homes[place_of(load.node)].vector_axis)):
            return None
        axis, start, at = found
        first, shift = divmod(start, lanes)

        def vector(number: Index) -> str:
            at[axis] = number.clamped(self.machine.vectors(load.node.shape[axis])) * lanes
            return self._aligned(load, self.position(load, point, at))

        if shift == Index():
            return vector(first)
        return self.let(load.node.name or load.node.hint, f"shifted({vector(first)}, {vector(first + 1)}, {shift})")

    def _from_input(self, load: Load, point: Point) -> str | None:
        node, lanes, buffer = load.node, self.machine.lanes, self.memory.buffer(load.node)
        at = self.indices(load, point)
        if found := self._along(load, point, last_axis(node)):
            at[found[0]] = found[1] + self.lane
        # Lanes that do not count may hold other elements of the row, but an input has no padding to read into.
        is_inside = point.valid == str(lanes) and not (found and load.strays[found[0]])
        tests = [] if is_inside else within(flat_index(at, node.shape).split(["lane"])[0], 0, node.size - lanes + 1)
        if (start := self._start(self.position(load, point, at))) is None:
            return None
        # Shuffled rows are far apart, where no hardware prefetcher looks.
        ahead = Point({**point.at, ROWS: Index.of(f"min({point.at[ROWS] + ROWS_AHEAD}, count - 1)", 2)})
        self.code.add(f"PREFETCH({buffer} + {self.position(load, ahead, at).split(['lane'])[0]});")
        vector = f"LOAD_UNALIGNED({buffer} + {start})"
        if not tests:
            return self.let(node.name or node.hint, vector)
        return self._gather(node.name or node.hint, self.element(load, point), point, (" && ".join(tests), vector))

    def _drawn(self, site: str, start: Index) -> str:
        """In the loops over a tile, wide vectors make the next few draws together."""
        lanes, width, moving = self.machine.lanes, self.tile_width, start.split("mv")[1]
        scales = {str(term): scale for term, scale in moving.terms}
        fills_tile = set(scales) == set(self.tile_loops) and scales.get("v", lanes) == lanes and not self.branches
        vectors = math.prod(term.bounds[1] + 1 for term, _ in moving.terms)
        if lanes < 8 or not start.is_multiple_of(8):
            return f"uniform_vector({site}, {start})"
        if lanes != 16 or not fills_tile or vectors < DRAWN_AT_ONCE:
            return f"uniform_blocks({site}, {start})"
        draws, (m, v) = self.code.name("draws"), (name if name in scales else 0 for name in "mv")
        slot = f"({m} * {width} + {v}) % {DRAWN_AT_ONCE}"
        self.code.declare(f"vec {draws}[{DRAWN_AT_ONCE}];")
        self.code.add(f"if ({slot} == 0) uniform_ahead({site}, {start}, {v}, {width}, {scales.get('m', 0)}, {draws});")
        return f"{draws}[{slot}]"

    def _gather(self, name: str | None, element: str, point: Point, shortcut: tuple[str, str] | None = None) -> str:
        """`shortcut` is a condition, and the whole vector where it holds."""
        if element not in self.known:
            name = self.known[element] = self.code.name(name)
            self.code.add(f"vec {name};")
            otherwise = f"if ({shortcut[0]}) {name} = {shortcut[1]}; else " if shortcut else ""
            self.code.add(f"{otherwise}GATHER({name}, {point.valid}, {element})")
        return self.known[element]
