"""Statements on whole vectors. An access whose lanes do not lie side by side goes lane by lane."""

import math

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.index import Index
from backpass.compiler.ir.leaves import Input, Uniform
from backpass.compiler.ir.node import Node
from backpass.compiler.opencl_target.evaluate import At
from backpass.compiler.opencl_target.memory import Memory
from backpass.compiler.opencl_target.phase import ROWS, Operand, Phase, Point
from backpass.compiler.opencl_target.profile import Machine
from backpass.compiler.opencl_target.statements import Lines, Statements
from backpass.compiler.opencl_target.vectorise import is_row_major

ROWS_AHEAD = 2
DRAWN_AT_ONCE = 8  # vectors
# Drivers call a library for an exponential or a logarithm, which spills every register; the others they get wrong.
OWN_FUNCTIONS = {
    "float32": (ew.exp, ew.expm1, ew.log, ew.log1p, ew.tanh, ew.sin, ew.cos),
    "float64": (ew.power, ew.sin, ew.cos),
}


class VectorStatements(Statements):
    type = "vec"

    def __init__(self, phase: Phase, memory: Memory, machine: Machine, code: Lines, valid: str) -> None:
        super().__init__(phase, memory, machine, code)
        self.valid = valid  # how many lanes count

    def typed(self, scalar: str) -> str:
        return f"(vec)({scalar})"

    def expression(self, op: ew.Elementwise, operands: list[str]) -> str:
        is_own = op in OWN_FUNCTIONS[self.machine.dtype]
        return f"vector_{op.name}({', '.join(operands)})" if is_own else super().expression(op, operands)

    def _start(self, node: Node, position: Index) -> Index | None:
        """Where the lanes start, if they lie side by side."""
        start, lanes = position.split(["lane"])
        is_aligned = is_row_major(node) or start.is_multiple_of(self.machine.lanes)
        return start if lanes == Index.variable("lane", self.machine.lanes) and is_aligned else None

    @property
    def _all_valid(self) -> bool:
        return self.valid == str(self.machine.lanes)

    def load(self, node: Node, row: Index, at: At) -> str:
        buffer, position = self.place(node, row, at)
        if "lane" not in position.variables:
            return super().load(node, row, at)
        start = self._start(node, position)
        if start is None:
            return self._gather(node, row, at)
        if isinstance(node.op, Uniform):
            if (drawn := self._drawn_ahead(node.op.site, start)) is not None:
                return self.let(node, drawn)
            function = "uniform_blocks" if start.is_multiple_of(8) and self.machine.lanes >= 8 else "uniform_vector"
            return self.let(node, f"{function}(now, {node.op.site}, {start})")
        if not isinstance(node.op, Input):
            return self.let(node, "VECTOR({}, {})".format(*self.code.based(buffer, start)))
        # Shuffled rows are far apart, where no hardware prefetcher looks.
        ahead = Index.of(f"min({row + ROWS_AHEAD}, count - 1)", 0, 2, [])
        self.code.add(f"PREFETCH({buffer} + {self.place(node, ahead, at)[1].split(['lane'])[0]});")
        vector = f"LOAD_UNALIGNED({buffer} + {start})"
        # An input has no padding to read into.
        return self.let(node, vector) if self._all_valid else self._gather(node, row, at, vector)

    def _drawn_ahead(self, site: int, start: Index) -> str | None:
        """In the loops over a tile, wide vectors make the next few draws together."""
        lanes, width, moving = self.machine.lanes, self.tile_width, start.split("mv")[1]
        scales = {term.text: scale for term, scale in moving.terms}
        fills_tile = scales.keys() == self.tile_loops and scales.get("v", lanes) == lanes and start.is_multiple_of(8)
        if lanes != 16 or not fills_tile or math.prod(term.high + 1 for term, _ in moving.terms) < DRAWN_AT_ONCE:
            return None
        draws, (m, v) = self.code.name("draws"), (name if name in scales else 0 for name in "mv")
        slot = f"({m} * {width} + {v}) % {DRAWN_AT_ONCE}"
        self.code.declare(f"vec {draws}[{DRAWN_AT_ONCE}];")
        self.code.add(
            f"if ({slot} == 0) uniform_ahead(now, {site}, {start}, {v}, {width}, {scales.get('m', 0)}, {draws});"
        )
        return f"{draws}[{slot}]"

    def _gather(self, node: Node, row: Index, at: At, if_all_valid: str | None = None) -> str:
        element = self.load_index(node, row, at)
        if element not in self.named:
            name = self.named[element] = self.code.name(node.name or node.hint)
            self.code.add(f"vec {name};")
            shortcut = f"if ({self.valid} == LANES) {name} = {if_all_valid}; else " if if_all_valid else ""
            self.code.add(f"{shortcut}GATHER({name}, {self.valid}, {element})")
        return self.named[element]

    def store(self, result: Operand, point: Point, value: str, operator: str = "=") -> None:
        buffer, position = self.place(result.node, point.get(ROWS, Index()), self.at(result, point))
        start = self._start(result.node, position)
        by_lane = f"SCATTER((vec)({value}), {self.valid}, {buffer}[{position}] {operator})"
        if start is None:
            self.code.add(by_lane)
        elif not is_row_major(result.node):
            self.code.add(f"VECTOR({buffer}, {start}) {operator} {value};")
        else:
            vector = f"STORE_UNALIGNED({value}, {buffer} + {start});"
            self.code.add(vector if self._all_valid else f"if ({self.valid} == LANES) {vector} else {by_lane}")
