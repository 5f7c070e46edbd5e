"""Primitives that take no operands."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from backpass.compiler.ir.node import BINARY, REAL, Kind, Node, Op, Rounds, Shape
from backpass.compiler.ir.python_code import Binds, Code, call, shape_code

LONGEST_LIST = 16  # of evenly spaced numbers that is written out


@dataclass(frozen=True)
class Constant(Op):
    data: bytes
    shape: Shape
    is_constant = True

    @cached_property
    def value(self) -> NDArray[np.float64]:
        return np.frombuffer(self.data, np.float64).reshape(self.shape)

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        if not self.shape:
            text = _literal(self.value.item())
            return Code(text, Binds.SIGN if text.startswith("-") else Binds.ATOM)
        dtype = "int" if node.kind.classes else "real"
        if np.array_equal(self.value, np.arange(node.size)):
            return call("np.arange", node.size, dtype=dtype)
        if node.size > LONGEST_LIST and (steps := _evenly_spaced(self.value.ravel())):
            numbers = call("np.arange", steps.start, steps.stop, steps.step).then(f".astype({dtype})")
            return numbers.then(f".reshape{self.shape}") if node.rank > 1 else numbers
        return call("np.array", _literal(self.value.tolist()), dtype)

    def __repr__(self) -> str:
        return f"Constant({_literal(self.value.tolist())})"


def _evenly_spaced(values: NDArray[np.float64]) -> range | None:
    if not (abs(values) < 2**53).all() or not (step := int(values[1] - values[0])):
        return None
    steps = range(int(values[0]), int(values[0]) + step * len(values), step)
    return steps if steps[-1] == values[-1] and np.array_equal(values, steps) else None


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_literal, value))}]"
    if not math.isfinite(value):
        return repr(value).replace("inf", "np.inf").replace("nan", "np.nan")
    if value.is_integer() and abs(value) < 1e9 and repr(value) != "-0.0":
        return str(int(value))
    # 1 - 0.9 reads better as 0.1, and the two differ by no more than float64's own rounding of 0.9.
    short = float(f"{value:.8g}")
    return repr(short if math.isclose(short, value, rel_tol=1e-15) else value)


def constant(value: ArrayLike, kind: Kind = REAL) -> Node:
    array = np.asarray(value, np.float64)
    return Node(Constant(array.tobytes(), array.shape), (), array.shape, kind)


def scalar_of(node: Node) -> float | None:
    """The value of a scalar constant."""
    return float(node.op.value) if isinstance(node.op, Constant) and not node.shape else None


def quoted(name: str) -> str:
    return json.dumps(name, ensure_ascii=False)


@dataclass(frozen=True)
class Input(Op):
    name: str

    def is_batched(self, args: Sequence[Node]) -> bool:
        return True

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        return Code(f"batch[{quoted(self.name)}]")


@dataclass(frozen=True)
class Variable(Op):
    """An array that a run keeps: a parameter, a state, or a mean over the data."""

    name: str

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        return Code(f"state[{quoted(self.name)}]")


@dataclass(frozen=True)
class Counter(Op):
    """`step`, `epoch`, `progress`, or the number of `rows` in this batch."""

    name: str

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        return call("real", f"clock.{self.name}")


def counter(name: str) -> Node:
    return Node(Counter(name), (), (), hint=name)


@dataclass(frozen=True)
class Blank(Op):
    """A value that each routine fills in for itself: `training`, or the gradient that an optimizer is given."""

    name: str


TRAINING = Blank("training")


def switch(blank: Blank) -> Node:
    return Node(blank, (), (), BINARY)


@dataclass(frozen=True)
class Uniform(Op):
    """Draws from [0, 1). `site` tells one place in the model from another."""

    site: int
    per_example: bool
    loops: tuple[Rounds, ...] = ()  # outermost first

    @property
    def changes_with(self) -> tuple[Rounds, ...]:
        return self.loops

    def moved(self, old: Rounds, new: Rounds) -> "Uniform":
        return replace(self, loops=tuple(new if rounds == old else rounds for rounds in self.loops))

    def round_code(self, prefix: str = "") -> str:
        """The number of this round, among all those of its loops."""
        strides = (math.prod(inner.count for inner in self.loops[n + 1 :]) for n in range(len(self.loops)))
        terms = zip(self.loops, strides, strict=True)
        return " + ".join(prefix + rounds.counter + f" * {stride}" * (stride > 1) for rounds, stride in terms)

    def is_batched(self, args: Sequence[Node]) -> bool:
        return self.per_example

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        method, shape = "uniform_rows" if self.per_example else "uniform", shape_code(node.shape, False)
        return call(f"clock.{method}", self.site, shape, "real", *filter(None, [self.round_code()]))
