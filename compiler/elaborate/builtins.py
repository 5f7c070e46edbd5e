"""The built-in functions and operators. Each checks its operands; its Python signature is its signature."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from backpass.compiler import limits
from backpass.compiler.diagnostics import Mistake
from backpass.compiler.elaborate import checks
from backpass.compiler.elaborate.checks import broadcastable, integer, integers, mismatch
from backpass.compiler.elaborate.products import einsum, matmul
from backpass.compiler.elaborate.sliding import overlap_add, windows
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir import movement, reductions
from backpass.compiler.ir.energy import Group
from backpass.compiler.ir.leaves import constant, scalar_of
from backpass.compiler.ir.node import BINARY, REAL, Node, class_of
from backpass.compiler.ir.reductions import Reduce, contract

MOST_DECIMALS = 38  # the largest power of 10 in a float32


def _unary(op: ew.Elementwise) -> Callable[[Node], Node]:
    return lambda x: op(x)


def _binary(op: ew.Elementwise, what: str) -> Callable[[Node, Node], Node]:
    return lambda a, b: op(*broadcastable(what, a, b))


def truth(x: Node) -> Node:
    return x if x.kind == BINARY else ew.ne(x, 0)


def _logical(op: ew.Elementwise, what: str) -> Callable[[Node, Node], Node]:
    return lambda a, b: op(*map(truth, broadcastable(what, a, b)))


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


def _along_one_axis(what: str, x: Node, axis: Node | None) -> tuple[Node, int]:
    """With no axis given, the elements stand in one line."""
    if axis is None:
        return flatten(x), 0
    if axis.size != 1:
        raise Mistake(f"{what} takes one axis")
    return x, _axes(x, axis)[0]


def _reduction(how: str, x: Node, axis: Node | None = None, keepdims: Node | None = None) -> Node:
    try:
        axes = _axes(x, axis)
    except Mistake as mistake:
        if how in ("max", "min"):
            mistake.message += f" (for the {how}imum of two values, write {how}imum(a, b))"
        raise
    if how in ("argmax", "argmin"):
        source, along = _along_one_axis(how, x, axis)
        checks.indexable(source.shape[along])
        result = reductions.reduce("argmax", source if how == "argmax" else ew.neg(source), [along])
    elif how == "mean":
        result = ew.div(reductions.reduce("sum", x, axes), math.prod(x.shape[axis] for axis in axes))
    else:
        result = reductions.reduce(how, x, axes)
    if keepdims is not None and integer(keepdims, "'keepdims'"):
        return movement.reshape(result, [1 if axis in axes else size for axis, size in enumerate(x.shape)])
    return result


def cumsum(x: Node, axis: Node | None = None) -> Node:
    return reductions.cumsum(*_along_one_axis("cumsum", x, axis))


def _softmax(log: bool, x: Node, axis: Node | None = None) -> Node:
    if not x.shape:
        raise mismatch("softmax needs a vector, but is given a scalar; for one probability, use sigmoid", x)
    if not (axes := [x.rank - 1] if axis is None else _axes(x, axis)):
        raise Mistake("softmax needs at least one axis")
    return reductions.softmax(x, axes, log)


def round_(x: Node, decimals: Node | None = None) -> Node:
    places = 0 if decimals is None else integer(decimals, "'decimals'")
    if abs(places) > MOST_DECIMALS:
        raise Mistake(f"'decimals' must be from -{MOST_DECIMALS} to {MOST_DECIMALS}")
    scale, back = (ew.mul, ew.div) if places > 0 else (ew.div, ew.mul)
    return back(ew.rounded(scale(x, 10.0 ** abs(places))), 10.0 ** abs(places)) if places else ew.rounded(x)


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


def broadcast(x: Node, shape: Node) -> Node:
    sizes = checks.checked_shape(tuple(integers(shape, "a shape")))
    if x.size > 1 and not checks.fits(x.shape, sizes):
        raise mismatch(f"cannot broadcast {list(x.shape)} to {list(sizes)}", x)
    return movement.broadcast(x if x.size > 1 else movement.reshape(x, ()), sizes)


def pad(x: Node, widths: Node, value: Node | None = None) -> Node:
    if widths.shape not in ((), (2,), (0,)) and (widths.shape[1:] != (2,) or widths.shape[0] > x.rank):
        wanted = f"[before, after] for each of at most {x.rank} leading axes, as in [[1, 1]]"
        raise mismatch(f"pad needs {wanted}, but is given {widths.type_text}", x, widths)
    numbers = integers(flatten(widths), "a width")
    if min(numbers, default=0) < 0:
        raise Mistake("a width cannot be negative; to cut an axis short, take a slice")
    if widths.rank < 2:  # one number or one pair serves every axis
        numbers *= x.rank * (2 - widths.rank)
    fill = _padding(x, constant(0) if value is None else checks.scalar(value, "'value'"))
    for axis, (before, after) in enumerate(zip(numbers[::2], numbers[1::2], strict=True)):
        shape = checks.checked_shape(movement.resized(x.shape, axis, before + x.shape[axis] + after))
        if scalar_of(fill) != 0:
            ends = [movement.broadcast(fill, movement.resized(shape, axis, width)) for width in (before, after)]
            x = movement.concat([part for part in (ends[0], x, ends[1]) if part.size], axis)
        elif shape != x.shape:
            x = Node(movement.Spread(axis, range(before, before + x.shape[axis])), (x,), shape, x.kind)
    return x


def _padding(x: Node, value: Node) -> Node:
    """A number that is one of x's classes leaves it a class."""
    if (number := checks.known_value(value)) is None:
        return value
    return constant(number, x.kind if 0 <= number < (x.kind.classes or 2) and number % 1 == 0 else REAL)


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


