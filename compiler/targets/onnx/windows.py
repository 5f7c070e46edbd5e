"""Finds ONNX's convolutions and poolings in what a graph does with windows. They want their channels first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Constant, constant, scalar_of
from backpass.compiler.ir.movement import (
    Reshape,
    Scatter,
    Slice,
    Transpose,
    broadcast,
    reshape,
    resized,
    take,
    transpose,
)
from backpass.compiler.ir.node import Node, Op, Shape, class_of, topological
from backpass.compiler.ir.padding import padding_of
from backpass.compiler.ir.program import Routine
from backpass.compiler.ir.reductions import Contract, Reduce
from backpass.compiler.ir.sums import LONGEST_PLAIN_SUM, terms_of
from backpass.compiler.ir.windows import OverlapAdd, Sliding, Windows, before_reshaping, span
from backpass.compiler.passes.fold import folded
from backpass.compiler.passes.rewrite import Rewriter

MOST_AXES = 3  # that runtimes slide along
# ONNX Runtime multiplies by what it knows when it loads a file, or by a matrix, a few hundred terms at a time.
LONGEST_BLOCKED_PRODUCT = 16_384


@dataclass(frozen=True)
class Standard(Op):
    """One of ONNX's operators on [channels, *places], with its attributes."""

    name: str
    kernel_shape: Shape
    strides: Shape
    pads: Shape  # before each axis, and then after each
    dilations: Shape | None = None
    group: int | None = None
    output_padding: Shape | None = None
    count_include_pad: int | None = None


@dataclass(frozen=True)
class ChannelsLast(Op):
    """The transpose after a standard operator. It is put off, so that the next one's cancels it."""


def with_standard_operators(routine: Routine) -> Routine:
    operators = (_convolution, _transposed_convolution, _pooling, _cropped, _transposed_later)
    if not any(isinstance(node.op, Sliding) for node in topological(routine.roots)):
        return routine
    for rules in ((_average, _fewer_views), (*operators, _fewer_views), (_spelled_out,)):
        routine = routine.rewritten(Rewriter(*rules))
    return routine


def _channels_first(x: Node) -> Node:
    return transpose(x, [x.rank - 1, *range(x.rank - 1)])


def _channels_last(x: Node) -> Node:
    return Node(ChannelsLast(), (x,), (*x.shape[1:], x.shape[0]))


def _applied(op: Standard, image: Node, places: Shape, channels: int, *weights: Node) -> Node:
    """The image's further axes count as its channels."""
    image = reshape(image, (*image.shape[: len(places)], math.prod(image.shape[len(places) :])))
    return _channels_last(Node(op, (_channels_first(image), *weights), (channels, *places)))


def _fewer_views(node: Node) -> Node | None:
    match node:
        case Node(Reshape(), [Node(Reshape(), [x])]):
            return reshape(x, node.shape)
        case Node(Transpose(order), [Node(ChannelsLast(), [x])]):
            return transpose(x, [(axis + 1) % x.rank for axis in order])
    return None


def _unpadded(x: Node, limits: Sequence[float], value: float = 0) -> tuple[Node, Shape]:
    """x without its padding of that value, as far as it stays below each axis's limit, and the widths of that."""
    before, after = [0] * len(limits), [0] * len(limits)
    while (padding := padding_of(x)) and padding.value == value and (axis := padding.axis) < len(limits):
        widths = before[axis] + padding.widths[0], after[axis] + padding.widths[1]
        if max(widths) >= limits[axis]:
            break
        x, (before[axis], after[axis]) = padding.inner, widths
    return x, (*before, *after)


def _sliding(node: Node, kind: type[Sliding]) -> Sliding | None:
    fits = isinstance(node.op, kind) and node.batched and node.op.axes <= MOST_AXES
    return node.op if fits and isinstance(node.op, Sliding) else None


