"""Tests for the clamps whose values might be no state of their units, nor probabilities of one."""

from collections.abc import Iterable
from dataclasses import dataclass

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group, Query
from backpass.compiler.ir.leaves import Blank, Constant, Counter, Uniform, Variable, scalar_of
from backpass.compiler.ir.loops import in_all_rounds
from backpass.compiler.ir.movement import Concat, OneHot, View
from backpass.compiler.ir.node import BINARY, REAL, Node, stamp, topological
from backpass.compiler.ir.program import Program
from backpass.compiler.ir.reductions import BatchMean, Derivative, Softmax, reduce
from backpass.compiler.passes.rewrite import Rewriter

# For rounding, also of probabilities that were stored as float16.
TOLERANCE = 1e-3


@dataclass
class Clamp:
    name: str  # of its mean in a routine; no name of a model's has a space
    queries: list[Node]
    is_wrong: Node
    is_steady: bool  # it depends on one row of the data alone, so one look at that row settles it
    message: str


def doubtful_clamps(program: Program) -> list[Clamp]:
    roots = [*(stage.objective for stage in program.stages), *program.metrics.values(), *program.outputs.values()]
    found: dict[Node, Clamp] = {}
    same = Rewriter()
    for node in topological(roots) if program.energies else ():
        if isinstance(node.op, Query):
            for group, value in node.op.values(node).items():
                if group.kind != REAL and not (_are_shares(value) if group.kind.classes else _is_within_unit(value)):
                    wrong = _is_wrong(group, value, node.op.masks(node).get(group))
                    test = stamp(reduce("max", in_all_rounds(wrong, node, roots)), node.origin)
                    clamp = Clamp(f"clamp {len(found) + 1}", [], test, _is_steady(test, program), _message(group, node))
                    found.setdefault(same(test), clamp).queries.append(node)
    return list(found.values())


def tests_in_passing(clamps: list[Clamp], roots: Iterable[Node]) -> dict[str, Node]:
    """For the clamps behind these results that change with the weights or the draws."""
    varying = [clamp for clamp in clamps if not clamp.is_steady]
    reached = set(topological(roots) if varying else ())
    return {clamp.name: clamp.is_wrong for clamp in varying if reached.intersection(clamp.queries)}


def _is_wrong(group: Group, value: Node, mask: Node | None) -> Node:
    """A NaN passes: it comes from weights that have diverged, which have a message of their own."""
    wrong = ew.maximum(ew.lt(value, -TOLERANCE), ew.gt(value, 1 + TOLERANCE))
    if group.kind.classes:
        last = [value.rank - 1]
        excess = ew.absolute(ew.sub(reduce("sum", value, last), 1))
        wrong, mask = (
            ew.maximum(reduce("max", wrong, last), ew.gt(excess, TOLERANCE)),
            mask and reduce("min", mask, last),
        )
    return reduce("max", ew.mul(wrong, mask) if mask else wrong)


def _message(group: Group, query: Node) -> str:
    place = f"{query.origin.span.text} on line {query.origin.span.line}" if query.origin else group.energy
    if group.kind.classes:
        fault = f"a {group.kind} unit takes a class, or probabilities that add up to 1"
    else:
        fault = "binary units take values from 0 to 1; scale or threshold them, as in x / 255 or x > 127"
    return f"{place} clamps '{group.name}' to values that are no state: {fault}"


def _is_steady(value: Node, program: Program) -> bool:
    return not any(
        isinstance(node.op, Blank | Counter | Uniform | BatchMean | Derivative | Query)
        or (isinstance(node.op, Variable) and node.op.name not in program.data_means)
        for node in topological([value])
    )


def _is_within_unit(value: Node) -> bool:
    """Whether it is sure to lie between 0 and 1."""

    def sources(node: Node) -> tuple[Node, ...]:
        match node.op:
            case _ if node.kind == BINARY:
                return ()
            case ew.mul | ew.maximum | ew.minimum | Concat():
                return node.args
            case ew.sub if scalar_of(node.args[0]) == 1:
                return node.args[1:]
            case View():
                return node.args[:1]
        return _chosen_among(node)

    def is_within(node: Node) -> bool:
        match node.op:
            case Constant() as op:
                return bool(((op.value >= 0) & (op.value <= 1)).all())
            case Query("infer", member=Group(kind=kind)):
                return kind != REAL
            case ew.sigmoid | Softmax(log=False) | Uniform():
                return True
        return node.kind == BINARY

    return all(sources(node) or is_within(node) for node in topological([value], operands=sources))


def _are_shares(value: Node) -> bool:
    """Whether it is sure to hold probabilities that add up to 1 along its last axis."""

    def are_shares(node: Node) -> bool:
        match node.op:
            case Query("infer", member=Group(kind=kind)):
                return bool(kind.classes)
            case Softmax(axes, log=False):
                return axes == (node.rank - 1,)
        return isinstance(node.op, OneHot)

    def is_sure(node: Node) -> bool:
        if node.op is ew.where and node.args[0].shape:  # it might mix the elements of two vectors
            return False
        return node.shape[-1:] == value.shape[-1:] and bool(_chosen_among(node) or are_shares(node))

    return all(map(is_sure, topological([value], operands=_chosen_among)))


def _chosen_among(node: Node) -> tuple[Node, ...]:
    return node.args[1:] if node.op is ew.where else node.args if node.op in (ew.identity, ew.stop_gradient) else ()
