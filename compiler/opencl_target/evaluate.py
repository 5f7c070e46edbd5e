"""Works out one element of a value, through views and inlined arithmetic, down to the loads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from backpass.compiler.ir.index import Index
from backpass.compiler.ir.movement import View, broadcast_indices
from backpass.compiler.ir.node import Node
from backpass.compiler.opencl_target.fuse import is_immediate
from backpass.compiler.opencl_target.phase import ROWS, Operand, Phase, Point
from backpass.compiler.opencl_target.primitives import Copy

At = tuple[Index, ...]


class Evaluator(ABC):
    """Subclasses say what a load and an operation come to: C code, or a cost."""

    def __init__(self, phase: Phase) -> None:
        self.phase = phase
        self.known: dict[tuple[Node, At, Index], str] = {}

    @abstractmethod
    def immediate(self, node: Node) -> str: ...

    @abstractmethod
    def load(self, node: Node, row: Index, at: At) -> str: ...

    @abstractmethod
    def load_index(self, node: Node, row: Index, at: At) -> str:
        """One element, even among vectors."""

    @abstractmethod
    def apply(self, node: Node, operands: list[str]) -> str: ...

    def at(self, operand: Operand, point: Point) -> At:
        return operand.at(point)

    def operand(self, operand: Operand, point: Point) -> str:
        return self.value(operand.node, point.get(ROWS, Index()), self.at(operand, point))

    def assume(self, operand: Operand, point: Point, text: str) -> None:
        """Takes this as the operand's value at a point, in place of working it out."""
        self.known[operand.node, self.at(operand, point), point[ROWS] if operand.node.batched else Index()] = text

    def value(self, node: Node, row: Index, at: At) -> str:
        key = (node, at, row if node.batched else Index())
        if key not in self.known:
            source, at = self._behind_views(node, row, at)
            if source is not node:
                self.known[key] = self.value(source, row, at)
            elif is_immediate(node):
                self.known[key] = self.immediate(node)
            elif node in self.phase.reads:
                self.known[key] = self.load(node, row, at)
            elif isinstance(node.op, Copy):
                self.known[key] = self.value(node.args[0], row, at)
            else:
                args = [self.value(arg, row, tuple(broadcast_indices(at, arg.shape))) for arg in node.args]
                self.known[key] = self.apply(node, args)
        return self.known[key]

    def index(self, node: Node, row: Index, at: Sequence[Index], length: int) -> Index:
        """An element of `node`, as an index. The clamp also keeps lanes of padding inside the array."""
        source, at = self._behind_views(node, row, tuple(at))
        variables = {name for index in (*at, *[row] * source.batched) for name in index.variables}
        return Index.of(f"as_index({self.load_index(source, row, at)}, {length})", 0, length - 1, variables)

    def _behind_views(self, node: Node, row: Index, at: At) -> tuple[Node, At]:
        while isinstance(node.op, View) and node not in self.phase.reads:
            at = tuple(node.op.locate(node, at, lambda index, where, length: self.index(index, row, where, length)))
            node = node.args[0]
        return node, at