@dataclass(frozen=True)
class _Filtering:
    """A product of a signal and filters that all rows share, by the letters of its axes."""

    signal: Node
    own: str
    filters: Node
    theirs: str
    result: str

    def fits(self, node: Node, places: str, cells: str) -> bool:
        slides = set(places) <= set(self.own) - set(self.theirs) and set(cells) <= set(self.theirs)
        return slides and node.batched and not self.filters.batched and terms_of(node, 1) <= LONGEST_BLOCKED_PRODUCT

    def roles(self, taken: str) -> tuple[str, str, str]:
        """Of the letters that are not taken: those of the groups, and of one group's inputs and its outputs."""
        groups = "".join(one for one in self.own if one in self.result and one not in taken)
        inputs = "".join(one for one in self.own if one not in self.result + taken)
        return groups, inputs, "".join(one for one in self.theirs if one not in self.own + taken)

    def sizes(self, letters: str) -> Shape:
        sizes = dict(zip(self.own + self.theirs, self.signal.shape + self.filters.shape, strict=True))
        return tuple(sizes[letter] for letter in letters)

    def size(self, letters: str) -> int:
        return math.prod(self.sizes(letters))

    def weights(self, first: str, second: str, cells: str) -> Node:
        """Groups that share their filters each get a copy."""
        order = first + second + cells
        turned = _ordered(self.filters, self.theirs, "".join(one for one in order if one in self.theirs))
        lined_up = reshape(turned, [self.size(one) if one in self.theirs else 1 for one in order])
        return reshape(
            broadcast(lined_up, self.sizes(order)), (self.size(first), self.size(second), *self.sizes(cells))
        )


def _filterings(node: Node) -> list[_Filtering]:
    if not isinstance(op := node.op, Contract):
        return []
    a, b = node.args
    return [_Filtering(a, op.left, b, op.right, op.result), _Filtering(b, op.right, a, op.left, op.result)]


def _ordered(x: Node, letters: str, wanted: str) -> Node:
    return transpose(x, [letters.index(letter) for letter in wanted])


def _convolution(node: Node) -> Node | None:
    for product in _filterings(node):
        view = product.signal.args[0] if isinstance(product.signal.op, Reshape) else product.signal
        if not (op := _sliding(view, Windows)) or before_reshaping(product.signal, 2 * op.axes) is not view:
            continue
        places, cells, rest = product.own[: op.axes], product.own[op.axes : 2 * op.axes], product.own[2 * op.axes :]
        if not product.fits(node, places, cells) or set(cells) & set(product.result):
            continue
        groups, inputs, outputs = product.roles(places + cells)
        image, pads = _unpadded(view.args[0], [math.inf] * op.axes)
        image = reshape(image, image.shape[: op.axes] + product.sizes(rest))
        image = _ordered(image, places + rest, places + groups + inputs)
        conv = Standard("Conv", product.sizes(cells), op.strides, pads, op.dilations, product.size(groups))
        weights = product.weights(groups + outputs, inputs, cells)
        sums = _applied(conv, image, product.sizes(places), product.size(groups + outputs), weights)
        letters = places + groups + outputs
        return _ordered(reshape(sums, product.sizes(letters)), letters, product.result)
    return None


def _transposed_convolution(node: Node) -> Node | None:
    if not (op := _sliding(node, OverlapAdd)):
        return None
    parts, lengths = before_reshaping(node.args[0], 2 * op.axes), node.shape[: op.axes]
    for product in _filterings(parts):
        places, cells = product.result[: op.axes], product.result[op.axes : 2 * op.axes]
        if not product.fits(parts, places, cells) or set(cells) & set(product.own):
            continue
        groups, inputs, outputs = product.roles(places + cells)
        steps = zip(lengths, product.sizes(cells), op.strides, op.dilations, strict=True)
        extra = tuple((length - span(size, dilation)) % stride for length, size, stride, dilation in steps)
        pads = (0, 0) * op.axes
        conv = Standard(
            "ConvTranspose", product.sizes(cells), op.strides, pads, op.dilations, product.size(groups), extra
        )
        image = _ordered(product.signal, product.own, places + groups + inputs)
        sums = _applied(
            conv, image, lengths, product.size(groups + outputs), product.weights(groups + inputs, outputs, cells)
        )
        sums = reshape(sums, lengths + product.sizes(groups + outputs))
        return reshape(_ordered(sums, places + groups + outputs, places + product.result[2 * op.axes :]), node.shape)
    return None


def _cropped(node: Node) -> Node | None:
    """What a transposed convolution calls padding is cut from its result."""
    match node:
        case Node(Slice(axis, picked), [Node(ChannelsLast(), [Node(Standard("ConvTranspose") as op) as whole])]):
            if picked.step == 1 and axis < (axes := len(op.strides)):
                pads = list(op.pads)
                pads[axis] += picked.start
                pads[axes + axis] += whole.shape[axis + 1] - picked.stop
                shape = resized(whole.shape, axis + 1, len(picked))
                return _channels_last(Node(replace(op, pads=tuple(pads)), whole.args, shape))
    return None


