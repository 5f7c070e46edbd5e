"""The built-in functions and operators. Each checks its operands; its Python signature is its signature."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from backpass.compiler import limits
from backpass.compiler.diagnostics import Mistake
from backpass.compiler.elaborate import checks
from backpass.compiler.elaborate.checks import broadcastable, integer, integers, mismatch
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir import movement, reductions
from backpass.compiler.ir.energy import Group
from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.node import BINARY, Node, class_of
from backpass.compiler.ir.reductions import LETTERS, Reduce, contract


def _unary(op: ew.Elementwise) -> Callable[[Node], Node]:
    return lambda x: op(x)


def _binary(op: ew.Elementwise, what: str) -> Callable[[Node, Node], Node]:
    return lambda a, b: op(*broadcastable(what, a, b))


def truth(x: Node) -> Node:
    return x if x.kind == BINARY else ew.ne(x, 0)


def _logical(op: ew.Elementwise, what: str) -> Callable[[Node, Node], Node]:
    return lambda a, b: op(*map(truth, broadcastable(what, a, b)))


def matmul(a: Node, b: Node) -> Node:
    if not a.shape or not b.shape:
        raise mismatch(f"'@' needs vectors or matrices, but is given {a.type_text} and {b.type_text}; use '*'", a, b)
    inner = b.shape[max(b.rank - 2, 0)]
    problem = f"'@' cannot multiply {list(a.shape)} by {list(b.shape)}"
    if a.shape[-1] != inner:
        raise mismatch(f"{problem}: the inner sizes {a.shape[-1]} and {inner} differ", a, b)
    stack = max(a.shape[:-2], b.shape[:-2], key=lambda shape: (len(shape), math.prod(shape)))
    if not all(checks.fits(x.shape[:-2], stack) for x in (a, b)):
        raise mismatch(f"{problem}: the leading sizes differ", a, b)
    a, b = (movement.broadcast(x, stack + x.shape[-2:]) if x.rank > 2 else x for x in (a, b))
    leading, row, column = LETTERS[3 : 3 + len(stack)], "i" * (a.rank > 1), "k" * (b.rank > 1)
    left, right = leading * (a.rank > 2) + row + "j", leading * (b.rank > 2) + "j" + column
    return contract(a, left, b, right, leading + row + column)


def _axes(x: Node, axis: Node | None) -> list[int]:
    if axis is None:
        return list(range(x.rank))
    axes = integers(axis, "'axis'")
    for number in axes:
        if not -x.rank <= number < x.rank:
            raise mismatch(f"{x.type_text} has no axis {number}; axes count within one example", x)
    if len({number % x.rank for number in axes}) < len(axes):
        raise Mistake("an axis is listed twice")
    return [number % x.rank for number in axes]


def _reduction(how: str, x: Node, axis: Node | None = None, keepdims: Node | None = None) -> Node:
    try:
        axes = _axes(x, axis)
    except Mistake as mistake:
        if how in ("max", "min"):
            mistake.message += f" (for the {how}imum of two values, write {how}imum(a, b))"
        raise
    if how == "argmax":
        if axis is not None and len(axes) != 1:
            raise Mistake("argmax takes one axis")
        source, along = (flatten(x), [0]) if axis is None else (x, axes)
        checks.indexable(source.shape[along[0]])
        result = reductions.reduce(how, source, along)
    elif how == "mean":
        result = ew.div(reductions.reduce("sum", x, axes), math.prod(x.shape[axis] for axis in axes))
    else:
        result = reductions.reduce(how, x, axes)
    if keepdims is not None and integer(keepdims, "'keepdims'"):
        return movement.reshape(result, [1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return result


def softmax(x: Node, axis: Node | None = None) -> Node:
    if not x.shape:
        raise mismatch("softmax needs a vector, but is given a scalar; for one probability, use sigmoid", x)
    return reductions.softmax(x, [x.rank - 1] if axis is None else _axes(x, axis))


def where(condition: Node, a: Node, b: Node) -> Node:
    return ew.where(*broadcastable("where", condition, a, b))


def clip(x: Node, low: Node, high: Node) -> Node:
    x, low, high = broadcastable("clip", x, low, high)
    raised = ew.where(ew.lt(x, low), low, x)
    return ew.where(ew.gt(raised, high), high, raised)


def xlogy(x: Node, y: Node) -> Node:
    x, y = broadcastable("xlogy", x, y)
    return ew.chain(x, ew.log(y))


def flatten(x: Node) -> Node:
    return movement.reshape(x, [x.size])


def outer(a: Node, b: Node) -> Node:
    return contract(flatten(a), "i", flatten(b), "j", "ij")


def transpose(x: Node, axes: Node | None = None) -> Node:
    order = list(reversed(range(x.rank))) if axes is None else _axes(x, axes)
    if len(order) != x.rank:
        raise mismatch(f"transpose needs each of the {x.rank} axes once", x)
    return movement.transpose(x, order)


def reshape(x: Node, shape: Node) -> Node:
    asked = integers(shape, "a shape")
    rest = x.size // max(1, abs(math.prod(asked)))
    sizes = [rest if size == -1 and asked.count(-1) == 1 else size for size in asked]
    if math.prod(sizes) != x.size:
        raise mismatch(f"cannot reshape {list(x.shape)}, which has {x.size} elements, to {asked}", x)
    return movement.reshape(x, checks.checked_shape(tuple(sizes)))


def concat(*parts: Node, axis: Node | None = None) -> Node:
    if not parts:
        raise Mistake("concat needs something to join")
    vectors = [part if part.shape else flatten(part) for part in parts]
    along = 0 if axis is None else _axes(vectors[0], checks.scalar(axis, "'axis'"))[0]
    for part in vectors:
        if part.rank != vectors[0].rank or movement.resized(part.shape, along, 0) != movement.resized(
            vectors[0].shape, along, 0
        ):
            shapes = f"{list(vectors[0].shape)} and {list(part.shape)}"
            raise mismatch(f"concat cannot join {shapes} on axis {along}", parts[0], part)
    return movement.concat(vectors, along)


def stack(items: list[Node]) -> Node:
    """A list literal."""
    if not items:
        return constant([])
    if all(item.size == 1 for item in items) and len({item.shape for item in items}) > 1:
        items = [movement.reshape(item, ()) for item in items]
    for item in items:
        if item.shape != items[0].shape:
            shapes = f"{list(items[0].shape)} and {list(item.shape)}"
            raise mismatch(f"the items of a list must have one shape, but these have {shapes}", items[0], item)
    return movement.concat([movement.reshape(item, (1, *item.shape)) for item in items], 0)


def range_(start: Node, stop: Node | None = None, step: Node | None = None) -> Node:
    bounds = [integer(bound, "a bound of range") for bound in (start, stop, step) if bound is not None]
    if bounds[2:] == [0]:
        raise Mistake("the step of a range cannot be 0")
    numbers = range(*bounds)
    if numbers[limits.CONSTANT_ELEMENTS :]:
        raise Mistake(f"this range is longer than the limit of {limits.CONSTANT_ELEMENTS:,}")
    return constant(np.fromiter(numbers, np.float64))


def onehot(y: Node, n: Node | None = None) -> Node:
    if isinstance(y.op, Reduce) and isinstance(y.args[0].op, Group) and y.kind == y.args[0].op.kind and n is None:
        return y.args[0]
    if n is None and not y.kind.classes and y.kind != BINARY:
        raise mismatch(f"onehot needs a class, but is given {y.type_text}; or say how many, as in onehot(i, 10)", y)
    length = (y.kind.classes or 2) if n is None else checks.indexable(integer(n, "the number of classes", 1))
    return movement.onehot(index_into(y, length), length)


def index_into(index: Node, length: int) -> Node:
    """`index`, checked against the length of the axis that it is for."""
    checks.indexable(length)
    values = checks.known_value(index)
    if values is None:
        if index.kind.classes > length:
            raise mismatch(f"a {index.kind} cannot index an axis of only {length}", index)
        return index
    numbers = integers(flatten(index) if index.rank > 1 else index, "an index")
    for number in numbers:
        if not -length <= number < length:
            raise Mistake(f"the index {number} is out of range for an axis of {length}; indices count from 0")
    return constant(np.reshape(numbers, values.shape) % length, class_of(length))


def pick(x: Node, index: Node) -> Node:
    if not x.shape or index.size != x.size // x.shape[-1]:
        advice = "; for one-hot or soft labels t, write -sum(t * log(p))" if x.shape == index.shape else ""
        wanted = f"one class for each vector of {list(x.shape)}"
        raise mismatch(f"expected {wanted}, but is given {index.type_text}{advice}", x, index)
    index, length = movement.reshape(index_into(index, x.shape[-1]), x.shape[:-1]), x.shape[-1]
    if not index.shape:
        return movement.take(x, index)
    starts = np.arange(0, checks.indexable(x.size), length).reshape(index.shape)
    return movement.take(flatten(x), ew.add(clamped(index, length), constant(starts)))


def clamped(index: Node, length: int) -> Node:
    if index.kind.classes:
        return index
    return ew.where(ew.gt(index, 0), ew.minimum(ew.floor(index), length - 1), 0)


def size(x: Node, axis: Node | None = None) -> Node:
    return constant(math.prod(x.shape[number] for number in _axes(x, axis)))


ARITHMETIC = {"+": ew.add, "-": ew.sub, "*": ew.mul, "/": ew.div, "^": ew.power, "**": ew.power}
COMPARISONS = {op.python: op for op in (ew.lt, ew.le, ew.gt, ew.ge, ew.eq, ew.ne)}
BINARY_OPERATORS: dict[str, Callable[..., Node]] = {
    **{symbol: _binary(op, f"'{symbol}'") for symbol, op in (ARITHMETIC | COMPARISONS).items()},
    "@": matmul,
    "and": _logical(ew.mul, "'and'"),
    "or": _logical(ew.maximum, "'or'"),
}
UNARY_OPERATORS: dict[str, Callable[..., Node]] = {"-": ew.neg, "+": lambda x: x, "not": lambda x: ew.eq(x, 0)}
UNARY = (ew.exp, ew.expm1, ew.log, ew.log1p, ew.sqrt, ew.absolute, ew.sign, ew.floor, ew.sin, ew.cos, ew.tanh)

FUNCTIONS: dict[str, Callable[..., Node]] = {
    **{op.name: _unary(op) for op in (*UNARY, ew.sigmoid, ew.softplus, ew.stop_gradient)},
    **{op.name: _binary(op, op.name) for op in (ew.maximum, ew.minimum)},
    **{how: partial(_reduction, how) for how in ("sum", "mean", "max", "min", "argmax", "logsumexp")},
    **{f.__name__: f for f in (softmax, where, clip, xlogy, flatten, outer, transpose, reshape, concat)},
    **{f.__name__: f for f in (onehot, pick, size)},
    "range": range_,
    "shape": lambda x: constant(x.shape),
}
