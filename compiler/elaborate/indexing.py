"""`x[...]`, with NumPy's meaning."""

from backpass.compiler.diagnostics import Mistake
from backpass.compiler.elaborate import checks
from backpass.compiler.elaborate.builtins import clamped, index_into
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import scalar_of
from backpass.compiler.ir.movement import reshape, sliced, take, transpose
from backpass.compiler.ir.node import Node


def subscript(x: Node, subscripts: list[Node | slice]) -> Node:
    if len(subscripts) > x.rank:
        raise checks.mismatch(f"{x.type_text} takes at most {x.rank} indices, not {len(subscripts)}", x)
    indices: dict[int, Node] = {}
    for axis, item in enumerate(subscripts):
        if isinstance(item, slice):
            x = _slice(x, axis, item)
            continue
        try:
            indices[axis] = index_into(item, x.shape[axis])
        except Mistake as mistake:
            mistake.notes += checks.provenance(x)
            raise
    if not indices:
        return x
    axes = list(indices)
    others = [axis for axis in range(x.rank) if axis not in indices]
    result = _take_leading(transpose(x, axes + others), list(indices.values()))
    # The indices' own axes stand where the indexed ones stood if those were adjacent, and first otherwise.
    added = result.rank - len(others)
    before = axes[0] if axes[-1] - axes[0] < len(axes) else 0
    return transpose(result, [*range(added, added + before), *range(added), *range(added + before, result.rank)])


def _slice(x: Node, axis: int, item: slice) -> Node:
    length = x.shape[axis]
    if item.step == 0:
        raise Mistake("the step of a slice cannot be 0")
    if not (picked := range(length)[item]):
        raise checks.mismatch(f"this slice is empty, on an axis of {length}", x)
    return sliced(x, axis, picked if len(picked) > 1 else range(picked[0], picked[0] + 1))


def _take_leading(x: Node, indices: list[Node]) -> Node:
    while indices and not indices[0].shape:
        index, indices = indices[0], indices[1:]
        position = scalar_of(index)
        if position is None:
            x = take(x, index)
        else:
            x = reshape(sliced(x, 0, range(int(position), int(position) + 1)), x.shape[1:])
    if len(indices) <= 1:
        return take(x, indices[0]) if indices else x
    indices = checks.broadcastable("an index", *indices)
    flat, length = clamped(indices[0], x.shape[0]), x.shape[0]
    for index, size in zip(indices[1:], x.shape[1:], strict=False):
        flat, length = ew.add(ew.mul(flat, size), clamped(index, size)), length * size
    return take(reshape(x, (checks.indexable(length), *x.shape[len(indices) :])), flat)
