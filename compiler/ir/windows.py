"""Sliding windows and their transpose, from which convolution and pooling are made."""

from collections.abc import Sequence
from dataclasses import dataclass

from backpass.compiler.ir.index import Index
from backpass.compiler.ir.movement import ReadIndex, Reshape, View
from backpass.compiler.ir.node import Node, Op, Shape
from backpass.compiler.ir.python_code import Code, call, shape_code


def span(size: int, dilation: int) -> int:
    """From a window's first cell to its last."""
    return (size - 1) * dilation + 1


def before_reshaping(x: Node, axes: int) -> Node:
    """What x is a reshape of, if that leaves so many leading axes as they are; otherwise x."""
    return x.args[0] if isinstance(x.op, Reshape) and x.args[0].shape[:axes] == x.shape[:axes] else x


@dataclass(frozen=True)
class Sliding(Op):
    """Along each leading axis, cell `u` of window `i` lies at `i * stride + u * dilation`."""

    strides: Shape
    dilations: Shape

    @property
    def axes(self) -> int:
        return len(self.strides)

    def _keywords(self, node: Node) -> dict[str, object]:
        steps = {"strides": self.strides, "dilations": self.dilations}
        return {name: each for name, each in steps.items() if max(each) > 1} | ({"axis": 1} if node.batched else {})


@dataclass(frozen=True)
class Windows(Sliding, View):
    """[*places, *rest] as [*windows, *cells, *rest]."""

    def gradient(self, node: Node, g: Node) -> list[Node]:
        return [overlap_add(g, node.args[0].shape[: self.axes], self.strides, self.dilations)]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        return call(
            "windows", args[0], shape_code(node.shape[self.axes : 2 * self.axes], False), **self._keywords(node)
        )

    def locate(self, node: Node, at: Sequence[Index], read: ReadIndex) -> list[Index]:
        steps = zip(at, at[self.axes :], self.strides, self.dilations, strict=False)
        return [*(window * stride + cell * dilation for window, cell, stride, dilation in steps), *at[2 * self.axes :]]


def windows(x: Node, sizes: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Node:
    steps = zip(x.shape, sizes, strides, dilations, strict=False)
    counts = [(length - span(size, dilation)) // stride + 1 for length, size, stride, dilation in steps]
    return Node(Windows(tuple(strides), tuple(dilations)), (x,), (*counts, *sizes, *x.shape[len(sizes) :]), x.kind)


@dataclass(frozen=True)
class OverlapAdd(Sliding):
    """Zeros, plus each window in its place: the gradient of `Windows`. No further whole window fits in the result."""

    def gradient(self, node: Node, g: Node) -> list[Node]:
        return [windows(g, node.args[0].shape[self.axes : 2 * self.axes], self.strides, self.dilations)]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        return call("overlap_add", args[0], shape_code(node.shape[: self.axes], False), **self._keywords(node))


def overlap_add(parts: Node, lengths: Sequence[int], strides: Sequence[int], dilations: Sequence[int]) -> Node:
    return Node(OverlapAdd(tuple(strides), tuple(dilations)), (parts,), (*lengths, *parts.shape[2 * len(lengths) :]))
