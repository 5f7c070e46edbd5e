"""Algebra that never changes a result by more than its rounding, nor turns a finite one into NaN."""

import math
from collections.abc import Callable

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Constant, constant, counter, scalar_of
from backpass.compiler.ir.movement import (
    Broadcast,
    Concat,
    OneHot,
    Reshape,
    Scatter,
    Slice,
    Spread,
    Transpose,
    View,
    concat,
    reshape,
    transpose,
)
from backpass.compiler.ir.node import BINARY, Node
from backpass.compiler.ir.reductions import BatchMean, Contract, Cumsum, Reduce, batch_mean, contract, reduce
from backpass.compiler.ir.windows import OverlapAdd
from backpass.compiler.passes.fold import fold_small
from backpass.compiler.passes.guards import Guards
from backpass.compiler.passes.rewrite import Rewriter, Rule

LONGEST_ONE_HOT = 64  # past this, counting classes beats adding vectors up
MOST_PARTS = 8


def neutral_elements(node: Node) -> Node | None:
    values = [scalar_of(arg) for arg in node.args]
    match node.op, values:
        case (ew.add, [0, _]) | (ew.mul, [1, _]):
            return node.args[1]
        case (ew.add | ew.sub, [_, 0]) | (ew.mul | ew.div | ew.power, [_, 1]):
            return node.args[0]
        case (ew.sub, [0, _]) | (ew.mul, [-1, _]):
            return ew.neg(node.args[1])
        case ew.mul | ew.div, [_, -1]:
            return ew.neg(node.args[0])
        case ew.power, [_, 0]:
            return constant(1)
        case ew.where, [float(test), _, _]:
            return node.args[1 if test else 2]
        case ew.guard, [float(factor), _]:
            return node.args[1] if factor else constant(0)
        case ew.ne, [_, 0] if node.args[0].kind == BINARY:
            return node.args[0]
    return None


def signs(node: Node) -> Node | None:
    """Moves negations outwards, until they cancel or become a subtraction."""
    match node:
        case Node(ew.neg, [Node(ew.neg, [a])]):
            return a
        case Node(ew.add, [a, Node(ew.neg, [b])]) | Node(ew.add, [Node(ew.neg, [b]), a]):
            return ew.sub(a, b)
        case Node(ew.sub, [a, Node(ew.neg, [b])]):
            return ew.add(a, b)
        case Node(ew.sub, [Node(ew.neg, [a]), b]):
            return ew.neg(ew.add(a, b))
        case Node(ew.mul | ew.div as op, [Node(ew.neg, [a]), b]) | Node(ew.mul | ew.div as op, [a, Node(ew.neg, [b])]):
            return ew.neg(Node(op, (a, b), node.shape))
        case Node(Contract(), [Node(ew.neg, [a]), b]) | Node(Contract(), [a, Node(ew.neg, [b])]):
            return None if any(map(_reads_well, node.args)) else ew.neg(Node(node.op, (a, b), node.shape))
        case Node(BatchMean(), [Node(ew.neg, [a]) as x]) if not _reads_well(x):
            return ew.neg(Node(node.op, (a,), node.shape))
        case Node(OverlapAdd() | Reshape() | Slice(), [Node(ew.neg, [a]) as x]) if not _reads_well(x):
            return ew.neg(Node(node.op, (a,), node.shape))
        case Node(ew.absolute, [Node(ew.neg, [a])]):
            return ew.absolute(a)
        case Node(ew.guard, [Node(ew.neg, [factor]), value]):
            return ew.guard(factor, value)
        case Node(ew.guard, [factor, Node(ew.neg, [value])]):
            return ew.neg(ew.guard(factor, value))
        case Node(Reduce("sum", axes), [Node(ew.neg, [a])]):
            return ew.neg(reduce("sum", a, axes))
    return None


def _reads_well(node: Node) -> bool:
    """A negated difference with a name keeps its sign: it will be shown as the difference the other way round."""
    return node.op is ew.neg and node.args[0].op is ew.sub and bool(node.name or node.hint)