def identity(n: Node) -> Node:
    length = checks.checked_shape((integer(n, "the size", 1),) * 2)[0]
    return movement.onehot(constant(np.arange(length), class_of(length)), length)


def scatter(parts: Node, i: Node, n: Node, axis: Node | None = None) -> Node:
    length = integer(n, "the number of places", 1)
    first = 0 if axis is None else integer(axis, "'axis'")
    checks.checked_shape(i.shape)
    index, parts = index_into(i, length), parts if parts.shape else movement.broadcast(parts, i.shape)
    rank = parts.rank - index.rank + 1
    along = first + rank if first < 0 else first
    if not 0 <= along < rank or parts.shape[along : along + index.rank] != index.shape:
        problem = f"{list(parts.shape)} does not have the indices' shape, {list(index.shape)}, at axis {first}"
        raise mismatch(f"scatter needs one part for each index, but {problem}", parts, i)
    if (place := scalar_of(index)) is not None:
        part = movement.reshape(parts, (*parts.shape[:along], 1, *parts.shape[along:]))
        spread = movement.Spread(along, range(int(place), int(place) + 1))
        return Node(spread, (part,), movement.resized(part.shape, along, length))
    others = [*range(along), *range(along + index.rank, parts.rank)]
    leading = movement.transpose(parts, [*range(along, along + index.rank), *others])
    total = Node(movement.Scatter(), (leading, index), (length, *leading.shape[index.rank :]))
    return movement.transpose(total, [*range(1, along + 1), 0, *range(along + 1, rank)])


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
ARITHMETIC |= {"//": ew.floor_divide, "%": ew.remainder}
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
    **{op.name: _unary(op) for op in (*UNARY, ew.erf, ew.sigmoid, ew.softplus, ew.stop_gradient)},
    **{op.name: _binary(op, op.name) for op in (ew.maximum, ew.minimum)},
    **{how: partial(_reduction, how) for how in ("sum", "mean", "max", "min", "argmax", "argmin", "logsumexp")},
    **{f.__name__: f for f in (where, clip, xlogy, flatten, outer, transpose, reshape, concat)},
    **{f.__name__: f for f in (onehot, pick, size, einsum, cumsum, pad, broadcast, scatter, identity)},
    **{f.__name__: f for f in (windows, overlap_add)},
    "softmax": partial(_softmax, False),
    "log_softmax": partial(_softmax, True),
    "round": round_,
    "range": range_,
    "shape": lambda x: constant(x.shape),
}
