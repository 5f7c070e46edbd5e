"""Finds the terms of a product that meet only the zeros of a halo, so that its tiles can leave them out."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from backpass.compiler.ir.index import Bound, Index
from backpass.compiler.ir.movement import Indexed, Spread, View
from backpass.compiler.targets.opencl.lowering.primitives import Copy
from backpass.compiler.targets.opencl.phases.expressions import Load, Tracer, axes_in
from backpass.compiler.targets.opencl.phases.phase import Phase

FEWEST_INNER_TERMS = 16  # that one test, or one copy of their loop, is paid for by
LEAST_ZEROS = 0.04  # a share of the terms
MOST_COUNTED = 4096


def halo_of(phase: Phase) -> list[Bound]:
    """Outside these bounds on its loop counters, a term is zero."""
    if not (phase.reduction and phase.is_product and phase.reduced_axes):
        return []
    inner = phase.reduced_axes[-1]
    loads = [operand.value for operand in phase.reduction.operands if isinstance(operand.value, Load)]
    bounds = [bound for load in loads for bound in _padding(load)] if phase.size([inner]) >= FEWEST_INNER_TERMS else []
    outer = set(phase.reduced_axes[:-1])
    return [
        bound
        for bound in bounds
        if (axes := axes_in([bound.position])) & outer and inner not in axes and _zeros(bound, phase) >= LEAST_ZEROS
    ]


def _padding(load: Load) -> Iterator[Bound]:
    node, at = load.node, list(load.at)
    while True:
        if isinstance(node.op, Spread):
            [piece] = node.op.pieces(node, at)
            yield from (bound for bound in piece.mask if not bound.position.is_within(bound.extent))
            at = piece.at
        elif isinstance(node.op, View) and not isinstance(node.op, Indexed):
            at = list(node.op.locate(node, at, Tracer(()).index))
        elif node.op != Copy():
            return
        node = node.args[0]


def _zeros(bound: Bound, phase: Phase) -> float:
    axes = sorted(axes_in([bound.position]))
    if phase.size(axes) > MOST_COUNTED:
        return 0
    points = itertools.product(*(range(phase.extents[axis]) for axis in axes))
    fixed = ({str(axis): Index(offset=at) for axis, at in zip(axes, point, strict=True)} for point in points)
    return sum(Bound(bound.position.substituted(point), bound.extent).never_holds for point in fixed) / phase.size(axes)


def at_point(bounds: Sequence[Bound], point: Mapping[int, Index]) -> list[Bound]:
    """Those whose counters all have values."""
    values = {str(axis): index for axis, index in point.items()}
    known = [bound for bound in bounds if bound.position.variables <= values.keys()]
    return [Bound(bound.position.substituted(values), bound.extent) for bound in known]