def slope_of_cross_entropy(node: Node) -> Node | None:
    """t * sigmoid(-a) - (1 - t) * sigmoid(a) is t - sigmoid(a)."""
    match node:
        case Node(ew.sub, [Node(ew.mul, [t, Node(ew.sigmoid, [minus])]), Node(ew.mul, [Node(ew.sub, [one, u]), p])]):
            are_opposite = minus.op is ew.neg and p.op is ew.sigmoid and p.args == minus.args
            return ew.sub(t, p) if are_opposite and t is u and scalar_of(one) == 1 else None
    return None


def reversed_differences(node: Node) -> Node | None:
    """For the negations that `signs` could not cancel."""
    return ew.sub(*node.args[0].args[::-1]) if node.op is ew.neg and node.args[0].op is ew.sub else None


def merged_factors(node: Node) -> Node | None:
    """Makes 0.5 * (2 * x) into x."""
    match node:
        case Node(ew.mul, [outer, Node(ew.mul, [inner, x])]) if scalar_of(outer) and scalar_of(inner):
            return (
                ew.mul(ew.mul(outer, inner), x) if abs((scalar_of(outer) or 0) * (scalar_of(inner) or 0)) == 1 else None
            )
    return None


def late_broadcasts(node: Node) -> Node | None:
    """Does the arithmetic on the small value, and broadcasts the result."""
    match node:
        case Node(ew.Elementwise() as op, args) if any(isinstance(arg.op, Broadcast) for arg in args):
            return op(*(arg.args[0] if isinstance(arg.op, Broadcast) else arg for arg in args))
        case Node(Broadcast(), [Node(Broadcast(), [x])]):
            return x
        case Node(View(), [Node(Broadcast(), [x]), *_]) if not x.shape:
            return x
        case Node(Reduce("sum", axes), [Node(Broadcast(), [x]) as wide]) if not x.shape:
            return ew.mul(x, math.prod(wide.shape[axis] for axis in axes))
    return None


def fewer_views(node: Node) -> Node | None:
    match node:
        case Node(Reshape(), [Node(Reshape(), [x])]):
            return reshape(x, node.shape)
        case Node(Transpose(outer), [Node(Transpose(inner), [x])]):
            return transpose(x, [inner[axis] for axis in outer])
        case Node(Transpose(order), [Node(Contract(left, right, result, over_rows), [a, b])]):
            return contract(a, left, b, right, "".join(result[axis] for axis in order), over_rows)
        case Node(Contract(left, right, result, over_rows), [a, b]):
            if isinstance(a.op, Transpose) or isinstance(b.op, Transpose):
                return contract(*_untransposed(a, left), *_untransposed(b, right), result, over_rows)
    return None


def _untransposed(x: Node, letters: str) -> tuple[Node, str]:
    if isinstance(x.op, Transpose):
        return x.args[0], "".join(letters[x.op.order.index(axis)] for axis in range(x.rank))
    return x, letters


def sum_of_one_hot(node: Node) -> Node | None:
    """With `signs`, this turns the gradient of a log-softmax into `p - onehot(y)`."""
    if isinstance(node.op, Reduce) and node.op.how == "sum" and node.args[0].rank == 1:
        match node.args[0]:
            case Node(OneHot()):
                return constant(1)
            case Node(ew.mul, [Node(OneHot()), g]) | Node(
                ew.guard, [Node(OneHot()), Node(ew.mul, [Node(OneHot()), g])]
            ):
                return None if g.shape else g
    return None


def parts_side_by_side(node: Node) -> Node | None:
    """The gradients of slices that together make up an array, such as a cell's gates, need no adding."""
    terms, parts = [node] * (node.op is ew.add), list[tuple[Spread, Node]]()
    while terms and len(parts) + len(terms) <= MOST_PARTS:
        if (term := terms.pop()).op is ew.add:
            terms += term.args
        elif isinstance(term.op, Spread) and term.shape == node.shape:
            parts.append((term.op, term.args[0]))
        else:
            return None
    if terms or len({(op.axis, op.picked.step) for op, _ in parts}) != 1:
        return None
    parts.sort(key=lambda part: part[0].picked.start)
    axis, step = parts[0][0].axis, parts[0][0].picked.step
    is_whole = [0, *(op.picked.stop for op, _ in parts)] == [*(op.picked.start for op, _ in parts), node.shape[axis]]
    return concat([x for _, x in parts], axis) if is_whole and step == 1 else None


