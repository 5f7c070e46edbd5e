"""The one form that all kernel code takes: out[i] = epilogue(reduce_k f(loads))."""

import math
from collections.abc import Collection, Container, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

from backpass.compiler.diagnostics import Span
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.index import Index
from backpass.compiler.ir.leaves import Variable, constant, counter
from backpass.compiler.ir.loops import Loop, RoundNumber
from backpass.compiler.ir.movement import Scatter
from backpass.compiler.ir.node import Node, Shape
from backpass.compiler.ir.reductions import BatchMean, Contract, Reduce
from backpass.compiler.ir.sums import LONGEST_PLAIN_SUM, terms_of
from backpass.compiler.targets.opencl.lowering.primitives import (
    Lost,
    Partial,
    Record,
    ScatterTouched,
    destination,
    squeezed,
)
from backpass.compiler.targets.opencl.phases.expressions import (
    ROWS,
    At,
    Expression,
    Immediate,
    Load,
    Total,
    Tracer,
    along,
)

REDUCTIONS = (Reduce, Contract, BatchMean, Scatter)
COMBINING = {"sum": ew.add, "max": ew.maximum, "min": ew.minimum}
MOST_PLAIN_BLOCKS = LONGEST_PLAIN_SUM // 4


@dataclass(frozen=True)
class Operand:
    """Of a reduction."""

    node: Node
    at: At
    value: Expression
    steps: tuple[Expression, ...]

    @classmethod
    def traced(cls, node: Node, at: At, stored: Container[Node]) -> "Operand":
        tracer = Tracer(stored)
        return cls(node, at, tracer.value(node, at), tuple(tracer.steps))

    @cached_property
    def axes(self) -> frozenset[int]:
        return Load(self.node, self.at).axes


@dataclass(frozen=True)
class Reduction:
    node: Node
    operands: tuple[Operand, ...]
    extents: Shape
    over_rows: bool
    terms: int  # at most, in one element of a float32 sum; 1 in any other reduction, whose rounding is no concern

    @property
    def is_long(self) -> bool:
        return self.terms > LONGEST_PLAIN_SUM

    @property
    def only_touched(self) -> bool:
        return isinstance(self.node.op, ScatterTouched)

    @property
    def scatter_passes(self) -> tuple[str, ...]:
        """A long sum onto a table's own rows has a "start", which clears only what rounding has left out."""
        passes = self.node.op.passes if isinstance(self.node.op, ScatterTouched) else ("+=",)
        return ("start", "+=") if self.only_touched and self.is_long and passes == ("+=",) else passes

    @property
    def how(self) -> str:
        return self.node.op.how if isinstance(self.node.op, Reduce) else "sum"

    @property
    def neutral(self) -> float:
        return {"sum": 0.0, "max": -math.inf, "min": math.inf}[self.how]


class Store(NamedTuple):
    place: Load
    value: Expression


class Groups(NamedTuple):
    """The axes of a product's result, by the operands that have them. The rows are an axis like any other."""

    batch: list[int]  # both
    m: list[int]  # the one that lacks the result's vector axis
    n: list[int]  # the other


