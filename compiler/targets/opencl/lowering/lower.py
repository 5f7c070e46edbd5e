"""Rewrites a routine into the few primitives that kernels are made of, and its results into copies."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.exchange import Exchange
from backpass.compiler.ir.leaves import Input, Uniform, Variable, constant, counter, scalar_of
from backpass.compiler.ir.movement import OneHot, Scatter, Take, View, reshape, transpose
from backpass.compiler.ir.node import Node, stamp
from backpass.compiler.ir.program import Routine
from backpass.compiler.ir.reductions import Contract, Reduce, Softmax, batch_mean, keeping, reduce
from backpass.compiler.ir.sums import terms_of
from backpass.compiler.ir.tables import PutRows
from backpass.compiler.passes.divisions import through_fmod
from backpass.compiler.passes.fold import fold_small
from backpass.compiler.passes.rewrite import Rewriter
from backpass.compiler.passes.simplify import TIDY, mean_inside_product, signs
from backpass.compiler.targets.opencl.lowering.halos import read_inside_halos
from backpass.compiler.targets.opencl.lowering.loops import loops_in_memory
from backpass.compiler.targets.opencl.lowering.margins import without_margins
from backpass.compiler.targets.opencl.lowering.norms import joint_norms
from backpass.compiler.targets.opencl.lowering.prefix_sums import prefix_sums
from backpass.compiler.targets.opencl.lowering.primitives import Copy, RunningSum, copy
from backpass.compiler.targets.opencl.lowering.products import joined_sums
from backpass.compiler.targets.opencl.lowering.reciprocals import with_reciprocals
from backpass.compiler.targets.opencl.lowering.tables import reading_ahead, scatters_for, totals_by_index
from backpass.compiler.targets.opencl.lowering.windows import without_overlap_adds

LARGEST_UNROLLED_POWER = 16


def _positions(shape: Sequence[int], axis: int) -> Node:
    """0, 1, 2... along one axis, ready to broadcast against the shape."""
    return reshape(constant(np.arange(shape[axis])), (shape[axis],) + (1,) * (len(shape) - axis - 1))


def exponentials(node: Node) -> Node | None:
    """Each family is written so that its members share their exponential."""
    match node:
        case Node(ew.sigmoid, [a]):
            small = ew.exp(ew.neg(ew.absolute(a)))
            return ew.div(ew.where(ew.gt(a, 0), 1, small), ew.add(1, small))
        case Node(ew.softplus, [a]):
            return ew.add(ew.maximum(a, 0), ew.log1p(ew.exp(ew.neg(ew.absolute(a)))))
        case Node(Softmax(axes, log), [a]):
            shifted = ew.sub(a, keeping(reduce("max", a, axes), a, axes))
            if log:
                return ew.sub(shifted, keeping(_log_of_total(ew.exp(shifted), axes), a, axes))
            return ew.div(ew.exp(shifted), keeping(reduce("sum", ew.exp(shifted), axes), a, axes))
        case Node(Reduce("logsumexp", axes), [a]):
            peak = reduce("max", a, axes)
            shift = ew.where(ew.lt(ew.absolute(peak), math.inf), peak, 0)
            return ew.add(peak, _log_of_total(ew.exp(ew.sub(a, keeping(shift, a, axes))), axes))
    return None


def _log_of_total(e: Node, axes: Sequence[int]) -> Node:
    """log(sum(e)), where the largest of e is 1. The rest are summed apart, so that their digits are not lost to it."""
    total, rest = (reduce("sum", terms, axes) for terms in (e, ew.where(ew.lt(e, 1), e, 0)))
    return ew.log1p(ew.where(ew.lt(total, 2), rest, ew.sub(total, 1)))


def small_powers(node: Node) -> Node | None:
    exponent = scalar_of(node.args[1]) if node.op is ew.power else None
    if exponent is None or abs(exponent) > LARGEST_UNROLLED_POWER or (exponent % 1 and abs(exponent) != 0.5):
        return None
    x = node.args[0]
    if exponent < 0:
        return ew.power(ew.div(1, x), -exponent)
    if exponent == 0.5:
        return ew.sqrt(x)
    half = ew.power(x, exponent // 2)
    return ew.mul(ew.mul(half, half), ew.power(x, exponent % 2))


def selections(node: Node) -> Node | None:
    match node:
        case Node(Reduce("argmax", [axis]), [x]):
            best = ew.maximum(ew.eq(x, keeping(reduce("max", x, [axis]), x, [axis])), ew.ne(x, x))
            first = reduce("min", ew.where(best, _positions(x.shape, axis), x.shape[axis]), [axis])
            return replace(first, kind=node.kind)
        case Node(OneHot(), [index]):
            if not index.kind.classes:
                index = ew.where(ew.gt(index, 0), ew.minimum(ew.floor(index), node.shape[-1] - 1), 0)
            return ew.eq(reshape(index, (*index.shape, 1)), _positions(node.shape, node.rank - 1))
        case Node(Scatter(over_rows), [parts, index]) if node.shape[0] == 1:
            total = reshape(reduce("sum", parts, range(index.rank)), node.shape)
            return ew.mul(batch_mean(total), counter("rows")) if over_rows else total
    return None


def outer_products(node: Node) -> Node | None:
    """A product that sums nothing is elementwise, and so can be worked out where it is used."""
    if not isinstance(op := node.op, Contract) or op.over_rows or terms_of(node, 1) > 1:
        return None

    def lined_up(x: Node, own: str) -> Node:
        summed = [axis for axis, letter in enumerate(own) if letter not in op.result]  # each of length 1
        turned = transpose(x, [own.index(letter) for letter in op.result if letter in own] + summed)
        return reshape(
            turned, [size if letter in own else 1 for letter, size in zip(op.result, node.shape, strict=True)]
        )

    return ew.mul(lined_up(node.args[0], op.left), lined_up(node.args[1], op.right))


def test_what_is_kept(node: Node) -> Node | None:
    """x <= c is maximum(x, c) <= c. Where the maximum is kept for the backward pass anyway, x need not be."""
    match node:
        case Node(ew.where, [Node(ew.le, [x, limit]), low, g]) if low is limit and x.op is not ew.maximum:
            return ew.where(ew.le(ew.maximum(x, limit), limit), low, g)
    return None


def operands_in_memory(node: Node) -> Node | None:
    """A product reads each operand many times. It does so through any view, but not from data, draws or lookups."""
    if not isinstance(node.op, Contract) or (args := tuple(map(_over_a_copy, node.args))) == node.args:
        return None
    return Node(node.op, args, node.shape)


def _over_a_copy(x: Node) -> Node:
    views = [x]
    while isinstance(views[-1].op, View) and not isinstance(views[-1].op, Take):
        views.append(views[-1].args[0])
    if not isinstance(views[-1].op, Input | Uniform | Take):
        return x
    narrowest = min(views, key=lambda view: view.size)
    result = copy(narrowest)
    for view in reversed(views[: views.index(narrowest)]):
        result = view.with_args([result])
    return result


def exchanged_in_memory(node: Node) -> Node | None:
    return copy(node.args[0], Copy(exchanged=True)) if isinstance(node.op, Exchange) else None


def _accumulated(name: str, mean: Node) -> list[Node]:
    """Kahan's sum over the batches, so that a mean over millions of rows is as good as one over a hundred."""
    places = RunningSum(name), RunningSum(name, is_lost=True)
    total, error = (Node(place, (), mean.shape) for place in places)
    term = ew.sub(ew.mul(mean, counter("all_rows")), error)
    new_total = ew.add(total, term)
    lost = ew.where(ew.lt(ew.absolute(new_total), math.inf), ew.sub(ew.sub(new_total, total), term), 0)
    return [copy(stamp(new, mean.origin), Copy(place)) for new, place in zip((new_total, lost), places, strict=True)]


def lower(routine: Routine, dtype: str) -> list[Node]:
    """The copies that deliver the routine's results."""
    routine = with_reciprocals(routine)
    writes = routine.writes
    tables = {name: node for name, node in writes.items() if isinstance(node.op, PutRows)}
    expansions = [exponentials, small_powers, through_fmod, selections, prefix_sums, outer_products]
    expansions += [totals_by_index, test_what_is_kept]
    expand = Rewriter(fold_small, *TIDY, signs, mean_inside_product, partial(joint_norms, dtype), *expansions)
    results = [copy(node, Copy(output=name)) for name, node in routine.outputs.items()]
    results += [copy(node, Copy(Variable(name))) for name, node in writes.items() if name not in tables]
    results += [result for name, mean in routine.means.items() for result in _accumulated(name, mean)]
    results += [scatter for put in tables.values() for scatter in scatters_for(put)]
    results = list(map(expand, without_margins(without_overlap_adds(results))))
    results = read_inside_halos(joined_sums(results, routine.batch or 1))
    finish = Rewriter(reading_ahead(tables), operands_in_memory, loops_in_memory(results), exchanged_in_memory)
    return list(map(finish, results))