def _pool(node: Node) -> tuple[Standard, Node] | None:
    """For the maximum or the sum of each window: the operator, which averages in place of a sum, and its operand."""
    if not isinstance(node.op, Reduce) or not (op := _sliding(view := node.args[0], Windows)):
        return None
    kernel = view.shape[op.axes : 2 * op.axes]
    if node.op == Reduce("max", cells := tuple(range(op.axes, 2 * op.axes))):
        image, pads = _unpadded(view.args[0], kernel if max(op.dilations) == 1 else [0] * op.axes, -math.inf)
        return Standard("MaxPool", kernel, op.strides, pads, op.dilations), image
    if node.op == Reduce("sum", cells) and max(op.dilations) == 1 and math.prod(kernel) <= LONGEST_PLAIN_SUM:
        image, pads = _unpadded(view.args[0], kernel)
        return Standard("AveragePool", kernel, op.strides, pads, count_include_pad=1), image
    return None


def _pooled(op: Standard, image: Node, shape: Shape) -> Node:
    axes = len(op.strides)
    return reshape(_applied(op, image, shape[:axes], math.prod(shape[axes:])), shape)


def _pooling(node: Node) -> Node | None:
    if not (found := _pool(node)):
        return None
    result = _pooled(*found, node.shape)
    return result if found[0].name == "MaxPool" else ew.mul(result, math.prod(found[0].kernel_shape))


def _average(node: Node) -> Node | None:
    """A sum over the number of each window's cells, or of those that are not padding."""
    if node.op is not ew.div or node.shape != node.args[0].shape or not (found := _pool(node.args[0])):
        return None
    (op, image), divisor = found, folded(node.args[1])
    if op.name != "AveragePool" or not isinstance(divisor.op, Constant):
        return None
    if scalar_of(divisor) == math.prod(op.kernel_shape):
        return _pooled(op, image, node.shape)
    counts = np.ones([1] * node.rank)
    for axis, (size, stride, before) in enumerate(zip(op.kernel_shape, op.strides, op.pads, strict=False)):
        starts = np.arange(node.shape[axis]) * stride - before
        inside = np.minimum(starts + size, image.shape[axis]) - np.maximum(starts, 0)
        counts = counts * inside.reshape(resized((1,) * node.rank, axis, -1))
    return _pooled(replace(op, count_include_pad=0), image, node.shape) if np.all(counts == divisor.op.value) else None


def _transposed_later(node: Node) -> Node | None:
    """Runtimes fold a sum or a product with a number for each channel into the weights before it."""
    images = [arg for arg in node.args if isinstance(arg.op, ChannelsLast) and arg.shape == node.shape]
    if not images or not isinstance(op := node.op, ew.Elementwise):
        return None
    args = [_channels_first(reshape(x, (1,) * (node.rank - x.rank) + x.shape)) if x.shape else x for x in node.args]
    if op in (ew.add, ew.mul):
        args.sort(key=lambda arg: not arg.batched)
    elif op is ew.sub and not args[1].batched:
        op, args = ew.add, [args[0], ew.neg(args[1])]
    return _channels_last(Node(op, tuple(args), images[0].args[0].shape, node.kind))


def _spelled_out(node: Node) -> Node | None:
    """Any other windows are gathered, and scattered back, an axis at a time. Each axis goes last when it is done."""
    if isinstance(node.op, ChannelsLast):
        return transpose(node.args[0], [*range(1, node.rank), 0])
    if not isinstance(op := node.op, Sliding):
        return None
    [x], axes = node.args, op.axes
    parts, whole = (node, x) if isinstance(op, Windows) else (x, node)
    rest, pairs = range(2 * axes, parts.rank), [each for axis in range(axes) for each in (axis, axes + axis)]
    x = x if isinstance(op, Windows) else transpose(x, [*pairs, *rest])
    for axis, (stride, dilation) in enumerate(zip(op.strides, op.dilations, strict=True)):
        places = np.add.outer(np.arange(parts.shape[axis]) * stride, np.arange(parts.shape[axes + axis]) * dilation)
        index = constant(places, class_of(whole.shape[axis]))
        if isinstance(op, Windows):
            x = transpose(take(x, index), [*range(2, x.rank + 1), 0, 1])
        else:
            x = transpose(Node(Scatter(), (x, index), (whole.shape[axis], *x.shape[2:])), [*range(1, x.rank - 1), 0])
    order = [*rest, *pairs] if isinstance(op, Windows) else [*range(axes, node.rank), *range(axes)]
    return transpose(x, [order.index(axis) for axis in range(node.rank)])
