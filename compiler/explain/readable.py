"""From the graph that runs to the one that is printed. This changes how a value reads, and not the value."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce as fold

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Counter, Uniform, Variable, constant, counter, scalar_of
from backpass.compiler.ir.loops import Carried, Item, Result, Yielded, body_of, changed_within
from backpass.compiler.ir.movement import Broadcast, Reshape, Scatter, Slice, Spread, Take, Transpose, sliced
from backpass.compiler.ir.node import BINARY, Node, Op, Rounds, topological
from backpass.compiler.ir.reductions import BatchMean, Contract, Cumsum, JointNorm, Reduce, batch_mean, spelled_norm
from backpass.compiler.ir.windows import Sliding
from backpass.compiler.passes.hoist import HOIST
from backpass.compiler.passes.rewrite import Rewriter
from backpass.compiler.passes.simplify import neutral_elements, signs, simplifier
from backpass.compiler.passes.stabilise.squares import is_unit

FIELD = "_field"


@dataclass(frozen=True)
class Called(Op):
    """A function that no routine computes, such as `data_mean`."""

    name: str


@dataclass(frozen=True)
class Drawn(Op):
    """A draw from a distribution, whose arguments are the operands."""

    name: str
    sources: tuple[Uniform, ...]

    @property
    def changes_with(self) -> tuple[Rounds, ...]:
        return self.sources[0].loops

    def moved(self, old: Rounds, new: Rounds) -> "Drawn":
        return replace(self, sources=tuple(source.moved(old, new) for source in self.sources))

    def is_batched(self, args: object) -> bool:
        return self.sources[0].per_example


def _draws(node: Node) -> Node | None:
    """Finds the distributions again in the arithmetic that `ir/draws.py` and the alias method make of them."""

    def drawn(name: str, sources: tuple[Uniform, ...], *args: Node, hint: str | None = None) -> Node:
        return Node(Drawn(name, sources), args, node.shape, node.kind, node.name, hint)

    match node:
        case Node(Uniform() as source):
            return drawn("uniform", (source,), hint="u")
        case Node(ew.lt, [Node(Drawn("uniform", sources)) as u, p]) if u.shape == node.shape and not u.name:
            return drawn("bernoulli", sources, p)
        case Node(ew.mul, [Node(ew.sqrt, [Node(ew.mul, [minus_two, Node(ew.log, [rest])])]), Node(ew.cos, [angle])]):
            match rest, angle:
                case Node(ew.sub, [one, Node(Drawn("uniform", first))]), Node(
                    ew.mul, [turn, Node(Drawn("uniform", second))]
                ):
                    if [scalar_of(number) for number in (minus_two, one, turn)] == [
                        -2,
                        1,
                        2 * math.pi,
                    ] and first != second:
                        return drawn("normal", first + second, hint="noise")
        case Node(Reduce("argmax", [axis]), [Node(ew.neg, [Node(ew.div, [p, Node(ew.log, [u])])])]):
            if isinstance(u.op, Drawn) and u.op.name == "uniform" and axis == node.rank == u.rank - 1:
                return drawn("categorical", u.op.sources, p)
        case Node(ew.where, [Node(Drawn("bernoulli", second)), slot, Node(Take(), [Node(_, [Node(_, [table])]), _])]):
            match table.op, slot:
                case Variable(name), Node(ew.floor, [Node(ew.mul, [Node(Drawn(_, first)), _])]) if "/table" in name:
                    return drawn("categorical", first + second, table)
    return None


def _without_safeguards(node: Node) -> Node | None:
    """They act only where the mathematics has no value, or a real cannot hold it."""
    match node:
        case Node(ew.guard, [_, value]):
            return value
        case Node(ew.where, [Node(ew.gt), value, other]) if math.isnan(scalar_of(other) or 0):
            return value
        case Node(hint="unit") if is_unit(node):  # a norm does not depend on it
            return constant(1)
    return None


def _masks_as_factors(node: Node) -> Node | None:
    opposite: dict[Op, ew.Elementwise] = {ew.le: ew.gt, ew.lt: ew.ge, ew.gt: ew.le, ew.ge: ew.lt, ew.eq: ew.ne}
    if node.op is ew.where and node.origin and node.origin.section == "backward":
        test, yes, no = node.args
        if test.kind == BINARY and scalar_of(no) == 0:
            return ew.mul(yes, test)
        if test.op in opposite and scalar_of(yes) == 0:
            return ew.mul(no, opposite[test.op](*test.args))
    return None


def _means_outside(node: Node) -> Node | None:
    """The graph takes the batch's mean inside a product or a scatter. A reader wants one example's first."""
    match node:
        case Node(Contract(over_rows=True) as op, args):
            return batch_mean(Node(replace(op, over_rows=False), args, node.shape))
        case Node(Scatter(over_rows=True), [parts, index]):
            return batch_mean(Node(Scatter(), (_times_rows(parts), index), node.shape))
    return None


def _times_rows(node: Node) -> Node:
    match node:
        case Node(ew.div, [part, Node(Counter("rows"))]):
            return part
        case Node(ew.neg | Broadcast() as op, [inner]):
            return Node(op, (_times_rows(inner),), node.shape)
    return ew.mul(node, counter("rows"))


def _fields(node: Node) -> Node | None:
    """An energy's field has its bias last, and its sigmoid is a probability even where it is also a gradient."""
    match node:
        case Node(ew.add, [Node(Variable()) as bias, rest]) if rest.args and (node.hint or "").endswith(FIELD):
            return ew.add(rest, bias)
        case Node(ew.sigmoid, [Node(hint=str(hint)) as field]) if hint.endswith(FIELD):
            if node.origin and node.origin.section == "backward":
                node.name, node.origin = f"p_{hint.removesuffix(FIELD)}", field.origin
            elif field.origin and field.origin.remark:
                node.origin = field.origin
    return None


