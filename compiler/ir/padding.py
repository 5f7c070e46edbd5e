"""Finds what `pad` has made: a value among zeros, or between two fills of one number."""

from typing import NamedTuple

from backpass.compiler.ir.leaves import scalar_of
from backpass.compiler.ir.movement import Broadcast, Concat, Spread
from backpass.compiler.ir.node import Node


class Padding(NamedTuple):
    inner: Node
    axis: int
    widths: tuple[int, int]
    value: float


def padding_of(x: Node) -> Padding | None:
    match x.op:
        case Spread(axis, picked) if picked.step == 1:
            inner, value = x.args[0], 0.0
        case Concat(axis) as op:
            fills = [scalar_of(arg.args[0]) if isinstance(arg.op, Broadcast) else None for arg in x.args]
            values = {fill for fill in fills if fill is not None}
            if fills.count(None) != 1 or len(values) != 1:
                return None
            inner, picked, [value] = x.args[fills.index(None)], op.places(x)[fills.index(None)], values
        case _:
            return None
    return Padding(inner, axis, (picked.start, x.shape[axis] - picked.stop), value)
