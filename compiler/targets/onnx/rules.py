"""Each primitive's form in ONNX's standard operators."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Constant, Variable, scalar_of
from backpass.compiler.ir.movement import Broadcast, Concat, OneHot, Reshape, Scatter, Slice, Spread, Take, Transpose
from backpass.compiler.ir.node import Node, Op, topological
from backpass.compiler.ir.reductions import BatchMean, Contract, Cumsum, Reduce, Softmax
from backpass.compiler.ir.sums import LONGEST_PLAIN_SUM, terms_of
from backpass.compiler.targets.onnx.graph import INDEX, REAL, ROWS, TRUTH, WIDE, Graph, Tensor, shape_of
from backpass.compiler.targets.onnx.windows import LONGEST_BLOCKED_PRODUCT, Standard

#: Takes the graph, the node, and the node's primitive.
Rule = Callable[[Graph, Node, Any], Tensor]
LONGEST_PLAIN_SOFTMAX = 4 * LONGEST_PLAIN_SUM  # it keeps a total in each lane of a vector


def _adding(node: Node, longest_plain: int = LONGEST_PLAIN_SUM) -> int:
    """The type in which a node adds up its terms. The number of rows has no bound."""
    return WIDE if terms_of(node, rows=longest_plain + 1) > longest_plain else REAL


def _total(g: Graph, node: Node, terms: Tensor, axes: Tensor, **attributes: int) -> Tensor:
    return g.cast(g.add("ReduceSum", g.cast(terms, _adding(node)), axes, **attributes), REAL)


def _operator(name: str, gives: int = REAL) -> Rule:
    return lambda g, node, _: g.add(name, *(g.lined_up(arg, node.rank) for arg in node.args), gives=gives)


def _maximum(g: Graph, node: Node, op: Op) -> Tensor:
    """Runtimes fuse a Relu, and not a Max, with the product before it."""
    for x, limit in (node.args, node.args[::-1]):
        if scalar_of(limit) == 0:
            return g.add("Relu", g.real(x))
    return _operator("Max")(g, node, op)


def _where(g: Graph, node: Node, _: Op) -> Tensor:
    """Also a guard, whose missing last operand is 0."""
    test, first, *second = node.args
    branches = g.lined_up(first, node.rank), g.lined_up(second[0], node.rank) if second else g.literal(0)
    return g.add("Where", g.lined_up(test, node.rank, TRUTH), *branches, gives=REAL)


def _sigmoid(g: Graph, node: Node, _: Op) -> Tensor:
    """ONNX Runtime's own keeps no digits below 1e-7, which a division would then magnify."""
    return g.add("Reciprocal", g.add("Add", g.add("Exp", g.add("Neg", g.real(node.args[0]))), g.literal(1)))


def _log1p(g: Graph, node: Node, _: Op) -> Tensor:
    return _log_of_one_plus(g, g.real(node.args[0]))


def _log_of_one_plus(g: Graph, x: Tensor) -> Tensor:
    """ONNX has no log1p. log(1 + x) is scaled by the share of x that the rounded sum kept."""
    one = g.literal(1)
    total = g.add("Add", x, one)
    kept, log = g.add("Sub", total, one), g.add("Log", total)
    scaled = g.add("Mul", log, g.add("Div", x, kept))
    inexact = g.add("Where", g.add("Equal", total, one, gives=TRUTH), x, scaled, gives=REAL)
    return g.add("Where", g.add("Equal", kept, x, gives=TRUTH), log, inexact, gives=REAL)


def _expm1(g: Graph, node: Node, _: Op) -> Tensor:
    """ONNX has none. Near 0, exp(x) - 1 is scaled by the share of x that the rounded exponential kept."""
    x, one = g.real(node.args[0]), g.literal(1)
    grown = g.add("Exp", x)
    plain = g.add("Sub", grown, one)
    scaled = g.add("Mul", plain, g.add("Div", x, g.add("Log", grown)))
    small = g.add("Where", g.add("Equal", grown, one, gives=TRUTH), x, scaled, gives=REAL)
    return g.add("Where", g.add("Less", g.add("Abs", x), one, gives=TRUTH), small, plain, gives=REAL)


