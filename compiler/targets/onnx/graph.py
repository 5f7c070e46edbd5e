"""An ONNX graph in the making, and the tensor that stands for each node."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from backpass.compiler.ir.node import Node, Shape

REAL, INDEX, TRUTH = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
WIDE = TensorProto.DOUBLE
#: In a shape, an axis whose length depends on the number of rows. It is what Reshape takes for "the rest".
ROWS = -1


@dataclass(frozen=True)
class Tensor:
    """A per-example value has a leading axis of rows. Classes and comparisons keep their types until a use differs."""

    name: str
    type: int = REAL


def shape_of(node: Node) -> Shape:
    return (ROWS,) * node.batched + node.shape


class Graph:
    def __init__(self, ports: Iterable[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.tensors: dict[Node, Tensor] = {}
        self.counted: Tensor | None = None  # an input, whose length is the number of rows
        self.hint = ""  # the user's name for what is being computed
        self._uses = dict.fromkeys(ports, 1)
        self._made: dict[Hashable, str] = {}

    def fresh(self, wish: str) -> str:
        self._uses[wish] = count = self._uses.get(wish, 0) + 1
        return wish if count == 1 else f"{wish}:{count}"

    def add(self, op: str, *operands: Tensor, gives: int | None = None, **attributes: Any) -> Tensor:
        """Applies an operator, once. Unless it `gives` another, the result has the type of the first operand."""
        key = (op, operands, repr(attributes))
        if key not in self._made:
            name = self._made[key] = self.fresh(f"{self.hint}/{op}".lstrip("/"))
            self.nodes.append(helper.make_node(op, [each.name for each in operands], [name], name, **attributes))
        return Tensor(self._made[key], gives or operands[0].type)

    def stored(self, name: str, array: NDArray[Any]) -> Tensor:
        self.initializers.append(tensor := numpy_helper.from_array(array, self.fresh(name)))
        return Tensor(tensor.name, tensor.data_type)

    def literal(self, value: Any, type: int = REAL) -> Tensor:
        with np.errstate(over="ignore"):
            array = np.asarray(value, helper.tensor_dtype_to_np_dtype(type))
        key = (type, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = self.stored("constant/", array).name
        return Tensor(self._made[key], type)

    def ints(self, values: Iterable[int]) -> Tensor:
        return self.literal(list(values), INDEX)

    @contextmanager
    def inner(self) -> Iterator[list[NodeProto]]:
        """Collects the nodes of a loop's body, which may read what came before, but which nothing later may read."""
        outer = self.nodes, self._made
        self.nodes, self._made = [], dict(self._made)
        yield self.nodes
        self.nodes, self._made = outer

    def cast(self, tensor: Tensor, type: int) -> Tensor:
        return tensor if tensor.type == type else self.add("Cast", tensor, gives=type, to=type)

    def real(self, node: Node) -> Tensor:
        return self.cast(self.tensors[node], REAL)

    def index(self, node: Node, length: int) -> Tensor:
        """Rounded down and clamped. NaN gives 0, as on the other back ends."""
        tensor = self.tensors[node]
        if tensor.type == INDEX and 0 < node.kind.classes <= length:
            return tensor
        value, zero, last = self.real(node), self.literal(0), self.literal(length - 1)
        positive = self.add("Where", self.add("Greater", value, zero, gives=TRUTH), value, zero, gives=REAL)
        return self.cast(self.add("Min", positive, last), INDEX)

    def sizes(self, shape: Shape) -> Tensor:
        """A shape as a tensor, with the number of rows filled in."""
        if shape[:1] != (ROWS,):
            return self.ints(shape)
        rows = self.add("Shape", self.counted, gives=INDEX, end=1) if self.counted else self.ints([1])
        return self.add("Concat", rows, self.ints(shape[1:]), axis=0) if shape[1:] else rows

    def reshaped(self, tensor: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
        return tensor if tuple(before) == tuple(after) else self.add("Reshape", tensor, self.ints(after))

    def transposed(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        return tensor if list(order) == sorted(order) else self.add("Transpose", tensor, perm=list(order))

    def lined_up(self, node: Node, rank: int, type: int = REAL) -> Tensor:
        """Broadcasting lines shapes up from the right, which would put the rows of a lower rank in the wrong place."""
        tensor = self.cast(self.tensors[node], type)
        if node.batched and node.rank < rank:
            return self.add("Unsqueeze", tensor, self.ints(range(1, 1 + rank - node.rank)))
        return tensor

    def each_row(self, tensor: Tensor, node: Node) -> Tensor:
        """With an axis of rows, whether the node is per-example or not."""
        return tensor if node.batched else self.add("Expand", tensor, self.sizes((ROWS, *node.shape)))
