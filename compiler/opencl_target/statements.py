"""Straight-line OpenCL C for one element of a phase: loads, arithmetic and stores."""

import math
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.index import UNBOUNDED, Index, flat_index
from backpass.compiler.ir.leaves import Counter, Input, Uniform, scalar_of
from backpass.compiler.ir.loops import Iteration
from backpass.compiler.ir.node import Node
from backpass.compiler.opencl_target.evaluate import At, Evaluator
from backpass.compiler.opencl_target.memory import Memory
from backpass.compiler.opencl_target.phase import ROWS, Operand, Phase, Point, whole
from backpass.compiler.opencl_target.primitives import Copy
from backpass.compiler.opencl_target.profile import Machine, ceil_div
from backpass.compiler.opencl_target.vectorise import is_row_major

COMBINED = {"sum": "{0} + {1}", "max": "MAXIMUM({0}, {1})", "min": "MINIMUM({0}, {1})"}


class Lines:
    """C code under construction."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.depth = 0
        self.names = 0
        self._hoisting: tuple[str, dict[str, str]] | None = None

    def add(self, line: str) -> None:
        self.lines.append("    " * self.depth + line)

    def declare(self, line: str) -> None:
        """At the top of the function."""
        self.lines.insert(0, line)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.add(f"{head} {{".lstrip())
        self.depth += 1
        yield
        self.depth -= 1
        self.add("}")

    @contextmanager
    def loop(self, name: str, most: int, bound: str | None = None, rolled: bool = False) -> Iterator[Index]:
        """Counts up to `bound`, which is at most `most`. One round needs no loop."""
        with ExitStack() as stack:
            if most > 1:
                head = f"for (int {name} = 0; {name} < {bound or most}; {name}++)"
                stack.enter_context(self.block("ROLLED " * rolled + head))
            yield Index.variable(name, most)

    @contextmanager
    def hot_loop(self, variable: str) -> Iterator[None]:
        """Around a loop in which every address should be a pointer, a multiple of `variable`, and a constant."""
        start, pointers = len(self.lines), dict[str, str]()
        self._hoisting = (variable, pointers)
        yield
        self._hoisting = None
        self.lines[start:start] = [
            f"{'    ' * self.depth}global real *const {name} = {value};" for value, name in pointers.items()
        ]

    def based(self, buffer: str, position: Index) -> tuple[str, Index]:
        """Left to itself, LLVM works whole addresses out again in each round."""
        if self._hoisting is None:
            return buffer, position
        variable, pointers = self._hoisting
        fixed, moving = position.split([variable, "lane"])
        if not fixed.terms:
            return buffer, position
        value = f"{buffer} + ({Index(fixed.terms)})"
        return pointers.get(value) or pointers.setdefault(value, self.name("from")), moving + fixed.offset

    def name(self, word: str | None) -> str:
        """The number keeps a user's name clear of C's words and of ours."""
        self.names += 1
        return f"{c_name(word or 't')}_{self.names}"


def c_name(word: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", word).lstrip("_0123456789").rstrip("_") or "t"


def c_number(value: float, dtype: str) -> str:
    with np.errstate(over="ignore"):
        rounded = np.dtype(dtype).type(value)
    if not math.isfinite(rounded):
        return "NAN" if math.isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"
    return str(rounded) + "f" * (dtype == "float32")


class Statements(Evaluator):
    type = "real"

    def __init__(self, phase: Phase, memory: Memory, machine: Machine, code: Lines) -> None:
        super().__init__(phase)
        self.memory, self.machine, self.code = memory, machine, code
        self.named: dict[str, str] = {}
        self.tests: dict[str, str] = {}
        self.tile_loops: set[str] = set()  # of a CPU's epilogue, and the rounds of its inner one
        self.tile_width = "1"
        self.origin: Point = {}  # where a part's own range starts, from which its points are counted

    def at(self, operand: Operand, point: Point) -> At:
        return operand.at({axis: index + self.origin.get(axis, 0) for axis, index in point.items()})

    def let(self, node: Node, expression: str) -> str:
        if expression not in self.named:
            self.named[expression] = self.code.name(node.name or node.hint)
            self.code.add(f"const {self.type} {self.named[expression]} = {expression};")
        return self.named[expression]

    def typed(self, scalar: str) -> str:
        return scalar

    def number(self, value: float) -> str:
        text = c_number(value, self.machine.dtype)
        # NAN and INFINITY are floats whatever `real` is, and a minus sign must not meet another.
        return self.typed(text if text[0].isdigit() else f"(real)({text})")

    def immediate(self, node: Node) -> str:
        return (
            self.typed(self.load_index(node, Index(), ()))
            if scalar_of(node) is None
            else self.number(scalar_of(node) or 0.0)
        )

    def apply(self, node: Node, operands: list[str]) -> str:
        op = node.op
        assert isinstance(op, ew.Elementwise) and op.opencl, op
        if op.tests:
            operands[0] = f"({self.tests.get(operands[0]) or operands[0] + ' != 0'})"
        expression = self.expression(op, operands)
        if not op.is_comparison:
            return self.let(node, expression)
        # A comparison that only a selection reads is never made into a number.
        value = f"({expression} ? {self.number(1)} : {self.number(0)})"
        self.tests[value] = expression
        return value

    def expression(self, op: ew.Elementwise, operands: list[str]) -> str:
        return op.opencl.format(*operands, zero=self.number(0))

    def place(self, node: Node, row: Index, at: At) -> tuple[str, Index]:
        """The buffer and the position of one element; for a draw, its position among all draws of its site."""
        if not is_row_major(node):
            return self.memory.address(node, row, at)
        flat = flat_index(at, node.shape)
        if isinstance(node.op, Uniform):
            start = Index.of("draw_row", 0, UNBOUNDED, []) + row if node.batched else Index()
            return "", start * (8 * ceil_div(node.size, 8)) + flat
        if isinstance(node.op, Input):
            buffer = f"input{list(self.memory.inputs).index(node.op.name)}"
        else:
            assert isinstance(node.op, Copy) and node.op.output is not None
            buffer = f"output{list(self.memory.outputs).index(node.op.output)}"
        return buffer, Index.of(f"(long)order[{row}]", 0, UNBOUNDED, row.variables) * node.size + flat

    def load_index(self, node: Node, row: Index, at: At) -> str:
        if isinstance(node.op, Counter | Iteration):
            return f"(real)now->{node.op.name if isinstance(node.op, Counter) else 'iteration'}"
        if node not in self.phase.reads and node not in self.phase.stores:
            return c_number(scalar_of(node) or 0, self.machine.dtype)
        buffer, position = self.place(node, row, at)
        if isinstance(node.op, Uniform):
            return f"uniform_one(now, {node.op.site}, {position})"
        return (
            f"(real){buffer}[{position}]"
            if isinstance(node.op, Input)
            else "{}[{}]".format(*self.code.based(buffer, position))
        )

    def load(self, node: Node, row: Index, at: At) -> str:
        return self.let(node, self.typed(self.load_index(node, row, at)))

    def store(self, result: Operand, point: Point, value: str, operator: str = "=") -> None:
        buffer, position = self.place(result.node, point.get(ROWS, Index()), self.at(result, point))
        self.code.add(f"{buffer}[{position}] {operator} {value};")

    def scatter(self, point: Point, how: str) -> None:
        """One pass of a scatter, at one element. A long one also keeps what rounding leaves out of each total."""
        assert self.phase.reduction
        result, *lost = map(whole, self.phase.stores)
        if how in ("0", "start"):
            for cleared in [result] * (how == "0") + lost:
                self.store(cleared, point, "0")
            return
        part = self.operand(self.phase.reduction.operands[0], point)
        if not lost:
            self.store(result, point, part, how)
            return
        total, rest = (self.load(each.node, point.get(ROWS, Index()), self.at(each, point)) for each in (result, *lost))
        self.code.add(f"{self.type} total = {total}, rest = {rest} + {part};")
        self.code.add(f"CARRY({self.type}, total, rest)")
        self.store(result, point, "total")
        self.store(lost[0], point, "rest")

    def accumulated(self, total: str, point: Point) -> str:
        """`total`, with the reduction's term at this point."""
        reduction = self.phase.reduction
        assert reduction
        values = [self.operand(operand, point) for operand in reduction.operands]
        return ("fma({1}, {2}, {0})" if self.phase.is_product else COMBINED[reduction.how]).format(total, *values)

    def finish(self, point: Point, first_value: str | None) -> None:
        """The epilogue. Every old value is loaded before any new one is stored, since some share their place."""
        phase, first = self.phase, self.phase.nodes[0]
        if first_value:
            if phase.reduction and phase.reduction.over_rows and not phase.is_first_half:
                first_value += " * now->per_row" if phase.is_product else " / (real)now->rows"
            self.assume(whole(first), point, self.let(first, first_value))
        values = {node: self.operand(whole(node), point) for node in phase.nodes}
        for node in phase.stores:
            self.store(whole(node), point, values[node])