def mean_inside_product(node: Node) -> Node | None:
    """Never makes one example's gradient of a weight: the product or the scatter takes the batch's mean itself."""
    match node:
        case Node(BatchMean(), [x]) if not x.batched:
            return x
        case Node(BatchMean(), [Node(Broadcast(), [x])]):
            return batch_mean(x)
        case Node(BatchMean(), [Node(Contract(left, right, result), [a, b])]):
            if a.batched and b.batched:
                return contract(a, left, b, right, result, over_rows=True)
            return contract(batch_mean(a), left, batch_mean(b), right, result)
        case Node(BatchMean(), [Node(OneHot(), [index])]) if not index.shape and node.size > LONGEST_ONE_HOT:
            return Node(Scatter(over_rows=True), (ew.div(1, counter("rows")), index), node.shape)
        case Node(BatchMean(), [Node(Scatter(), [parts, index])]):
            if not index.batched:
                return Node(Scatter(), (batch_mean(parts), index), node.shape)
            return Node(Scatter(over_rows=True), (ew.div(parts, counter("rows")), index), node.shape)
    return None


def _is_zero(node: Node) -> bool:
    op = (node.args[0] if isinstance(node.op, Broadcast) else node).op
    return isinstance(op, Constant) and not op.value.any()


def zero_terms(node: Node) -> Node | None:
    """Drops what is multiplied by 0. For a 0 that the compiler put in: it takes the other factor to be finite."""
    zero = [_is_zero(arg) for arg in node.args]
    match node.op:
        case ew.mul | ew.guard | Contract() if any(zero):
            return constant(0)
        case ew.div | Reduce("sum") | Cumsum() | View() | Spread() | Scatter() | OverlapAdd() if zero[0]:
            return None if isinstance(node.op, Broadcast) else constant(0)
        case Concat() if all(zero):
            return constant(0)
    return None


def after_differentiation(node: Node) -> Node | None:
    """Rewrites that keep a value and would change its gradient."""
    match node:
        case Node(ew.stop_gradient | ew.identity | ew.settled, [x]):
            return x
        case Node(ew.where, [Node(ew.le, [x, limit]), low, high]) if high is x and low is limit:
            return ew.maximum(x, limit)
        case Node(ew.where, [_, x, same]) if x is same:
            return x
        case Node(BatchMean(True), [x]):
            return batch_mean(x)
    return None


def scalar_products(node: Node) -> Node | None:
    """A contraction with an operand that is one number throughout is a multiplication."""
    if not isinstance(node.op, Contract) or node.op.over_rows:
        return None
    op = node.op
    for filled, (other, letters) in zip(node.args, ((node.args[1], op.right), (node.args[0], op.left)), strict=True):
        number = filled.args[0] if isinstance(filled.op, Broadcast) else filled
        if not number.shape:
            kept = [letter for letter in letters if letter in op.result]
            total = reduce("sum", other, [axis for axis, letter in enumerate(letters) if letter not in kept])
            total = transpose(total, [kept.index(letter) for letter in op.result if letter in kept])
            sizes = [size if letter in kept else 1 for letter, size in zip(op.result, node.shape, strict=True)]
            return ew.mul(number, reshape(total, sizes))
    return None


#: Safe before differentiation too.
TIDY: tuple[Rule, ...] = (neutral_elements, late_broadcasts)


def simplifier() -> Callable[[Node], Node]:
    """For graphs that will not be differentiated again."""
    algebra = (fold_small, *TIDY, signs, merged_factors, fewer_views, sum_of_one_hot, scalar_products)
    first = Rewriter(*algebra, slope_of_cross_entropy, mean_inside_product, after_differentiation, Guards())
    second = Rewriter(reversed_differences, parts_side_by_side)
    return lambda node: second(first(node))
