"""Straight-line OpenCL C for one element of a phase: loads, arithmetic and stores."""

import math
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.index import UNBOUNDED, Bound, Index, Symbol, Term, flat_index
from backpass.compiler.ir.leaves import Counter, Input, Uniform, scalar_of
from backpass.compiler.targets.opencl.code.lines import Lines
from backpass.compiler.targets.opencl.lowering.primitives import is_row_major
from backpass.compiler.targets.opencl.phases.expressions import (
    ROWS,
    Apply,
    Expression,
    Immediate,
    Load,
    Lookup,
    Masked,
    Total,
)
from backpass.compiler.targets.opencl.phases.phase import Phase
from backpass.compiler.targets.opencl.planning.memory import Memory
from backpass.compiler.targets.opencl.profile import Machine, ceil_div

COMBINED = {"sum": "{0} + {1}", "max": "MAXIMUM({0}, {1})", "min": "MINIMUM({0}, {1})"}


class Point(NamedTuple):
    """What each loop axis's counter stands for."""

    at: Mapping[int, Index]
    valid: str = ""  # how many lanes of a vector count


def c_number(value: float, dtype: str) -> str:
    with np.errstate(over="ignore"):
        rounded = np.dtype(dtype).type(value)
    if not math.isfinite(rounded):
        return "NAN" if math.isnan(rounded) else "INFINITY" if rounded > 0 else "-INFINITY"
    return str(rounded) + "f" * (dtype == "float32")


def draws_of(op: Uniform) -> str:
    """The arguments that tell one place's draws, in one round, from all others."""
    return f"now, {op.site}, {op.round_code('now->') or 0}"


