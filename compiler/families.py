"""Sorts the variants of a model into families, each of which needs only one build.

Every variant is derived and simplified as if it were alone, so sharing a build changes no check and no formula.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from backpass.compiler import pipeline
from backpass.compiler.ir.leaves import Constant, Variable
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.program import Routine
from backpass.compiler.passes.lift import numbers, outline, with_numbers
from backpass.compiler.passes.simplify_routine import simplify_routine
from backpass.compiler.pipeline import Request
from backpass.compiler.routines.assemble import Derived


@dataclass(frozen=True)
class Family:
    derived: Derived  # with a variable for each number in which its members differ
    members: dict[int, dict[str, NDArray[np.float64]]]  # by position among the requests: those variables' values


def families(requests: Sequence[Request]) -> list[Family]:
    """The requests differ only in their constants."""
    statements = pipeline.parse(requests[0])
    found: dict[Hashable, tuple[Derived, dict[int, list[Node]]]] = {}
    for position, request in enumerate(requests):
        derived = pipeline.differentiated(pipeline.elaborated(request, statements))
        derived = derived.mapped(simplify_routine)
        _, members = found.setdefault(_likeness(derived), (derived, {}))
        members[position] = [number for routine in _with_state(derived) for number in numbers(routine)]
    return [_family(derived, members) for derived, members in found.values()]


def _with_state(derived: Derived) -> list[Routine]:
    """`finish` is given only means, and so can read no variable."""
    return [each for each in (*derived.host_routines, *derived.batch_routines) if each is not derived.finish]


def _likeness(derived: Derived) -> Hashable:
    program = derived.program
    stages = tuple(
        (stage.batch, stage.epochs, stage.steps, stage.shuffle, stage.holdout, stage.patience, *routines.needs)
        for stage, routines in zip(program.stages, derived.stages, strict=True)
    )
    ports = tuple((name, node.type_text) for name, node in (*program.inputs.items(), *program.outputs.items()))
    finish = outline(derived.finish), tuple(number.op for number in numbers(derived.finish))
    return stages, ports, finish, tuple(map(outline, _with_state(derived)))


def _family(derived: Derived, members: dict[int, list[Node]]) -> Family:
    variables: dict[Hashable, Node] = {}
    values: dict[int, dict[str, NDArray[np.float64]]] = {position: {} for position in members}

    def shared(uses: tuple[Node, ...]) -> Node:
        first, key = uses[0], (uses[0].kind, *(use.op for use in uses))
        if all(use.op == first.op for use in uses):
            return first
        if key not in variables:
            name = f"swept/{len(variables)}"
            variables[key] = Node(Variable(name), (), first.shape, first.kind, origin=first.origin)
            for own, use in zip(values.values(), uses, strict=True):
                assert isinstance(use.op, Constant)
                own[name] = use.op.value
        return variables[key]

    leaves = map(shared, zip(*members.values(), strict=True))
    lifted = {routine.name: with_numbers(routine, leaves) for routine in _with_state(derived)}
    return Family(derived.mapped(lambda routine: lifted.get(routine.name, routine)), values)
