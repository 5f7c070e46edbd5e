"""Keeps generated NumPy code in the model's own type of number."""

from collections.abc import Collection
from enum import Enum, auto

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Constant, Input
from backpass.compiler.ir.movement import Indexed, OneHot, View
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.reductions import Reduce


class Storage(Enum):
    """A value's NumPy type. Arithmetic must never slip into another one than `real`."""

    REAL = auto()
    BOOL = auto()
    INT = auto()
    LITERAL = auto()


def typing_of(node: Node, storages: list[Storage], class_inputs: Collection[str]) -> tuple[Collection[int], Storage]:
    """Which operands to convert to `real`, and the type of the result."""
    not_real = [i for i, storage in enumerate(storages) if storage != Storage.REAL]
    match node.op:
        case Constant():
            return (), Storage.LITERAL if not node.shape else Storage.INT if node.kind.classes else Storage.REAL
        case Input(name):
            return (), Storage.INT if name in class_inputs else Storage.REAL
        case ew.Elementwise() as op if op.is_comparison:
            return (), Storage.BOOL
        case ew.Elementwise() as op:
            # One real operand carries literals and truth values along, but integers would make it float64.
            values = range(op.tests, len(storages))
            cast = [i for i in values if storages[i] == Storage.INT]
            if not cast and all(i in not_real for i in values):
                cast = [min(values, key=lambda i: node.args[i].size)]
            return cast, Storage.REAL
        case OneHot():
            return (), Storage.REAL
        case View() if storages[0] != Storage.LITERAL:
            return (), storages[0]
        case Reduce("argmax"):
            return (), Storage.INT
        case Indexed():
            return [i for i in not_real if i == 0], Storage.REAL
    return not_real, Storage.REAL