def _constant(g: Graph, node: Node, op: Constant) -> Tensor:
    return g.literal(op.value, INDEX if node.kind.classes else REAL)


def _reshape(g: Graph, node: Node, _: Op) -> Tensor:
    return g.reshaped(g.tensors[node.args[0]], shape_of(node.args[0]), shape_of(node))


def _broadcast(g: Graph, node: Node, _: Op) -> Tensor:
    return g.add("Expand", g.lined_up(node.args[0], node.rank), g.ints(node.shape))


def _transpose(g: Graph, node: Node, op: Transpose) -> Tensor:
    return g.transposed(g.tensors[node.args[0]], [0] * node.batched + [axis + node.batched for axis in op.order])


def _slice(g: Graph, node: Node, op: Slice) -> Tensor:
    start, step = op.picked[0], op.picked.step
    stop = op.picked[-1] + (1 if step > 0 else -1)
    bounds = (start, stop if stop >= 0 else -(2**63), op.axis + node.batched, step)
    return g.add("Slice", g.tensors[node.args[0]], *(g.ints([bound]) for bound in bounds))


def _spread(g: Graph, node: Node, op: Spread) -> Tensor:
    """With a step, each position takes its element of the part, or a 0 that is put after them."""
    axis, length = op.axis + node.batched, node.shape[op.axis]

    def padded(before: int, after: int) -> Tensor:
        """For every axis: ONNX Runtime garbles a Pad that names its axes when it moves a Transpose past it."""
        widths = np.zeros((2, len(shape_of(node))), int)
        widths[:, axis] = before, after
        return g.add("Pad", g.real(node.args[0]), g.ints(widths.ravel()))

    if op.picked.step == 1:
        return padded(op.picked.start, length - op.picked.stop)
    sources = np.full(length, len(op.picked))
    sources[list(op.picked)] = range(len(op.picked))
    return g.add("Gather", padded(0, 1), g.ints(sources), axis=axis)


def _concat(g: Graph, node: Node, op: Concat) -> Tensor:
    parts = [g.each_row(g.real(arg), arg) if node.batched else g.real(arg) for arg in node.args]
    return g.add("Concat", *parts, axis=op.axis + node.batched)


def _take(g: Graph, node: Node, op: Take) -> Tensor:
    x, index = node.args
    at = g.index(index, op.length(node))
    if x.batched and index.batched:
        return g.add("GatherND", g.tensors[x], g.add("Unsqueeze", at, g.ints([-1])), batch_dims=1)
    return g.add("Gather", g.tensors[x], at, axis=int(x.batched))


def _scatter(g: Graph, node: Node, op: Scatter) -> Tensor:
    """As one list of parts for each row, or one for all, in which each part is a vector."""
    parts, index = node.args
    values, at = g.cast(g.real(parts), _adding(node)), g.index(index, op.length(node))
    if node.batched or op.over_rows:
        values, at = g.each_row(values, parts), g.each_row(at, index)
    lists, width = (ROWS, index.size) if node.batched else (1, ROWS), math.prod(node.shape[1:])
    values, at = g.add("Reshape", values, g.ints([*lists, width])), g.add("Reshape", at, g.ints([*lists, 1]))
    shape = (lists[0], node.shape[0], width)
    zeros, at = g.add("Expand", g.literal(0, values.type), g.sizes(shape)), g.add("Expand", at, g.ints([width]))
    total = g.add("ScatterElements", zeros, at, values, axis=1, reduction="add")
    return g.reshaped(g.cast(total, REAL), shape, shape_of(node))


def _one_hot(g: Graph, node: Node, op: OneHot) -> Tensor:
    at = g.add("Unsqueeze", g.index(node.args[0], op.length(node)), g.ints([-1]))
    return g.cast(g.add("Equal", at, g.ints(range(op.length(node))), gives=TRUTH), REAL)


