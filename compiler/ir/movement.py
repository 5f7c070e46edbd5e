"""Primitives that rearrange elements. A view says where each one comes from, which is all that a kernel needs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.index import Bound, Index, flat_index, unflattened
from backpass.compiler.ir.node import BINARY, Node, Op, Shape
from backpass.compiler.ir.python_code import Code, call, shape_code

#: Reads a node at some indices, as an index below the given length.
ReadIndex = Callable[[Node, Sequence[Index], int], Index]


class View(Op):
    def locate(self, node: Node, at: Sequence[Index], read: ReadIndex) -> Sequence[Index]:
        """The element of the first operand that `node` has at `at`."""
        raise NotImplementedError(self)


class Piece(NamedTuple):
    """Where the mask holds, an element is this operand's at `at`."""

    mask: list[Bound]
    operand: Node
    at: list[Index]


class MaskedView(Op):
    """Its operands' elements in their places, and zeros elsewhere."""

    def pieces(self, node: Node, at: Sequence[Index]) -> list[Piece]:
        raise NotImplementedError(self)


def _piece(operand: Node, at: Sequence[Index], axis: int, picked: range) -> Piece:
    """Of an operand that lies at the positions `picked` along one axis."""
    index, off_step = divmod((at[axis] + -picked.start) * (1 if picked.step > 0 else -1), abs(picked.step))
    return Piece([Bound(index, len(picked)), Bound(off_step, 1)], operand, [*at[:axis], index, *at[axis + 1 :]])


def broadcast_indices(at: Sequence[Index], shape: Shape) -> list[Index]:
    return [index if size > 1 else Index() for index, size in zip(at[len(at) - len(shape) :], shape, strict=True)]


def each_row(code: Code, node: Node) -> Code:
    """The NumPy form of `node` with a batch axis, whether it is per-example or not."""
    return code if node.batched else call("np.broadcast_to", code, shape_code(node.shape, True))


def subscripted(code: Code, subscripts: list[str], batched: bool) -> Code:
    subscripts = [":"] * batched + subscripts
    while len(subscripts) > 1 and subscripts[-1] == ":":
        subscripts.pop()
    return code.then(f"[{', '.join(subscripts)}]")


@dataclass(frozen=True)
class Reshape(View):
    def gradient(self, node: Node, g: Node) -> list[Node]:
        return [reshape(g, node.args[0].shape)]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        before = node.args[0].shape
        if before == tuple(size for size in node.shape if size > 1) and (before or node.batched):
            return subscripted(args[0], [":" if size > 1 else "None" for size in node.shape], node.batched)
        return call("np.reshape", args[0], shape_code(node.shape, node.batched))

    def locate(self, node: Node, at: Sequence[Index], read: ReadIndex) -> list[Index]:
        before = node.args[0].shape
        if [size for size in before if size > 1] == [size for size in node.shape if size > 1]:
            kept = (index for index, size in zip(at, node.shape, strict=True) if size > 1)
            return [next(kept) if size > 1 else Index() for size in before]
        return unflattened(flat_index(at, node.shape), before[1:])


def reshape(x: Node, shape: Sequence[int]) -> Node:
    assert math.prod(shape) == x.size
    return x if tuple(shape) == x.shape else Node(Reshape(), (x,), tuple(shape), x.kind)


@dataclass(frozen=True)
class Broadcast(View):
    broadcasts = True

    def gradient(self, node: Node, g: Node) -> list[Node]:
        return [g]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        if node.fixed and not node.args[0].shape:
            return call("np.full", shape_code(node.shape, False), args[0])
        source = ew.lined_up(args[0], node.args[0], node.rank)
        return call("np.broadcast_to", source, shape_code(node.shape, node.batched))

    def locate(self, node: Node, at: Sequence[Index], read: ReadIndex) -> list[Index]:
        return broadcast_indices(at, node.args[0].shape)


def broadcast(x: Node, shape: Shape) -> Node:
    return x if shape == x.shape else Node(Broadcast(), (x,), shape, x.kind)


@dataclass(frozen=True)
class Transpose(View):
    order: tuple[int, ...]

    def gradient(self, node: Node, g: Node) -> list[Node]:
        return [transpose(g, [self.order.index(axis) for axis in range(node.rank)])]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        if self.order == (1, 0):
            return args[0].then(".mT" if node.batched else ".T")
        return args[0].then(f".transpose{(0, *(axis + 1 for axis in self.order)) if node.batched else self.order}")

    def locate(self, node: Node, at: Sequence[Index], read: ReadIndex) -> list[Index]:
        return [at[self.order.index(axis)] for axis in range(node.rank)]


def transpose(x: Node, order: Sequence[int]) -> Node:
    if list(order) == sorted(order):
        return x
    return Node(Transpose(tuple(order)), (x,), tuple(x.shape[axis] for axis in order), x.kind)