@dataclass(frozen=True, eq=False)
class Phase:
    """Values of one shape that are computed together, element by element, after at most one reduction."""

    nodes: tuple[Node, ...]
    reduction: Reduction | None
    values: tuple[Expression, ...]  # one for each node
    steps: tuple[Expression, ...]  # all that the values are made of, after the reduction
    stores: tuple[Store, ...]
    loop: Loop | None  # in each of whose rounds it runs

    @property
    def batched(self) -> bool:
        return self.nodes[0].batched

    @cached_property
    def shape(self) -> Shape:
        return squeezed(self.nodes[0].shape)

    @cached_property
    def extents(self) -> Shape:
        return self.shape + (self.reduction.extents if self.reduction else ())

    @cached_property
    def output_axes(self) -> list[int]:
        return [ROWS] * self.batched + list(range(len(self.shape)))

    @cached_property
    def reduced_axes(self) -> list[int]:
        over_rows = bool(self.reduction and self.reduction.over_rows)
        return [ROWS] * over_rows + list(range(len(self.shape), len(self.extents)))

    @cached_property
    def loads(self) -> list[Load]:
        terms = [step for operand in self.reduction.operands for step in operand.steps] if self.reduction else []
        return [step for step in (*terms, *self.steps) if isinstance(step, Load)]

    @cached_property
    def accesses(self) -> list[Load]:
        return [*self.loads, *(store.place for store in self.stores)]

    @cached_property
    def reads(self) -> list[Node]:
        return list(dict.fromkeys(load.node for load in self.loads))

    @cached_property
    def writes(self) -> list[Node]:
        return [store.place.node for store in self.stores]

    @property
    def is_product(self) -> bool:
        return self.reduction is not None and isinstance(self.reduction.node.op, Contract)

    @property
    def is_scatter(self) -> bool:
        return self.reduction is not None and isinstance(self.reduction.node.op, Scatter)

    @property
    def writes_variables(self) -> bool:
        return any(isinstance(destination(node), Variable) for node in self.writes)

    @property
    def nest(self) -> tuple[Loop, ...]:
        return self.loop.nest if self.loop else ()

    @cached_property
    def rounds(self) -> int:
        return math.prod(loop.rounds.count for loop in self.nest)

    @property
    def spans(self) -> list[Span]:
        """The source that it comes from, in the order of its lines."""
        return sorted((node.origin.span for node in self.nodes if node.origin), key=lambda span: span.line)

    def size(self, axes: Collection[int], rows: int = 1) -> int:
        return math.prod(rows if axis == ROWS else self.extents[axis] for axis in axes)

    def multiply_adds(self, rows: int) -> int:
        return self.size(self.output_axes + self.reduced_axes, rows) * self.rounds * self.is_product

    def groups(self, vector_axis: int | None) -> Groups:
        assert self.reduction
        left, right = (operand.axes for operand in self.reduction.operands)
        batch, m, n = ([a for a in self.output_axes if a in own] for own in (left & right, left - right, right - left))
        is_turned = vector_axis in m or (vector_axis not in n and self.size(n, 2**30) > self.size(m, 2**30))
        return Groups(batch, n, m) if is_turned else Groups(batch, m, n)

    def is_in_step(self, load: Load) -> bool:
        """Whether it is of the very element that is being computed."""
        same_domain = (load.node.batched, squeezed(load.node.shape)) == (self.batched, self.shape)
        return same_domain and load.at == whole(load.node)


def whole(node: Node) -> At:
    """The indices of a value of the phase's own shape."""
    axes = iter(range(node.rank))
    return tuple(along(next(axes), size) if size > 1 else Index() for size in node.shape)


def traced(
    nodes: Sequence[Node], kept: Collection[Node], reads: Container[Node], loop: Loop | None, most_rows: int | None
) -> Phase:
    """The phase that stores those of `nodes` that are `kept`. Without `most_rows`, no sum counts as long."""
    first = nodes[0]
    reduction = _reduction(first, reads, most_rows) if isinstance(first.op, REDUCTIONS) else None
    total = Total(first.name or first.hint) if reduction else None
    phase = replace(_with_epilogue(nodes, kept, Tracer(reads), total, loop), reduction=reduction)
    if reduction and phase.is_scatter and reduction.is_long and reduction.scatter_passes != ("=",):
        lost = Load(Node(Lost(), (first,), first.shape), whole(first))
        return replace(phase, stores=(*phase.stores, Store(lost, lost)))
    return phase


