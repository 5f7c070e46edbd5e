"""Kernels never scatter windows. An overlap-add gathers its terms, so that of a product is one product."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import NamedTuple

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.index import Bound, Index
from backpass.compiler.ir.movement import MaskedView, Piece, Reshape, Slice, Spread, reshape, resized, sliced, transpose
from backpass.compiler.ir.node import Node, Shape, topological
from backpass.compiler.ir.reductions import LETTERS, Contract, contract, reduce
from backpass.compiler.ir.windows import OverlapAdd, span, windows
from backpass.compiler.passes.rewrite import Rewriter
from backpass.compiler.targets.opencl.profile import ceil_div

SPARE_LETTERS = "ABCD"  # one for each axis that windows can slide along


@dataclass(frozen=True)
class Cropped(OverlapAdd):
    """Only the places from `starts` on, as many as its shape has."""

    starts: tuple[int, ...]


class Axis(NamedTuple):
    """One that windows are added along."""

    places: range
    windows: int
    size: int
    stride: int
    dilation: int

    @property
    def cover(self) -> int:
        """The most cells that may lie on one place."""
        return ceil_div(self.size, self.stride) if self.dilation == 1 else self.size


@dataclass(frozen=True)
class Covering(MaskedView):
    """Windows as [*places, *cover, *rest]: the cells that lie on each place."""

    axes: tuple[Axis, ...]

    def pieces(self, node: Node, at: Sequence[Index]) -> list[Piece]:
        mask, numbers, cells = [], [], []
        for axis, place, nth in zip(self.axes, at, at[len(self.axes) :], strict=False):
            if axis.dilation == 1:
                last, offset = divmod(place + axis.places.start, axis.stride)
                number, cell, between = last + nth * -1, nth * axis.stride + offset, Index()
            else:
                cell, (number, between) = nth, divmod(place + axis.places.start + nth * -axis.dilation, axis.stride)
            mask += [Bound(number, axis.windows), Bound(cell, axis.size), Bound(between, 1)]
            numbers.append(number)
            cells.append(cell)
        return [Piece(mask, node.args[0], [*numbers, *cells, *at[2 * len(self.axes) :]])]


def without_overlap_adds(results: list[Node]) -> list[Node]:
    if not any(isinstance(node.op, OverlapAdd) for node in topological(results)):
        return results
    return list(map(Rewriter(_gathered), map(Rewriter(_cropped), results)))


def _cropped(node: Node) -> Node | None:
    """What fell on padding is never worked out."""
    match node:
        case Node(OverlapAdd(strides, dilations) as op, args) if not isinstance(op, Cropped):
            return Node(Cropped(strides, dilations, (0,) * op.axes), args, node.shape)
        case Node(Slice(axis, picked), [Node(Cropped(strides, dilations, starts), args)]) if axis < len(starts):
            moved = Cropped(strides, dilations, resized(starts, axis, starts[axis] + picked.start))
            return Node(moved, args, node.shape) if picked.step == 1 else None
    return None


def _gathered(node: Node) -> Node | None:
    if not isinstance(op := node.op, Cropped):
        return None
    [parts], rank = node.args, op.axes
    places = [range(start, start + length) for start, length in zip(op.starts, node.shape, strict=False)]
    axes = tuple(map(Axis, places, parts.shape, parts.shape[rank:], op.strides, op.dilations))

    def added(x: Node) -> Node:
        return reshape(Node(op, (x,), node.shape[:rank] + x.shape[2 * rank :]), node.shape)

    if isinstance(parts.op, Reshape) and parts.args[0].shape[: 2 * rank] == parts.shape[: 2 * rank]:
        return added(parts.args[0])
    if parts.op in (ew.add, ew.sub, ew.neg) and all(arg.shape == parts.shape for arg in parts.args):
        return Node(parts.op, tuple(map(added, parts.args)), node.shape)
    whole = (isinstance(parts.op, Reshape) and _with_axes_split(parts.args[0], parts.shape)) or parts
    if isinstance(whole.op, Contract) and (product := _transposed_convolution(whole, whole.op, axes)):
        return product
    cover = tuple(axis.cover for axis in axes)
    terms = Node(Covering(axes), (parts,), node.shape[:rank] + cover + node.shape[rank:])
    return reduce("sum", terms, range(rank, 2 * rank)) if max(cover) > 1 else reshape(terms, node.shape)


class _Factor(NamedTuple):
    """An operand, with a letter for each axis."""

    value: Node
    letters: str

    def spread(self, letter: str, places: range, step: int = 1) -> "_Factor":
        """These places of an endless axis, on which its elements lie `step` apart from 0 on, among zeros."""
        x, axis = self.value, self.letters.index(letter)
        before, length = max(-places.start, 0), span(x.shape[axis], step)
        whole = resized(x.shape, axis, before + max(length, places.stop))
        if whole != x.shape:
            x = Node(Spread(axis, range(before, before + length, step)), (x,), whole, x.kind)
        return _Factor(sliced(x, axis, range(before + places.start, before + places.stop)), self.letters)

    def flipped(self, letter: str) -> "_Factor":
        axis = self.letters.index(letter)
        return _Factor(sliced(self.value, axis, range(self.value.shape[axis])[::-1]), self.letters)

    def split(self, letter: str, inner: str, size: int) -> "_Factor":
        shape, axis = self.value.shape, self.letters.index(letter)
        shape = (*shape[:axis], shape[axis] // size, size, *shape[axis + 1 :])
        return _Factor(reshape(self.value, shape), self.letters.replace(letter, letter + inner))

    def slid(self, letter: str, cell: str, size: int, dilation: int) -> "_Factor":
        others = self.letters.replace(letter, "")
        leading = transpose(self.value, [self.letters.index(each) for each in letter + others])
        return _Factor(windows(leading, [size], [1], [dilation]), letter + cell + others)


def _with_axes_split(product: Node, shape: Shape) -> Node | None:
    """A product in a shape that only splits its axes, as when windows were flattened for an `@`."""
    if not isinstance(op := product.op, Contract) or len(set(op.left + op.right)) + len(shape) > len(LETTERS):
        return None
    factors, sizes, result = list(map(_Factor, product.args, (op.left, op.right))), list(shape), ""
    for letter, length in zip(op.result, product.shape, strict=True):
        while sizes and length % sizes[0] == 0 and (length > sizes[0] or set(sizes[1:]) == {1}):
            inner, length = ascii_uppercase[len(result)], length // sizes.pop(0)
            factors = [each.split(letter, inner, length) if letter in each.letters else each for each in factors]
            result, letter = result + letter, inner
        if not sizes or length != sizes.pop(0):
            return None
        result += letter
    return contract(*factors[0], *factors[1], result, op.over_rows)


def _transposed_convolution(parts: Node, op: Contract, axes: Sequence[Axis]) -> Node | None:
    """If one factor has the windows, and the other, the kernel, has their cells."""
    rank, factors = len(axes), list(map(_Factor, parts.args, (op.left, op.right)))
    numbers, cells, rest = op.result[:rank], op.result[rank : 2 * rank], op.result[2 * rank :]
    signal, kernel = factors if numbers[0] in op.left else factors[::-1]
    if set(numbers) & set(kernel.letters) or set(cells) & set(signal.letters):
        return None
    if op.over_rows or len(set(op.left + op.right)) + rank > len(LETTERS):
        return None
    plans = list(map(_cheapest, axes, numbers, cells, SPARE_LETTERS))
    for plan in plans:  # all padding comes before any window, so that it can be stored
        signal, kernel = plan.padded(signal, kernel)
    for plan in reversed(plans):
        signal, kernel = plan.slid(signal, kernel)
    letters = "".join(plan.result for plan in plans) + rest
    result = _Factor(contract(*signal, *kernel, letters), letters)
    for plan in plans:
        result = plan.interleaved(result)
    return result.value


@dataclass(frozen=True)
class _Polyphase:
    """Along one axis, places a stride apart meet the same taps of the kernel, and so make one dense convolution."""

    axis: Axis
    number: str
    cell: str
    phase: str
    shift: int = 0  # zeros before the kernel, which move the place that the first phase falls on

    @property
    def places(self) -> range:
        return range(self.axis.places.start + self.shift, self.axis.places.stop + self.shift)

    @property
    def rounds(self) -> range:
        return range(self.places.start // self.axis.stride, ceil_div(self.places.stop, self.axis.stride))

    @property
    def gap(self) -> int:
        """Between the windows that neighbouring taps meet. With a stride, a dilated kernel has zeros put in."""
        return self.axis.dilation if self.axis.stride == 1 else 1

    @property
    def length(self) -> int:
        return self.shift + span(self.axis.size, self.axis.dilation // self.gap)

    @property
    def taps(self) -> int:
        return ceil_div(self.length, self.axis.stride)

    @property
    def phases(self) -> int:
        return min(self.axis.stride, self.length)

    @property
    def slides_kernel(self) -> bool:
        """With fewer windows than taps, most taps would meet padding, so the two factors change roles."""
        return self.axis.windows < self.taps

    @property
    def result(self) -> str:
        return self.cell if self.slides_kernel else self.number + self.phase

    def padded(self, signal: _Factor, kernel: _Factor) -> tuple[_Factor, _Factor]:
        axis, rounds = self.axis, self.rounds
        if self.slides_kernel:
            reach = range(axis.places.start - (axis.windows - 1) * axis.stride, axis.places.stop)
            return signal.flipped(self.number), kernel.spread(self.cell, reach, axis.dilation)
        kernel = kernel.spread(
            self.cell, range(-self.shift, self.taps * self.phases - self.shift), axis.dilation // self.gap
        )
        reach = range(rounds.start - (self.taps - 1) * self.gap, rounds.stop)
        return signal.spread(self.number, reach), kernel.split(self.cell, self.phase, self.phases).flipped(self.cell)

    def slid(self, signal: _Factor, kernel: _Factor) -> tuple[_Factor, _Factor]:
        if self.slides_kernel:
            return signal, kernel.slid(self.cell, self.number, self.axis.windows, self.axis.stride)
        return signal.slid(self.number, self.cell, self.taps, self.gap), kernel

    def interleaved(self, result: _Factor) -> _Factor:
        if self.slides_kernel:
            return result
        (x, letters), stride = result.spread(self.phase, range(self.axis.stride)), self.axis.stride
        at, first = letters.index(self.number), self.places.start - self.rounds.start * stride
        x = reshape(x, (*x.shape[:at], x.shape[at] * stride, *x.shape[at + 2 :]))
        return _Factor(sliced(x, at, range(first, first + len(self.axis.places))), letters.replace(self.phase, ""))


def _cheapest(axis: Axis, number: str, cell: str, phase: str) -> _Polyphase:
    plans = [_Polyphase(axis, number, cell, phase, shift) for shift in (0, -axis.places.start % axis.stride)]
    return min(plans, key=lambda plan: len(plan.rounds) * plan.phases * plan.taps)