def _number_and_rest(node: Node) -> tuple[float, list[Node]]:
    if (number := scalar_of(node)) is not None:
        return number, []
    if node.op is ew.mul and not node.name:
        for factor, rest in (node.args, node.args[::-1]):
            if (number := scalar_of(factor)) is not None:
                return number, [rest]
    return 1, [node]


def _gathered_numbers(node: Node) -> Node | None:
    """Makes 0.5 * x * (2 * y) into x * y, and -2 * x into -(2 * x). Kernels keep the order, for its rounding."""
    if node.op is not ew.mul:
        return None
    (a, left), (b, right) = map(_number_and_rest, node.args)
    if (a != 1 and b != 1 or a * b < 0 and not node.name) and 0 < abs(a * b) < math.inf:
        product = fold(ew.mul, [*left, *right], constant(abs(a * b)))
        return ew.neg(product) if a * b < 0 else product
    return None


def _as_written(node: Node) -> Node | None:
    match node:
        case Node(Broadcast(), [Node(Reshape(), [x])]) if x.shape == node.shape:
            return x
        case Node(JointNorm(), [_, *arrays]):
            return spelled_norm(arrays)
        case Node(ew.where, [Node(ew.gt, above), high, Node(ew.where, [Node(ew.lt, below), low, x]) as raised]):
            if above == (raised, high) and below == (x, low):
                return Node(Called("clip"), (x, low, high), node.shape)
    return None


def _signs_of_unnamed(node: Node) -> Node | None:
    return None if any(arg.op is ew.neg and arg.name for arg in node.args) else signs(node)


def _over_reversed_arrays(node: Node) -> Node | None:
    """A `scan` goes only forwards."""
    if not isinstance(op := node.op, Result) or not op.rounds.backwards:
        return None
    rounds, backwards = (
        replace(op.rounds, name=f"{op.rounds.name} reversed", backwards=False),
        range(op.rounds.count)[::-1],
    )
    items = {
        each: replace(each, op=Item(rounds), args=(sliced(each.args[0], 0, backwards),))
        for each in body_of(op.rounds, node.args)
        if isinstance(each.op, Item)
    }
    args = changed_within(op.rounds, node.args, items, rounds)
    result = replace(node, op=op.moved(op.rounds, rounds), args=tuple(args))
    if not isinstance(op, Yielded):
        return result
    result.name, result.hint = None, f"{node.name or node.hint or args[-1].name or args[-1].hint or 't'}_reversed"
    return sliced(result, 0, backwards)


def _one_after_another(node: Node) -> Node | None:
    """Carried values are assigned in turn, so one that takes another's old value needs a copy of that."""
    if not isinstance(op := node.op, Result):
        return None
    args = list(node.args)
    for place, slot in enumerate(op.slots, len(op.slots)):
        if isinstance(old := args[place].op, Carried) and old != slot and old.rounds == op.rounds:
            args[place] = replace(ew.identity(args[place]), hint=f"old_{old.name}", origin=node.origin)
    return None if tuple(args) == node.args else node.with_args(args)


def reader() -> Callable[[Node], Node]:
    """Simplifies as the compiler does, and then for a reader."""
    passes: list[Callable[[Node], Node]] = [
        Rewriter(*HOIST),
        simplifier(),
        Rewriter(_draws, _without_safeguards, _masks_as_factors, _means_outside, _fields, _as_written),
        Rewriter(neutral_elements, _gathered_numbers, _signs_of_unnamed),
        Rewriter(_over_reversed_arrays, _one_after_another),
    ]
    return lambda node: fold(lambda done, rewrite: rewrite(done), passes, node)


def for_one_example(gradients: Iterable[Node]) -> dict[Node, Node]:
    """For the gradients and their parts that are linear in means over the batch, the value that each is the mean of."""

    def is_additive(node: Node) -> bool:
        is_sum = node.op in (ew.add, ew.sub, ew.neg) or isinstance(node.op, Reduce) and node.op.how == "sum"
        return is_sum or isinstance(node.op, Broadcast | Reshape | Transpose | Slice | Spread | Cumsum | Sliding)

    each: dict[Node, Node] = {}
    for node in topological(gradients):
        means = [arg in each for arg in node.args]
        is_scaled = (node.op is ew.mul or isinstance(node.op, Contract)) and sum(means) == 1
        if isinstance(node.op, BatchMean) and node.origin and node.origin.section == "backward":
            each[node] = node.args[0]
        elif not node.batched and (is_additive(node) and any(means) or is_scaled):
            each[node] = node.with_args(each.get(arg, arg) for arg in node.args)
    return each
