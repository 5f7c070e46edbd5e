"""Finds the sigmoids and softmaxes that were spelled out, and other quotients of exponentials."""

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.movement import OneHot, Reshape, take
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.reductions import Contract, Reduce, Softmax, reduce, softmax
from backpass.compiler.passes.stabilise.complements import uncancelled
from backpass.compiler.passes.stabilise.exponentials import exponent, split
from backpass.compiler.passes.stabilise.patterns import multiple, number, offset, operand_of, through_views


def quotient_of_exponentials(node: Node) -> Node | None:
    match node:
        case Node(ew.mul, [x, Node(ew.div, [one, y])]) | Node(ew.mul, [Node(ew.div, [one, y]), x]) if number(one) == 1:
            return ew.div(x, y) if not y.fixed and exponent(x) and exponent(y) else None
        case Node(ew.div, [top, bottom]):
            return _sigmoid(top, bottom) or _softmax(top, bottom) or _share(top, bottom)
    return None


def _factor_of(top: Node, exponential: Node) -> Node | None:
    """What the exponential is multiplied by to give `top`."""
    if top is exponential:
        return constant(1)
    return top.args[top.args[0] is exponential] if top.op is ew.mul and exponential in top.args else None


def _sigmoid(top: Node, bottom: Node) -> Node | None:
    for one, other in (bottom.args, bottom.args[::-1]) if bottom.op is ew.add else ():
        if number(one) == 1 and (a := operand_of(ew.exp, other)):
            if top.op is ew.expm1 and top.args == (a,):
                return ew.tanh(ew.mul(0.5, a))
            factor = _factor_of(top, other)
            return ew.mul(factor, ew.sigmoid(a)) if factor else ew.mul(top, ew.sigmoid(ew.neg(a)))
        if top is one and (own := operand_of(ew.exp, one)) and (rival := operand_of(ew.exp, other)):
            return ew.sigmoid(ew.sub(own, rival))
    return None


def _without_reshapes(node: Node) -> Node:
    while isinstance(node.op, Reshape):
        node = node.args[0]
    return node


def _lines_up(total: Node, x: Node, axes: tuple[int, ...]) -> bool:
    """Whether a reduction of x along these axes broadcasts back along them."""
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return (1,) * (x.rank - total.rank) + total.shape == kept


def _softmax(top: Node, bottom: Node) -> Node | None:
    match total := _without_reshapes(bottom):
        case Node(Reduce("sum", axes), [x]) if a := operand_of(ew.exp, x):
            if _lines_up(bottom, x, axes) and (factor := _factor_of(top, x)):
                return ew.mul(factor, softmax(a, axes))
            if total.size == 1 and (b := exponent(top)):
                return ew.exp(ew.sub(b, reduce("logsumexp", a)))
    return None


def _share(top: Node, bottom: Node) -> Node | None:
    """Exponentials over a sum of them, with any weights."""
    if (found := offset(bottom)) and not operand_of(ew.exp, multiple(found[1])[1]):
        return None
    below = split(bottom)
    if not below or not below.is_sum or not (above := split(top)):
        return None
    grown = ew.exp(ew.sub(above.logs, below.logs))
    value = ew.chain(above.factor, grown) if above.factor else grown
    return ew.div(value, ew.settled(below.factor)) if below.factor else value


def complement_as_divisor(node: Node) -> Node | None:
    rest = through_views(node.args[1], uncancelled) if node.op is ew.div else None
    return rest and ew.div(node.args[0], rest)


def spelled_log_softmax(node: Node) -> Node | None:
    """a[y] - logsumexp(a) is one, and the exponential of one is a softmax."""
    if node.op is ew.exp:
        return through_views(node.args[0], _without_log)
    for position, side in enumerate(node.args if node.op is ew.sub else ()):
        match total := _without_reshapes(side):
            case Node(Reduce("logsumexp", axes), [a]):
                other, logs = node.args[1 - position], softmax(a, axes, log=True)
                if total.size == 1:
                    found = through_views(other, {a: logs}.get)
                else:
                    found = logs if other is a and _lines_up(side, a, axes) else None
                if found:
                    return found if position else ew.neg(found)
    return None


def _without_log(node: Node) -> Node | None:
    return softmax(node.args[0], node.op.axes) if isinstance(node.op, Softmax) and node.op.log else None


def product_with_one_hot(node: Node) -> Node | None:
    """`p @ onehot(y)` and `sum(p * onehot(y))` are p[y], which a `log` can see through."""
    match node:
        case Node(Contract("i", "i", ""), [a, b]) | Node(Reduce("sum", [0]), [Node(ew.mul, [a, b])]):
            p, hot = (b, a) if isinstance(a.op, OneHot) else (a, b)
            if isinstance(hot.op, OneHot) and p.shape == hot.shape and not node.shape and exponent(p):
                return take(p, hot.args[0])
    return None
