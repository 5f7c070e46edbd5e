"""Reads a formula that is made of exponentials as factor * exp(logs), whose parts neither overflow nor vanish."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Constant, constant
from backpass.compiler.ir.movement import broadcast, reshape, transpose
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.reductions import Contract, Reduce, Softmax, keeping, reduce, softmax
from backpass.compiler.passes.fold import folded
from backpass.compiler.passes.stabilise.complements import uncancelled
from backpass.compiler.passes.stabilise.patterns import DEPTH, moved, number, sources, through_views

# A product of matrices with no more terms than this takes an exponential for each. A larger one stays a product.
MOST_TERMS = 4096
# Such a product's exponents are lowered only to this, so that small ones are not lost for no need.
HEADROOM = 32


@dataclass(frozen=True)
class Split:
    logs: Node
    factor: Node | None = None  # of any sign; None is 1
    is_sum: bool = False  # if so, the logs are rounded too coarsely for a subtraction to follow

    @property
    def weight(self) -> Node:
        return self.factor or constant(1)

    @property
    def magnitude(self) -> Node:
        return ew.add(self.logs, ew.log(ew.absolute(self.factor))) if self.factor else self.logs

    def over_exp(self, peak: Node) -> Node:
        """The value, divided by exp(peak)."""
        grown = ew.settled(ew.exp(ew.sub(self.logs, peak)))
        return ew.chain(self.factor, grown) if self.factor else grown

    def log(self) -> Node:
        return ew.add(self.logs, ew.log(ew.settled(self.factor))) if self.factor else self.logs


def exponent(node: Node) -> Node | None:
    """The stable form of log(node), if the node is made of exponentials and positive constants alone."""
    found = split(node)
    return found.logs if found and not found.factor else None


def split(node: Node, depth: int = DEPTH) -> Split | None:
    """None, unless the node has an exponential in it."""
    if depth == 0:
        return None

    def inner(arg: Node) -> Split | None:
        return split(arg, depth - 1)

    match node:
        case Node(ew.exp, [a]):
            return Split(a)
        case Node(ew.expm1, [a]):
            return _difference(Split(a), Split(constant(0)))
        case Node(ew.sigmoid, [a]):
            return Split(ew.neg(ew.softplus(ew.neg(a))))
        case Node(Softmax(axes, False), [a]):
            return Split(softmax(a, axes, log=True))
        case Node(ew.neg, [x]) if found := inner(x):
            return replace(found, factor=ew.neg(found.weight))
        case Node(ew.power, [x, c]) if found := inner(x):
            logs = ew.mul(c, found.logs) if number(c) else ew.chain(c, found.logs)
            return Split(logs, found.factor and ew.power(found.factor, c), found.is_sum)
        case Node(ew.power, [base, a]) if (number(base) or 0) > 0 and not a.fixed:
            return Split(ew.mul(ew.log(ew.settled(base)), a))
        case Node(Reduce("sum", axes), [x]) if found := inner(x):
            return _total(found, x, axes)
        case Node(Reduce("max" | "min" as how, axes), [x]) if (found := inner(x)) and not found.factor:
            return replace(found, logs=reduce(how, broadcast(found.logs, x.shape), axes))
        case Node(ew.add | ew.sub) if rest := uncancelled(node):
            return inner(rest)
        case Node(ew.guard, [weight, Node(ew.mul, [same, x])]) if weight is same and (found := inner(x)):
            return _product(_as_factor(weight), found)
        case Node(ew.mul | ew.div | ew.add | ew.sub | ew.where | Contract(), [*_, x, y]):
            left = inner(x)
            right = left if y is x else inner(y)
            return _combined(node, left, right) if left or right else None
        case _ if sources(node):
            return _rearranged(node, [inner(source) for source in sources(node)])
    return None


def as_constant(node: Node) -> Split | None:
    value = folded(node).op
    is_plain = isinstance(value, Constant) and value.value.min() >= 0 and value.value.max() < math.inf
    return Split(ew.log(ew.settled(node))) if is_plain else None


def _as_factor(node: Node) -> Split:
    return as_constant(node) or Split(constant(0), node)


def _rearranged(node: Node, found: list[Split | None]) -> Split | None:
    parts = [part for each, source in zip(found, sources(node), strict=True) if (part := each or as_constant(source))]
    if not any(found) or len(parts) < len(found):
        return None
    factor = moved(node, [part.weight for part in parts]) if any(part.factor for part in parts) else None
    return Split(moved(node, [part.logs for part in parts]), factor, any(part.is_sum for part in parts))


def _combined(node: Node, left: Split | None, right: Split | None) -> Split | None:
    x, y = node.args[-2:]
    a, b = left or _as_factor(x), right or _as_factor(y)
    is_weighted, is_sum = bool(a.factor or b.factor), a.is_sum or b.is_sum
    if isinstance(node.op, Contract):
        return _contracted(node, node.op, a, b)
    if node.op in (ew.mul, ew.div):
        return _product(a, b, divide=node.op is ew.div)
    # Such a sum is most likely a layer, whose bias keeps it from vanishing.
    if a.factor and b.factor and not (left and right):
        return None
    if node.op is ew.where:
        test = node.args[0]
        return Split(
            ew.where(test, a.logs, b.logs), ew.where(test, a.weight, b.weight) if is_weighted else None, is_sum
        )
    if node.op is ew.sub:
        return _other_terms(a, b) if is_sum else _difference(a, b)
    if is_weighted:
        peak = _peak(ew.maximum(a.magnitude, b.magnitude))
        return Split(peak, ew.add(a.over_exp(peak), b.over_exp(peak)), True)
    for side, first, second in ((x, a.logs, b.logs), (y, b.logs, a.logs)):
        if number(side):
            return Split(ew.add(first, ew.softplus(ew.sub(second, first))), None, True)
    leads = ew.gt(a.logs, b.logs)
    high, low = ew.where(leads, a.logs, b.logs), ew.where(leads, b.logs, a.logs)
    gap = ew.where(ew.eq(high, -math.inf), high, ew.sub(low, high))
    return Split(ew.add(high, ew.softplus(gap)), None, True)


def _product(a: Split, b: Split, divide: bool = False) -> Split:
    factor = a.factor
    if b.factor:
        factor = (ew.div if divide else ew.mul)(a.weight, b.factor)
    return Split((ew.sub if divide else ew.add)(a.logs, b.logs), factor, a.is_sum or b.is_sum)


def _peak(magnitude: Node) -> Node:
    """What to take out of a sum. The result does not depend on it, so no gradient need pass through."""
    return ew.stop_gradient(ew.where(ew.lt(ew.absolute(magnitude), math.inf), magnitude, 0))


def _difference(a: Split, b: Split) -> Split:
    peak = _peak(ew.maximum(a.magnitude, b.magnitude))
    if a.factor or b.factor:
        return Split(peak, ew.sub(a.over_exp(peak), b.over_exp(peak)), True)
    return Split(peak, ew.settled(ew.sub(ew.expm1(ew.sub(a.logs, peak)), ew.expm1(ew.sub(b.logs, peak)))), True)


def _other_terms(total: Split, term: Split) -> Split | None:
    """A sum less one of its own terms is the sum times that term's 1 - softmax."""
    match total.logs:
        case Node(Reduce("logsumexp", axes), [a]) if not (total.factor or term.factor or total.logs.shape):
            rest = exponent(ew.sub(1, softmax(a, axes)))
            share = through_views(term.logs, lambda part: rest if part is a else None)
            return Split(ew.add(total.logs, share), None, True) if share else None
    return None


