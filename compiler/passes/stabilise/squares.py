"""Norms, whose squares would overflow or vanish long before the result does."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.movement import Reshape, broadcast, reshape
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.reductions import BatchMean, Contract, Reduce, batch_mean, keeping, reduce
from backpass.compiler.passes.stabilise.patterns import DEPTH, flat_at_zero, number, offset, squared


@dataclass(frozen=True)
class Powers:
    """A sum of powers of one degree."""

    peak: Node  # the size of the largest base, or near enough
    in_units_of: Callable[[Node], Node]  # the sum, with each base divided by a value of the sum's shape or less


def root_of_squares(node: Node) -> Node | None:
    """sqrt(sum(x^2)) is s * sqrt(sum((x / s)^2)), where s is the largest of x. Other degrees are alike."""
    c = 0.5 if node.op is ew.sqrt else number(node.args[1]) if node.op is ew.power else None
    if not c or abs(c) > 0.5 or node.args[0].fixed or not (powers := _powers(node.args[0], 1 / abs(c), DEPTH)):
        return None
    # With an epsilon nothing vanishes, and a unit for the whole batch would make every core wait once more.
    if offset(node.args[0]) and any(isinstance(arg.op, BatchMean) for arg in node.args[0].args):
        return None
    is_usable = ew.mul(ew.gt(powers.peak, 0), ew.lt(powers.peak, math.inf))
    unit = ew.stop_gradient(ew.where(is_usable, powers.peak, 1))
    unit.hint = "unit"
    total = powers.in_units_of(unit)
    total = flat_at_zero(total) if c > 0 and not offset(node.args[0]) else ew.settled(total)
    root = Node(node.op, (total, *node.args[1:]), node.shape)
    return ew.mul(unit, root) if c > 0 else ew.div(root, unit)


def is_unit(node: Node) -> bool:
    """Whether a simplified node is the s of `root_of_squares`, which is positive and finite."""
    match node:
        case Node(Reshape(), [x]):
            return is_unit(x)
        case Node(ew.where, [Node(ew.mul, [Node(ew.gt, [x, low]), Node(ew.lt, [y, high])]), z, other]):
            return x is y is z and [number(each) for each in (low, high, other)] == [0, math.inf, 1]
    return False


def _powers(node: Node, degree: float, depth: int) -> Powers | None:
    if not depth:
        return None

    def inner(arg: Node) -> Powers | None:
        return _powers(arg, degree, depth - 1)

    def raised(x: Node) -> Powers:
        return Powers(ew.absolute(x), lambda unit: ew.power(ew.div(x, unit), degree))

    match node:
        case _ if degree == 2 and (x := squared(node)):
            return raised(x)
        case Node(ew.power, [x, c]) if math.isclose(number(c) or 0, degree, rel_tol=1e-15):
            degree = number(c) or degree
            return raised(x)
        case Node(Contract(left, right, ""), [x, y]) if degree == 2 and x is y and left == right:
            return inner(reduce("sum", ew.power(x, 2)))
        case Node(Reduce("sum", axes), [x]) if terms := inner(x):
            return _summed(terms, x, axes)
        case Node(BatchMean() as op, [x]) if terms := inner(x):
            each = terms.in_units_of
            return Powers(batch_mean(terms.peak), lambda unit: Node(op, (each(unit),), node.shape))
        case Node(Reshape(), [x]) if terms := inner(x):
            return _reshaped(terms, x, node)
        case Node(ew.add, [x, y]):
            return _added(node, degree, inner(x), inner(y))
        case Node(ew.mul | ew.div as op, [x, y]):
            for powers, weight in ((x, y), (y, x)) if op is ew.mul else ((x, y),):
                if (terms := inner(powers)) and _fits(powers, node):
                    return _weighted(terms, op, weight, degree)
    return None


def _fits(part: Node, whole: Node) -> bool:
    return part.shape == whole.shape and part.batched == whole.batched


def _summed(terms: Powers, x: Node, axes: tuple[int, ...]) -> Powers:
    peak = reduce("max", terms.peak, axes)

    def total(unit: Node) -> Node:
        unit = keeping(broadcast(unit, peak.shape), x, axes) if unit.shape else unit
        return reduce("sum", terms.in_units_of(unit), axes)

    return Powers(peak, total)


def _reshaped(terms: Powers, x: Node, node: Node) -> Powers:
    def total(unit: Node) -> Node:
        return reshape(terms.in_units_of(reshape(broadcast(unit, node.shape), x.shape)), node.shape)

    return Powers(reshape(terms.peak, node.shape), total)


def _weighted(terms: Powers, op: ew.Elementwise, weight: Node, degree: float) -> Powers:
    if number(weight):
        return Powers(terms.peak, lambda unit: op(terms.in_units_of(unit), weight))
    # A base of no weight has no say in the unit.
    peak = op(terms.peak, ew.power(ew.settled(ew.absolute(weight)), 1 / degree))
    if op is ew.mul:
        return Powers(peak, lambda unit: ew.chain(weight, terms.in_units_of(unit)))
    return Powers(peak, lambda unit: op(terms.in_units_of(unit), weight))


def _added(node: Node, degree: float, left: Powers | None, right: Powers | None) -> Powers | None:
    """A constant, such as an epsilon, counts as one more power."""

    def term(found: Powers | None, side: Node) -> Powers | None:
        if found:
            # A sum that is repeated would have to be taken again in each unit.
            return found if _fits(side, node) or squared(side) else None
        if (value := number(side)) is None or not 0 <= value < math.inf:
            return None
        return Powers(ew.power(side, 1 / degree), lambda unit: ew.div(ew.div(side, unit), ew.power(unit, degree - 1)))

    a, b = term(left, node.args[0]), term(right, node.args[1])
    if not (a and b and (left or right)):
        return None
    return Powers(ew.maximum(a.peak, b.peak), lambda unit: ew.add(a.in_units_of(unit), b.in_units_of(unit)))