def _slice_code(picked: range, length: int) -> str:
    if picked == range(length):
        return ":"
    stop = picked[-1] + (1 if picked.step > 0 else -1)
    return f"{picked[0]}:{stop if stop >= 0 else ''}" + (f":{picked.step}" if picked.step != 1 else "")


@dataclass(frozen=True)
class Slice(View):
    """The positions `picked` along one axis."""

    axis: int
    picked: range

    def gradient(self, node: Node, g: Node) -> list[Node]:
        return [Node(Spread(self.axis, self.picked), (g,), node.args[0].shape)]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        picked = _slice_code(self.picked, node.args[0].shape[self.axis])
        return subscripted(args[0], [":"] * self.axis + [picked], node.batched)

    def locate(self, node: Node, at: Sequence[Index], read: ReadIndex) -> list[Index]:
        return [*at[: self.axis], at[self.axis] * self.picked.step + self.picked.start, *at[self.axis + 1 :]]


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def sliced(x: Node, axis: int, picked: range) -> Node:
    if picked == range(x.shape[axis]):
        return x
    return Node(Slice(axis, picked), (x,), resized(x.shape, axis, len(picked)), x.kind)


@dataclass(frozen=True)
class Spread(MaskedView):
    """Zeros, with the operand at the positions `picked` along one axis: the gradient of a slice."""

    axis: int
    picked: range

    def gradient(self, node: Node, g: Node) -> list[Node]:
        return [sliced(g, self.axis, self.picked)]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        picked = _slice_code(self.picked, node.shape[self.axis])
        place = subscripted(Code("np.s_"), [":"] * self.axis + [picked], node.batched)
        return call("spread", args[0], place, shape_code(node.shape, node.batched))

    def pieces(self, node: Node, at: Sequence[Index]) -> list[Piece]:
        return [_piece(node.args[0], at, self.axis, self.picked)]


@dataclass(frozen=True)
class Concat(MaskedView):
    axis: int

    def places(self, node: Node) -> list[range]:
        ends = list(accumulate(arg.shape[self.axis] for arg in node.args))
        return [range(start, end) for start, end in zip([0, *ends], ends, strict=False)]

    def gradient(self, node: Node, g: Node) -> list[Node]:
        return [sliced(g, self.axis, place) for place in self.places(node)]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        parts = [each_row(code, arg) if node.batched else code for code, arg in zip(args, node.args, strict=True)]
        return call("np.concatenate", f"[{', '.join(map(str, parts))}]", axis=self.axis + node.batched)

    def pieces(self, node: Node, at: Sequence[Index]) -> list[Piece]:
        return [_piece(arg, at, self.axis, place) for arg, place in zip(node.args, self.places(node), strict=True)]


def concat(parts: Sequence[Node], axis: int) -> Node:
    shape = resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    return parts[0] if len(parts) == 1 else Node(Concat(axis), tuple(parts), shape, ew.common_kind(*parts))


class Indexed(Op):
    """A primitive whose last operand holds indices, which are rounded down and clamped."""

    def length(self, node: Node) -> int:
        """The length of the axis that the indices are for."""
        raise NotImplementedError(self)


@dataclass(frozen=True)
class Take(View, Indexed):
    """x[i], along the first axis."""

    def length(self, node: Node) -> int:
        return node.args[0].shape[0]

    def gradient(self, node: Node, g: Node) -> list[Node]:
        x, index = node.args
        if x.batched and not node.shape:
            return [ew.guard(hot := onehot(index, x.size), ew.mul(hot, g))]
        return [Node(Scatter(), (g, index), x.shape)]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        x, index = node.args
        if x.batched and index.batched:
            return call("pick", *args)
        return subscripted(args[0], [args[1].text], x.batched)

    def locate(self, node: Node, at: Sequence[Index], read: ReadIndex) -> list[Index]:
        index = node.args[1]
        return [read(index, at[: index.rank], self.length(node)), *at[index.rank :]]


def take(x: Node, index: Node) -> Node:
    return Node(Take(), (x, index), index.shape + x.shape[1:], x.kind)


@dataclass(frozen=True)
class Scatter(Indexed):
    """Zeros, plus each part of the first operand at its index, in order: the gradient of `Take`."""

    over_rows: bool = False  # also sums over the batch, giving one shared result

    def length(self, node: Node) -> int:
        return node.shape[0]

    def is_batched(self, args: Sequence[Node]) -> bool:
        return not self.over_rows and super().is_batched(args)

    def gradient(self, node: Node, g: Node) -> list[Node]:
        assert not self.over_rows
        return [take(g, node.args[1])]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        if node.batched or self.over_rows:
            args = [each_row(code, arg) for code, arg in zip(args, node.args, strict=True)]
        return call("scatter_rows" if node.batched else "scatter", *args, shape_code(node.shape, node.batched))


@dataclass(frozen=True)
class OneHot(Indexed):
    def length(self, node: Node) -> int:
        return node.shape[-1]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        return call("onehot", args[0], self.length(node), "real")


def onehot(index: Node, length: int) -> Node:
    return Node(OneHot(), (index,), (*index.shape, length), BINARY)
