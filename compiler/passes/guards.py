"""Settles which factors of a product need a guard. Most need none, and most gradients are then plain products."""

from enum import IntEnum

import numpy as np

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Constant, Counter, Uniform, scalar_of
from backpass.compiler.ir.loops import Final, Yielded
from backpass.compiler.ir.movement import (
    Concat,
    Spread,
    View,
)
from backpass.compiler.ir.node import BINARY, Node, topological
from backpass.compiler.ir.reductions import BatchMean, Contract, Cumsum, Reduce, Softmax
from backpass.compiler.ir.windows import OverlapAdd
from backpass.compiler.passes.stabilise.squares import is_unit

# Saturation gives 0, 1 or -1, so a sum with a constant smaller than this does not come to 0 by it.
LARGEST_EPSILON = 0.5
NEVER_NEGATIVE = (ew.exp, ew.sigmoid, ew.softplus, ew.absolute)


class Size(IntEnum):
    """How large a value can be, given finite inputs, weights and products."""

    SMALL = 0
    FINITE = 1
    ANY = 2


def _is_epsilon(node: Node) -> bool:
    """In any unit."""
    while node.op is ew.div:
        node = node.args[0]
    return 0 < (scalar_of(node) or 0) < LARGEST_EPSILON


def _may_vanish(node: Node, depth: int = 4) -> bool:
    match node:
        case Node(Constant() as op):
            return not op.value.all()
        case Node(Counter(name)):
            return name == "progress"
        case Node(ew.add, terms):
            is_positive = all((scalar_of(term) or 0) > 0 or term.op in NEVER_NEGATIVE for term in terms)
            return not (any(map(_is_epsilon, terms)) or (is_positive and any(map(scalar_of, terms))))
        case Node(ew.sub, [one, Node(Uniform())]):
            return scalar_of(one) != 1
        case _ if is_unit(node):
            return False
        case Node(ew.sqrt | ew.mul | ew.neg, factors) if depth:
            return any(_may_vanish(factor, depth - 1) for factor in factors)
        case Node(View(), [x, *_]) | Node(Yielded(), [*_, x]) if depth:
            return _may_vanish(x, depth - 1)
    return True


def _has_pole(node: Node) -> bool:
    """Whether finite operands can make it infinite, other than by overflow."""
    match node:
        case Node(Constant() as op):
            return not np.isfinite(op.value).all()
        case Node(ew.div | ew.log, [*_, x]):
            return _may_vanish(x)
        case Node(ew.power, [x, c]):
            return (scalar_of(c) or -1) < 0 and _may_vanish(x)
        case Node(ew.floor_divide, [_, x]):
            return _may_vanish(x)
    return node.op is ew.log1p


def _is_slope_by_safe_divisor(dividend: Node, value: Node) -> bool:
    """Whether the value is a multiple of dividend / b / b, for a b that is not 0."""
    product = value.args[1] if value.op is ew.guard else value
    for part in product.args if product.op is ew.mul else [product]:
        match part:
            case Node(ew.div, [Node(ew.div, [a, b]), again]) if a is dividend and b is again:
                return not _may_vanish(b)
    return False


class Guards:
    """Drops the guard from a product whose other factor is sure to be finite.

    Where the guarding factor may itself be infinite, as the slope of a root is at 0, the other one guards too.
    """

    def __init__(self) -> None:
        self.sizes: dict[Node, Size] = {}
        self.poles: dict[Node, bool] = {}

    def __call__(self, node: Node) -> Node | None:
        if node.op is not ew.guard:
            return None
        factor, value = node.args
        if value is factor or (scalar_of(value) is not None and scalar_of(value) == 0):
            return value
        if value.op is ew.mul and factor in value.args:
            other = value.args[value.args[0] is factor]
            is_finite = self.size(other) <= Size.FINITE
            if self.may_be_infinite(factor) and _may_vanish(other):
                return ew.guard(other if is_finite else ew.mul(ew.ne(factor, 0), ew.ne(other, 0)), value)
            return value if is_finite else None
        if value.op is ew.div and value.args[0] is factor:
            return value if scalar_of(value.args[1]) or is_unit(value.args[1]) else None
        return value if _is_slope_by_safe_divisor(factor, value) else None

    def may_be_infinite(self, root: Node) -> bool:
        for node in topological([root], skip=self.poles):
            is_bounded = node.kind == BINARY or isinstance(node.op, Contract) or self.size(node) <= Size.FINITE
            self.poles[node] = not is_bounded and (_has_pole(node) or any(self.poles[arg] for arg in node.args))
        return self.poles[root]

    def size(self, root: Node) -> Size:
        for node in topological([root], skip=self.sizes):
            self.sizes[node] = self._size(node, [self.sizes[arg] for arg in node.args])
        return self.sizes[root]

    @staticmethod
    def _size(node: Node, sizes: list[Size]) -> Size:
        match node.op:
            case Constant() as op:
                peak = np.abs(op.value).max()
                return Size.SMALL if peak < 1e4 else Size.FINITE if peak < 1e38 else Size.ANY
            case _ if node.kind == BINARY:
                return Size.SMALL
            case Yielded():
                return sizes[-1]
            case Final(slots=slots):
                return sizes[len(slots)]
            case _ if not sizes or isinstance(node.op, Contract):
                return Size.FINITE
            case ew.sigmoid | ew.tanh | ew.erf | ew.sin | ew.cos | ew.sign | Softmax(log=False):
                return Size.ANY if sizes[0] == Size.ANY else Size.SMALL
            case ew.mul:
                return max(sizes) if min(sizes) == Size.SMALL else Size.ANY
            case ew.div if abs(scalar_of(node.args[1]) or 0) > 1e-4:
                return sizes[0]
            case ew.power if sizes[0] == Size.SMALL and scalar_of(node.args[1]) == 2:
                return Size.SMALL
            case ew.where | ew.guard:
                return max(sizes[1:])
            case ew.add | ew.sub | ew.neg | ew.absolute | ew.maximum | ew.minimum | ew.softplus | ew.stop_gradient:
                return max(sizes)
            case View() | Concat() | Spread() | OverlapAdd() | Reduce() | Cumsum() | BatchMean() | Softmax():
                return max(sizes)
        return Size.ANY