class Statements:
    type = "real"

    def __init__(self, phase: Phase, memory: Memory, machine: Machine, code: Lines) -> None:
        self.phase, self.memory, self.machine, self.code = phase, memory, machine, code
        self.known: dict[Hashable, str] = {}  # by expression and point, or by its text
        self.tests: dict[str, str] = {}
        self.total = ""
        self.branches = 0  # that the next line is in

    def value(self, expression: Expression, point: Point) -> str:
        key = expression, *(point.at[axis] for axis in expression.axes)
        if key not in self.known:
            match expression:
                case Immediate():
                    text = self.typed(self.element(expression, point))
                case Load():
                    text = self.load(expression, point)
                case Apply(op, operands, name):
                    text = self._apply(op, [self.value(operand, point) for operand in operands], name)
                case Masked():
                    text = self._masked(expression, point)
                case Total(name):
                    text = self.let(name, self.total)
            self.known[key] = text
        return self.known[key]

    def accumulated(self, total: str, point: Point) -> str:
        """`total`, with the reduction's term at this point."""
        reduction = self.phase.reduction
        assert reduction
        values = [self.value(operand.value, point) for operand in reduction.operands]
        return ("fma({1}, {2}, {0})" if self.phase.is_product else COMBINED[reduction.how]).format(total, *values)

    def finish(self, point: Point, total: str) -> None:
        """The epilogue. Every old value is loaded before any new one is stored, since some share their place."""
        self.total = total
        for expression in self.phase.values:
            self.value(expression, point)
        for place, value in self.phase.stores:
            self.store(place, point, self.value(value, point))

    def target(self, point: Point) -> str:
        """Where along its first axis a scatter puts the part at this point."""
        assert self.phase.reduction
        index = self.phase.reduction.operands[1].value
        assert isinstance(index, Load | Immediate)
        return str(self.index(Lookup(index, self.phase.shape[0]).index, point))

    def scatter(self, point: Point, how: str) -> None:
        """One pass of a scatter, at one element. A long one also keeps what rounding leaves out of each total."""
        assert self.phase.reduction
        result, *lost = (store.place for store in self.phase.stores)
        if how in ("0", "start"):
            for cleared in [result] * (how == "0") + lost:
                self.store(cleared, point, "0")
            return
        part = self.value(self.phase.reduction.operands[0].value, point)
        if not lost:
            self.store(result, point, part, how)
            return
        total, rest = (self.load(each, point) for each in (result, *lost))
        self.code.add(f"{self.type} total = {total}, rest = {rest} + {part};")
        self.code.add(f"CARRY({self.type}, total, rest)")
        self.store(result, point, "total")
        self.store(lost[0], point, "rest")

    def let(self, name: str | None, expression: str) -> str:
        if expression not in self.known:
            self.known[expression] = self.code.name(name)
            self.code.add(f"const {self.type} {self.known[expression]} = {expression};")
        return self.known[expression]

    def typed(self, scalar: str) -> str:
        return scalar

    def number(self, value: float) -> str:
        return self.typed(self._literal(value))

    def expression(self, op: ew.Elementwise, operands: list[str]) -> str:
        return op.opencl.format(*operands, zero=self.number(0))

    def index(self, index: Index, point: Point) -> Index:
        def change(term: Term) -> Index | None:
            if isinstance(term, Lookup):
                variables = [name for axis in term.source.axes for name in point.at[axis].variables]
                return Index.of(
                    f"as_index({self.element(term.source, point)}, {term.length})", term.length - 1, variables
                )
            return point.at[int(term.text)] if isinstance(term, Symbol) else None

        return index.rewritten(change)

    def indices(self, load: Load, point: Point) -> list[Index]:
        """Where a mask will drop the result, they are only kept inside the array. A draw has no ends."""
        at = [self.index(index, point) for index in load.at]
        ends = zip(at, load.node.shape, load.strays, strict=True)
        is_draw = isinstance(load.node.op, Uniform)
        return [index.clamped(size) if strays and not is_draw else index for index, size, strays in ends]

    def position(self, load: Load, point: Point, at: list[Index] | None = None) -> Index:
        """Of one element in its buffer; for a draw, among all draws of its site."""
        node, at = load.node, self.indices(load, point) if at is None else at
        row = point.at[ROWS] if node.batched else Index()
        if not is_row_major(node):
            return self.memory.address(node, row, at, load.part)
        flat = flat_index(at, node.shape)
        if isinstance(node.op, Uniform):
            start = Index.of("draw_row", UNBOUNDED) + row if node.batched else Index()
            return start * (8 * ceil_div(node.size, 8)) + flat
        return Index.of(f"(long)order[{row}]", UNBOUNDED, row.variables) * node.size + flat

    def element(self, source: Load | Immediate, point: Point) -> str:
        """One number, even among vectors."""
        op = source.node.op
        if isinstance(op, Counter):
            return f"(real)now->{op.name}"
        if isinstance(source, Immediate):
            return self._literal(scalar_of(source.node) or 0.0)
        position = self.position(source, point)
        if isinstance(op, Uniform):
            return f"uniform_one({draws_of(op)}, {position})"
        buffer = self.memory.buffer(source.node)
        return (
            f"(real){buffer}[{position}]"
            if isinstance(op, Input)
            else "{}[{}]".format(*self.code.based(buffer, position))
        )

    def load(self, load: Load, point: Point) -> str:
        return self.let(load.node.name or load.node.hint, self.typed(self.element(load, point)))

    def store(self, place: Load, point: Point, value: str, operator: str = "=") -> None:
        self.code.add(f"{self.memory.buffer(place.node)}[{self.position(place, point)}] {operator} {value};")

    def holds(self, mask: list[Bound], point: Point) -> tuple[list[str], list[str]]:
        """The conditions for the mask to hold in any lane, and those for it to hold in each."""
        return [test for at, extent in mask for test in within(self.index(at, point), 0, extent)], []

    def _literal(self, value: float) -> str:
        text = c_number(value, self.machine.dtype)
        # NAN and INFINITY are floats whatever `real` is, and a minus sign must not meet another.
        return text if text[0].isdigit() else f"(real)({text})"

    def _apply(self, op: ew.Elementwise, operands: list[str], name: str | None) -> str:
        assert op.opencl, op
        if op.tests:
            operands[0] = f"({self.tests.get(operands[0]) or operands[0] + ' != 0'})"
        expression = self.expression(op, operands)
        if not op.is_comparison:
            return self.let(name, expression)
        # A comparison that only a selection reads is never made into a number.
        value = f"({expression} ? {self.number(1)} : {self.number(0)})"
        self.tests[value] = expression
        return value

    def _masked(self, masked: Masked, point: Point) -> str:
        name = self.code.name(masked.name)
        self.code.add(f"{self.type} {name} = 0;")
        for mask, expression in masked.pieces:
            any_lane, each_lane = self.holds(mask, point)
            with self._branch(any_lane):
                value = self.value(expression, point)
                self.code.add(
                    f"{name} = {' && '.join(each_lane)} ? {value} : {name};" if each_lane else f"{name} = {value};"
                )
        return name

    @contextmanager
    def _branch(self, conditions: list[str]) -> Iterator[None]:
        outer, self.known, self.branches = self.known, dict(self.known), self.branches + 1
        with self.code.block(f"if ({' && '.join(conditions)})" if conditions else ""):
            yield
        self.known, self.branches = outer, self.branches - 1


def within(index: Index, low: int, after: int) -> list[str]:
    """The tests that low <= index < after, but for those that its range already passes."""
    return [f"{index} >= {low}"] * (index.low < low) + [f"{index} < {after}"] * (index.high >= after)