def _total(terms: Split, like: Node, axes: Sequence[int]) -> Split:
    if not terms.factor:
        return Split(reduce("logsumexp", broadcast(terms.logs, like.shape), axes), None, True)
    peak = _peak(reduce("max", broadcast(terms.magnitude, like.shape), axes))
    return Split(peak, reduce("sum", broadcast(terms.over_exp(keeping(peak, like, axes)), like.shape), axes), True)


def lined_up_with(x: Node, own: str, letters: str) -> Node:
    """x, whose axes have its `own` letters, with one axis for each of `letters`."""
    turned = transpose(x, [own.index(letter) for letter in letters if letter in own])
    return reshape(turned, [x.shape[own.index(letter)] if letter in own else 1 for letter in letters])


def _contracted(node: Node, op: Contract, a: Split, b: Split) -> Split:
    operands = list(zip((a, b), node.args, (op.left, op.right), strict=True))
    summed = "".join(letter for letter in op.left if letter not in op.result)

    def lined_up(part: Node, x: Node, own: str) -> Node:
        return lined_up_with(broadcast(part, x.shape), own, op.result + summed) if part.shape else part

    terms = ew.mul(*(lined_up(x, x, own) for _, x, own in operands))
    if terms.size <= MOST_TERMS or not summed or all(x.size == terms.size for x in node.args):
        a, b = (
            Split(lined_up(each.logs, x, own), each.factor and lined_up(each.factor, x, own))
            for each, x, own in operands
        )
        return _total(_product(a, b), terms, range(node.rank, terms.rank))
    logs, factors = constant(0), []
    for each, x, own in operands:
        if each.factor is x or x.fixed:
            factors.append(x)
            continue
        axes = [axis for axis, letter in enumerate(own) if letter in summed]
        peak = _peak(reduce("max", broadcast(each.magnitude, x.shape), axes))
        peak = ew.sub(peak, ew.minimum(ew.maximum(peak, 0), HEADROOM))
        factors.append(broadcast(each.over_exp(keeping(peak, x, axes)), x.shape))
        logs = ew.add(logs, lined_up_with(peak, "".join(one for one in own if one not in summed), op.result))
    return Split(logs, ew.settled(Node(op, tuple(factors), node.shape)), True)
