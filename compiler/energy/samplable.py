"""Checks that each group, given the others, is a set of independent units of a kind that can be drawn."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backpass.compiler.diagnostics import Mistake
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group, Query
from backpass.compiler.ir.leaves import Constant, constant, scalar_of
from backpass.compiler.ir.movement import Concat, Indexed, Scatter, Spread, View
from backpass.compiler.ir.node import REAL, Node, topological
from backpass.compiler.ir.reductions import BatchMean, Contract, Cumsum, Derivative, Reduce, Softmax
from backpass.compiler.ir.windows import OverlapAdd
from backpass.compiler.passes.fold import fold_any, folded

NONE, SEVERAL = -1, -2
OTHER_WAY = "train it by score matching, which needs no sampler (see examples/score_matching.nn)"
Owners = NDArray[np.float64]


@dataclass
class Dependence:
    degree: int
    owners: Owners  # for each element, the one unit that it depends on, or NONE or SEVERAL


def check_samplable(energy: Node, group: Group) -> None:
    found: dict[Node, Dependence] = {}
    for node in topological([energy]):
        if node.op == group:
            found[node] = Dependence(1, np.arange(node.size, dtype=float).reshape(node.shape))
        elif _is_class_number(node, group) and node is not energy:
            # The mistake is in the term that reads it.
            found[node] = found[node.args[0]]
        elif any(arg in found for arg in node.args):
            try:
                found[node] = _dependence(node, [found.get(arg) for arg in node.args], group)
            except Mistake as mistake:
                mistake.span = node.origin.span if node.origin else None
                raise
    if group.kind == REAL and (energy not in found or found[energy].degree < 2):
        example = f"sum(({group.name} - a)^2) / 2"
        raise Mistake(f"the real units '{group.name}' need a quadratic term, such as {example}, or they have no mean")


def _is_class_number(node: Node, group: Group) -> bool:
    return bool(group.kind.classes and node.kind.classes) and [arg.op for arg in node.args] == [group]


def _refusal(group: Group, why: str, advice: str = OTHER_WAY) -> Mistake:
    shape = "quadratic" if group.kind == REAL else "linear"
    return Mistake(f"Gibbs sampling needs an energy that is {shape} in '{group.name}', but this term {why}; {advice}")


def _dependence(node: Node, args: list[Dependence | None], group: Group) -> Dependence:
    if any(_is_class_number(each, group) for each in (node, *node.args)):
        raise _refusal(group, "reads a class as a number", f"read it as onehot({group.name})")
    degrees = [arg.degree if arg else 0 for arg in args]
    owners = [arg.owners if arg else np.full((), NONE, float) for arg in args]
    several = np.broadcast_to(np.float64(SEVERAL), node.shape)
    if isinstance(node.op, Indexed) and args[-1]:
        raise _refusal(group, "uses it as an index")
    match node.op:
        case ew.add | ew.sub | ew.neg | ew.identity:
            return Dependence(max(degrees), _merged(owners, node))
        case ew.where if not args[0]:
            return Dependence(max(degrees), _merged(owners, node))
        case ew.div if not args[1]:
            return Dependence(degrees[0], _merged(owners, node))
        case ew.mul | ew.guard:
            _check_product(group, degrees, owners)
            return Dependence(sum(degrees), _merged(owners, node))
        case ew.power if not args[1] and (exponent := scalar_of(folded(node.args[1]))) in (1, 2):
            _check_product(group, degrees[:1] * int(exponent or 0), owners[:1] * 2)
            return Dependence(degrees[0] * int(exponent or 0), _merged(owners, node))
        case Contract(left, right):
            if all(args):
                letters = "".join(dict.fromkeys(left + right))
                _check_product(
                    group, degrees, [_lined_up(o, own, letters) for o, own in zip(owners, (left, right), strict=True)]
                )
            return Dependence(sum(degrees), several)
        case Reduce("sum"):
            return Dependence(degrees[0], owners[0].reshape(node.shape) if node.size == node.args[0].size else several)
        case Cumsum() | Scatter() | OverlapAdd():
            return Dependence(degrees[0], several)
        case Spread(axis, picked):
            placed = np.full(node.shape, NONE, float)
            np.moveaxis(placed, axis, 0)[list(picked)] = np.moveaxis(owners[0], axis, 0)
            return Dependence(degrees[0], placed)
        case View() | Concat():
            sources = len(args) if isinstance(node.op, Concat) else 1
            stand_ins = [
                constant(np.broadcast_to(o, arg.shape)) for o, arg in zip(owners[:sources], node.args, strict=False)
            ]
            moved = fold_any(node.with_args([*stand_ins, *map(folded, node.args[sources:])]))
            return Dependence(max(degrees), moved.op.value if moved and isinstance(moved.op, Constant) else several)
    raise _refusal(group, _what_it_does(node))


def _what_it_does(node: Node) -> str:
    match node.op:
        case ew.div | ew.floor_divide | ew.remainder:
            return "divides by it" if node.op is ew.div else "takes a whole quotient or a remainder with it"
        case ew.power:
            return "raises it to another power, or has it in an exponent"
        case ew.Elementwise() as op:
            return "tests it" if op.is_comparison or op.tests else f"takes {op.name} of it"
        case Reduce(how):
            return f"takes its {how}"
    names = {Softmax: "softmax", BatchMean: "batch_mean", Derivative: "grad", Query: "another energy"}
    return f"passes it through {names[type(node.op)]}"


def _check_product(group: Group, degrees: list[int], owners: list[Owners]) -> None:
    if sum(map(bool, degrees)) < 2:
        return
    if sum(degrees) > 2:
        raise _refusal(group, f"has degree {sum(degrees)} in it")
    a, b = owners
    if SEVERAL in a or SEVERAL in b or ((a != b) & (a != NONE) & (b != NONE)).any():
        raise Mistake(
            f"this term multiplies two units of '{group.name}', so they could not be drawn together; "
            f"put them in separate groups, or {OTHER_WAY}"
        )
    if group.kind != REAL:
        raise _refusal(group, "squares it", "a unit that is 0 or 1 equals its square, so drop the square")


def _lined_up(owners: Owners, own: str, letters: str) -> Owners:
    turned = owners.transpose([own.index(letter) for letter in letters if letter in own])
    return np.expand_dims(turned, [axis for axis, letter in enumerate(letters) if letter not in own])


def _merged(owners: list[Owners], node: Node) -> Owners:
    merged = owners[0]
    for other in owners[1:]:
        merged = np.where(merged == NONE, other, np.where((other == NONE) | (other == merged), merged, SEVERAL))
    return np.broadcast_to(merged, node.shape)
