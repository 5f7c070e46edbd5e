"""Writes 1 - p as a sum or product of positive parts, which keeps its digits as p nears 1."""

import math
from functools import reduce as fold

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.movement import Slice, Spread
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.reductions import Contract, Reduce, Softmax, keeping, reduce, softmax
from backpass.compiler.passes.stabilise.patterns import (
    DEPTH,
    moved,
    multiple,
    number,
    offset,
    operand_of,
    sources,
    squared,
    through_views,
    times,
)


def uncancelled(node: Node, depth: int = DEPTH) -> Node | None:
    """The node with no subtraction, if it is a number less something that saturates at or below that number."""
    if not depth or not (found := offset(node)):
        return None
    whole, (scale, x) = found[0], multiple(found[1])
    if scale > 0 and (a := operand_of(ew.tanh, x)):
        scale, x = -scale, ew.tanh(ew.neg(a))
    rest = _less(whole / -scale, x, depth - 1) if scale < 0 else None
    return rest and times(-scale, rest)


def is_probability(node: Node) -> bool:
    return bool(through_views(node, lambda p: p if p.op is ew.sigmoid or _is_softmax(p) else None))


def _is_softmax(node: Node) -> bool:
    return isinstance(node.op, Softmax) and not node.op.log


def _less(whole: float, x: Node, depth: int) -> Node | None:
    """whole - x."""
    if not depth:
        return None
    if rest := _complement(x, depth - 1):
        if math.isclose(whole, 1, rel_tol=1e-15):
            return rest
        return ew.add(whole - 1, rest) if whole > 1 else None
    if found := offset(x):
        left, (scale, inner) = whole - found[0], multiple(found[1])
        if scale < 0 and not left:
            return times(-scale, inner)
        return uncancelled(ew.sub(left, found[1]), depth - 1)
    return uncancelled(ew.sub(whole, x), depth - 1) if multiple(x)[1] is not x else None


def _complement(node: Node, depth: int) -> Node | None:
    """1 - node."""

    def rest(part: Node) -> Node | None:
        return _less(1, part, depth)

    match node:
        case Node(ew.sigmoid, [a]):
            return ew.sigmoid(ew.neg(a))
        case Node(ew.tanh, [a]):
            return ew.mul(2, ew.sigmoid(ew.mul(-2, a)))
        case Node(Softmax(axes, False), [a]):
            # Only one class can be near 1, and its complement is the sum of the others.
            leads = ew.gt(node, 0.75)
            others = reduce("logsumexp", ew.where(leads, -math.inf, softmax(a, axes, log=True)), axes)
            return ew.exp(ew.where(leads, keeping(others, a, axes), ew.log1p(ew.settled(ew.neg(node)))))
        case _ if root := squared(node):
            return (first := rest(root)) and ew.mul(first, ew.add(1, root))
        case Node(ew.power, [p, c]) if (n := number(c) or 0) in range(3, 17) and is_probability(p):
            series = fold(lambda total, _: ew.add(1, ew.mul(p, total)), range(int(n) - 2), ew.add(1, p))
            return (first := rest(p)) and ew.mul(first, series)
        case Node(ew.mul, [p, q]) if is_probability(p) or is_probability(q):
            p, q = (p, q) if is_probability(p) else (q, p)
            return (not_p := rest(p)) and (not_q := rest(q)) and ew.add(not_p, ew.mul(p, not_q))
        case Node(ew.where, [test, p, q]) if not (p.fixed and q.fixed):
            not_p, not_q = (ew.sub(1, side) if side.fixed else rest(side) for side in (p, q))
            return not_p and not_q and ew.where(test, not_p, not_q)
        case Node(Reduce("max", axes), [p]):
            return (each := rest(p)) and reduce("min", each, axes)
        case Node(ew.div, [Node(Reduce("sum", axes), [p]) as total, count]) if number(count) == p.size // total.size:
            return (each := rest(p)) and ew.div(reduce("sum", each, axes), count)
        case Node(Reduce("sum", axes), [Node(Slice(axis, picked), [Node(Softmax(own, False)) as p]) as part]):
            inside = Node(Spread(axis, picked), (ew.ge(part, 0),), p.shape)
            return reduce("sum", ew.where(inside, 0, p), axes) if own == axes and axis in axes else None
        case Node(Reduce("sum", axes), [Node(ew.mul, factors) as terms]):
            for p, x in (factors, factors[::-1]):
                if p.op == Softmax(axes, False) and p.shape == terms.shape:
                    return reduce("sum", ew.mul(p, ew.sub(1, x)), axes)
        case Node(Contract(left, right, result), [a, b]):
            for p, letters in ((a, left), (b, right)):
                summed = tuple(axis for axis, letter in enumerate(letters) if letter not in result)
                if p.op == Softmax(summed, False):
                    return Node(node.op, (a, ew.sub(1, b)) if p is a else (ew.sub(1, a), b), node.shape)
        case _ if sources(node):
            parts = [each for source in sources(node) if (each := rest(source))]
            return moved(node, parts) if len(parts) == len(sources(node)) else None
    return None