def halves(phase: Phase, parts: int, by_blocks: bool = False) -> tuple[Phase, Phase]:
    """Split-K: each part reduces its own terms. A second phase joins their results in order, and has the epilogue.

    With `by_blocks`, the first adds one block's rows to what its part has so far.
    """
    assert phase.reduction
    first, op = phase.nodes[0], COMBINING[phase.reduction.how]
    name = next((node.name or node.hint for node in phase.nodes if node.name or node.hint), "sum")
    partial, lost = (
        Node(Partial(), (first,), first.shape, hint=f"{name}_{what}", origin=first.origin) for what in ("part", "lost")
    )
    own, own_lost = (Load(node, whole(node), Index.variable("part", parts)) for node in (partial, lost))
    adding, stores = Tracer(()), [Store(own, Total(partial.hint))]
    if by_blocks:
        rows = phase.reduction.terms // phase.size(phase.reduced_axes)
        stores = _added_on(stores[0], own_lost if rows > MOST_PLAIN_BLOCKS * parts else None, adding)
    tracer = Tracer(set(phase.reads))
    loads = [tracer.step(Load(partial, whole(partial), Index(offset=part))) for part in range(parts)]
    total = reduce(lambda so_far, load: tracer.apply(op, [so_far, load]), loads)
    second = _with_epilogue(phase.nodes, phase.writes, tracer, total, phase.loop)
    values = tuple(store.value for store in stores)
    return Phase((partial,), phase.reduction, values, tuple(adding.steps), tuple(stores), phase.loop), second


def _added_on(store: Store, lost: Load | None, tracer: Tracer) -> list[Store]:
    """Adds the value to what its place holds; with `lost`, as in Kahan's sum."""
    old = tracer.step(store.place)
    term = tracer.apply(ew.add, [store.value, tracer.step(lost)]) if lost else store.value
    new = tracer.apply(ew.add, [old, term])
    if not lost:
        return [Store(store.place, new)]
    left_out = tracer.apply(ew.sub, [term, tracer.apply(ew.sub, [new, old])])
    is_finite = tracer.apply(ew.lt, [tracer.apply(ew.absolute, [new]), Immediate(constant(math.inf))])
    return [Store(store.place, new), Store(lost, tracer.apply(ew.where, [is_finite, left_out, Immediate(constant(0))]))]


def _with_epilogue(
    nodes: Sequence[Node], kept: Collection[Node], tracer: Tracer, total: Expression | None, loop: Loop | None
) -> Phase:
    if total:
        first, name = nodes[0], nodes[0].name or nodes[0].hint
        if isinstance(first.op, BatchMean):
            total = tracer.apply(ew.div, [total, Immediate(counter("rows"))], name)
        elif isinstance(first.op, Contract) and first.op.over_rows:
            total = tracer.apply(ew.mul, [total, Immediate(counter("per_row"))], name)
        tracer.known[first, whole(first)] = total
    values = {node: tracer.value(node, whole(node)) for node in nodes}
    stores = tuple(Store(_place(node), value) for node, value in values.items() if node in kept or destination(node))
    return Phase(tuple(nodes), None, tuple(values.values()), tuple(tracer.steps), stores, loop)


def _place(node: Node) -> Load:
    if not isinstance(into := destination(node), Record):
        return Load(node, whole(node))
    record = Node(into, (), (into.rounds.count, *node.shape), hint=node.hint)
    return Load(record, (RoundNumber(into.rounds).index, *whole(node)))


def _reduction(node: Node, reads: Container[Node], most_rows: int | None) -> Reduction:
    """Names every axis with a label, as `einsum` does; labels that the result lacks are reduced."""
    result: list[object] = list(range(node.rank))
    labels: list[list[object]]
    match node.op:
        case Contract(left, right, letters, over_rows):
            result, labels = list(letters), [list(left), list(right)]
        case Reduce(_, axes):
            labels, over_rows = [list(range(node.args[0].rank))], False
            result = [axis for axis in labels[0] if axis not in axes]
        case Scatter(over_rows):
            index: list[object] = [("index", axis) for axis in range(node.args[1].rank)]
            labels = [index + result[1:], index]
        case _:
            labels, over_rows = [result], True
    sizes = dict(zip(result, node.shape, strict=True))
    for arg, own in zip(node.args, labels, strict=True):
        sizes |= dict(zip(own, arg.shape, strict=True))
    loops = [label for label, size in sizes.items() if size > 1]
    counters = {label: along(axis, sizes[label]) for axis, label in enumerate(loops)}
    operands = tuple(
        Operand.traced(arg, tuple(counters.get(label, Index()) for label in own), reads)
        for arg, own in zip(node.args, labels, strict=True)
    )
    extents = tuple(sizes[label] for label in loops[len(squeezed(node.shape)) :])
    return Reduction(node, operands, extents, over_rows, terms_of(node, most_rows) if most_rows else 1)
