"""Logarithms, which magnify whatever their operand has lost, and the sums with 1 that lose it."""

import math

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Uniform, constant
from backpass.compiler.ir.node import Node
from backpass.compiler.passes.stabilise.complements import is_probability, uncancelled
from backpass.compiler.passes.stabilise.exponentials import as_constant, exponent, split
from backpass.compiler.passes.stabilise.patterns import multiple, number, offset, operand_of, through_views, times

# Below this, softplus(a) and 1 - exp(-exp(a)) are exp(a) to every digit of a float64.
FAINT = -40


def near_one(node: Node) -> Node | None:
    """exp(a) - 1 is expm1(a), and log(1 + x) is log1p(x)."""
    if found := offset(node):
        scale, x = multiple(found[1])
        if found[0] == -scale and (a := operand_of(ew.exp, x)):
            return times(scale, ew.expm1(a))
        if whole := _with_one_back(*found):
            return whole
    small = through_views(node.args[0], _less_one) if node.op is ew.log else None
    return small and ew.log1p(small)


def _with_one_back(c: float, x: Node) -> Node | None:
    """1 + expm1(a) is exp(a), in a branch of `where` too."""
    scale, part = multiple(x)
    if scale == c and part.op is ew.expm1:
        return times(c, ew.exp(part.args[0]))
    if x.op is ew.where and any(multiple(branch)[1].op is ew.expm1 for branch in x.args[1:]):
        return ew.where(x.args[0], *(ew.add(c, branch) for branch in x.args[1:]))
    return None


def _less_one(node: Node) -> Node | None:
    match offset(node):
        case 1, x if not isinstance(multiple(x)[1].op, Uniform):  # for a draw u, 1 - u is exact
            return x
    return None


def log_of_exponentials(node: Node) -> Node | None:
    match node:
        case Node(ew.log, [x]):
            return _log(x)
        case Node(ew.log1p, [x]) if logs := exponent(x):
            return ew.softplus(logs)
        case Node(ew.log1p, [x]):
            scale, p = multiple(x)
            if rest := uncancelled(p):
                return ew.log1p(times(scale, rest))
            if scale == -1 and (a := operand_of(ew.exp, p)):
                return _log_of_difference(constant(0), a)
            taken = operand_of(ew.neg, x)
            far = _log(ew.sub(1, taken) if taken else ew.add(1, x))
            if not far or (taken and is_probability(taken)):
                return far
            return ew.where(ew.lt(ew.absolute(x), 0.5), ew.log1p(ew.settled(x)), far)
    return None


def _log(x: Node) -> Node | None:
    found = split(x)
    if found and not found.factor:
        return found.logs
    if logs := through_views(x, _log_of_one_term):
        return logs
    if x.op in (ew.mul, ew.div):
        join = ew.add if x.op is ew.mul else ew.sub
        a, b = x.args
        if exponent(a) or exponent(b) or any(_is_positive(c) and _log(other) for c, other in ((a, b), (b, a))):
            return join(ew.log(a), ew.log(b))
    return found.log() if found else None


def _is_positive(node: Node) -> bool:
    return 0 < (number(node) or 0) < math.inf


def _log_of_one_term(node: Node) -> Node | None:
    match node:
        case Node(ew.softplus, [a]):
            return ew.where(ew.lt(a, FAINT), a, ew.log(ew.settled(node)))
        case Node(ew.expm1, [a]):
            return _log_of_difference(a, constant(0))
        case Node(ew.neg, [x]) if gap := operand_of(ew.expm1, x):
            return _log_of_difference(constant(0), gap)
        case Node(ew.sub, [x, y]) if (high := operand_of(ew.sigmoid, x)) and (low := operand_of(ew.sigmoid, y)):
            ends = ew.add(ew.softplus(ew.neg(high)), ew.softplus(low))
            return ew.sub(_log_of_difference(constant(0), ew.sub(low, high)), ends)
        case Node(ew.sub, [x, y]) if not (x.fixed and y.fixed):
            first, second = (split(side) or as_constant(side) for side in (x, y))
            if first and second and not any(side.factor or side.is_sum for side in (first, second)):
                return _log_of_difference(first.logs, second.logs)
    return None


def _log_of_difference(a: Node, b: Node) -> Node:
    """log(exp(a) - exp(b))."""
    gap = b if number(a) == 0 else ew.neg(a) if number(b) == 0 else ew.sub(b, a)
    near, far = ew.log(ew.settled(ew.neg(ew.expm1(gap)))), ew.log1p(ew.settled(ew.neg(ew.exp(gap))))
    if gap.op is ew.neg and (logs := exponent(gap.args[0])):
        near = ew.where(ew.lt(logs, FAINT), logs, near)
    return ew.add(a, ew.where(ew.gt(gap, -math.log(2)), near, far))