def _shifted_exponentials(g: Graph, node: Node, x: Tensor, axes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The peak, x less the peak, and the sum of the exponentials of that. The axes are kept."""
    largest = np.finfo(np.float32).max
    peak = g.add("Clip", g.add("ReduceMax", x, axes), g.literal(-largest), g.literal(largest))
    shifted = g.add("Sub", x, peak)
    return peak, shifted, _total(g, node, g.add("Exp", shifted), axes)


def _log_of_total(g: Graph, node: Node, shifted: Tensor, total: Tensor, axes: Tensor) -> Tensor:
    """The terms below the peak are summed apart, so that their digits are not lost to its 1."""
    e, one = g.add("Exp", shifted), g.literal(1)
    rest = _total(g, node, g.add("Where", g.add("Less", e, one, gives=TRUTH), e, g.literal(0), gives=REAL), axes)
    has_one_peak = g.add("Equal", g.add("Floor", total), one, gives=TRUTH)
    return _log_of_one_plus(g, g.add("Where", has_one_peak, rest, g.add("Sub", total, one), gives=REAL))


def _reduce(g: Graph, node: Node, op: Reduce) -> Tensor:
    x, axes = g.real(node.args[0]), [axis + node.batched for axis in op.axes]
    if op.how == "argmax":
        return g.add("ArgMax", x, gives=INDEX, axis=axes[0], keepdims=0)
    if op.how == "logsumexp":
        peak, shifted, total = _shifted_exponentials(g, node, x, g.ints(axes))
        return g.add("Squeeze", g.add("Add", peak, _log_of_total(g, node, shifted, total, g.ints(axes))), g.ints(axes))
    if op.how == "sum":
        return _total(g, node, x, g.ints(axes), keepdims=0)
    return g.add(f"Reduce{op.how.title()}", x, g.ints(axes), keepdims=0)


def _softmax(g: Graph, node: Node, op: Softmax) -> Tensor:
    x, axes = g.real(node.args[0]), [axis + node.batched for axis in op.axes]
    if len(axes) == 1 and not op.log and _adding(node, LONGEST_PLAIN_SOFTMAX) == REAL:
        return g.add("Softmax", x, axis=axes[0])
    _, shifted, total = _shifted_exponentials(g, node, x, g.ints(axes))
    if op.log:
        return g.add("Sub", shifted, _log_of_total(g, node, shifted, total, g.ints(axes)))
    return g.add("Div", g.add("Exp", shifted), total)


def _batch_mean(g: Graph, node: Node, _: Op) -> Tensor:
    return g.cast(g.add("ReduceMean", g.cast(g.real(node.args[0]), WIDE), g.ints([0]), keepdims=0), REAL)


def _cumsum(g: Graph, node: Node, op: Cumsum) -> Tensor:
    terms = g.cast(g.real(node.args[0]), _adding(node))
    return g.cast(g.add("CumSum", terms, g.literal(op.axis + node.batched, INDEX)), REAL)


def row_count(g: Graph) -> Tensor:
    return g.cast(g.add("Squeeze", g.sizes((ROWS,))), REAL)


def _is_known_at_load(x: Node) -> bool:
    return not x.batched and all(part.args or isinstance(part.op, Constant | Variable) for part in topological([x]))


def _contract(g: Graph, node: Node, op: Contract) -> Tensor:
    """Every contraction is one MatMul, which runtimes are much faster at than an Einsum. The rows are the letter b."""
    operands = [(x, "b" * x.batched + letters) for x, letters in zip(node.args, (op.left, op.right), strict=True)]
    (a, left), (b, right) = sorted(operands, key=lambda operand: not operand[0].batched)
    result, sizes = "b" * node.batched + op.result, dict(zip(left + right, shape_of(a) + shape_of(b), strict=True))
    stacked = [letter for letter in left if letter in right and letter in result]
    summed = [letter for letter in left if letter not in result]
    down, across = ([one for one in own if one not in other] for own, other in ((left, right), (right, left)))

    def shapes(*groups: Sequence[str]) -> tuple[list[str], list[int], list[int]]:
        """The letters in order, their sizes, and the sizes with each group as one axis."""
        groups = (stacked, *groups) if stacked else groups
        letters = [letter for group in groups for letter in group]
        merged = [max(math.prod(sizes[letter] for letter in group), ROWS) for group in groups]
        return letters, [sizes[letter] for letter in letters], merged

    def matrix(x: Node, own: str, *groups: Sequence[str]) -> Tensor:
        letters, apart, merged = shapes(*groups)
        return g.reshaped(g.transposed(g.real(x), [own.index(letter) for letter in letters]), apart, merged)

    letters, apart, merged = shapes(down, across)
    # Any number of rows may be fed, so only a product whose own axes make both sides matrices is sure to be blocked.
    is_matrices = all(math.prod(sizes[one] for one in side if one != "b") > 1 for side in (down, across))
    is_blocked = is_matrices or (a.batched and _is_known_at_load(b))
    adding = _adding(node, LONGEST_BLOCKED_PRODUCT if is_blocked else LONGEST_PLAIN_SUM)
    factors = matrix(a, left, down, summed), matrix(b, right, summed, across)
    product = g.cast(g.add("MatMul", *(g.cast(factor, adding) for factor in factors)), REAL)
    product = g.transposed(g.reshaped(product, merged, apart), [letters.index(letter) for letter in result])
    return g.add("Div", product, row_count(g)) if op.over_rows else product


def _standard(g: Graph, node: Node, op: Standard) -> Tensor:
    attributes = {key: value for key, value in vars(op).items() if key != "name" and value is not None}
    return g.add(op.name, *map(g.real, node.args), **attributes)


ARITHMETIC = {
    ew.add: "Add",
    ew.sub: "Sub",
    ew.neg: "Neg",
    ew.mul: "Mul",
    ew.div: "Div",
    ew.power: "Pow",
    ew.minimum: "Min",
}
FUNCTIONS = [ew.exp, ew.log, ew.sqrt, ew.absolute, ew.sign, ew.floor, ew.sin, ew.cos, ew.tanh, ew.softplus]
FUNCTIONS += [ew.erf, ew.rounded]
COMPARISONS = {ew.lt: "Less", ew.le: "LessOrEqual", ew.gt: "Greater", ew.ge: "GreaterOrEqual", ew.eq: "Equal"}

#: By the primitive itself if it is elementwise, and otherwise by its class.
RULES: dict[Op | type[Op], Rule] = {
    **{op: _operator(name) for op, name in ARITHMETIC.items()},
    **{op: _operator(op.name.title()) for op in FUNCTIONS},
    **{op: _operator(name, TRUTH) for op, name in COMPARISONS.items()},
    ew.ne: lambda g, node, op: g.add("Not", _operator("Equal", TRUTH)(g, node, op)),
    ew.fmod: lambda g, node, _: g.add("Mod", *(g.lined_up(arg, node.rank) for arg in node.args), fmod=1),
    ew.maximum: _maximum,
    ew.sigmoid: _sigmoid,
    ew.log1p: _log1p,
    ew.expm1: _expm1,
    ew.where: _where,
    ew.guard: _where,
    Constant: _constant,
    Reshape: _reshape,
    Broadcast: _broadcast,
    Transpose: _transpose,
    Slice: _slice,
    Spread: _spread,
    Concat: _concat,
    Take: _take,
    Scatter: _scatter,
    OneHot: _one_hot,
    Reduce: _reduce,
    Cumsum: _cumsum,
    Softmax: _softmax,
    BatchMean: _batch_mean,
    Contract: _contract,
    Standard: _standard,
}


def apply_rule(g: Graph, node: Node) -> Tensor:
    return RULES[node.op if isinstance(node.op, ew.Elementwise) else type(node.op)](g, node, node.op)
