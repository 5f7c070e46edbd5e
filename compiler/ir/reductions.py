"""Primitives that combine elements."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce as fold

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.movement import reshape, sliced
from backpass.compiler.ir.node import REAL, Node, Op, class_of
from backpass.compiler.ir.python_code import Binds, Code, axes_code, call, infix

LETTERS = "ijklmnopqrstuvwx"


def keeping(reduced: Node, like: Node, axes: Sequence[int]) -> Node:
    """A reduction of `like`, with its `axes` kept as size 1 as far as broadcasting against `like` needs them."""
    if list(axes) == list(range(len(axes))):
        return reduced
    return reshape(reduced, [1 if axis in axes else size for axis, size in enumerate(like.shape)])


@dataclass(frozen=True)
class Reduce(Op):
    how: str  # "sum", "max", "min", "logsumexp", or "argmax" along one axis
    axes: tuple[int, ...]

    def gradient(self, node: Node, g: Node) -> list[Node]:
        [x] = node.args
        g = keeping(g, x, self.axes)
        match self.how:
            case "sum":
                return [g]
            case "logsumexp":
                return [ew.chain(g, softmax(x, self.axes))]
            case "max" | "min":
                ties = ew.eq(x, keeping(node, x, self.axes))
                return [ew.where(ties, ew.div(g, keeping(reduce("sum", ties, self.axes), x, self.axes)), 0)]
        return []

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        axis = axes_code(self.axes, node.batched)
        if self.how == "logsumexp":
            return call(self.how, args[0], axis=axis)
        return args[0].then(f".{self.how}({f'axis={axis}' if node.batched or node.shape else ''})")


def reduce(how: str, x: Node, axes: Sequence[int] | None = None) -> Node:
    axes = tuple(range(x.rank) if axes is None else sorted(axes))
    shape = tuple(size for axis, size in enumerate(x.shape) if axis not in axes)
    kind = {"argmax": class_of(math.prod(x.shape[axis] for axis in axes)), "max": x.kind, "min": x.kind}
    return Node(Reduce(how, axes), (x,), shape, kind.get(how, REAL)) if axes else x


@dataclass(frozen=True)
class Softmax(Op):
    axes: tuple[int, ...]
    log: bool

    def gradient(self, node: Node, g: Node) -> list[Node]:
        def total(x: Node) -> Node:
            return keeping(reduce("sum", x, self.axes), x, self.axes)

        if self.log:
            return [ew.sub(g, ew.chain(total(g), softmax(node.args[0], self.axes)))]
        return [ew.chain(ew.sub(g, total(ew.chain(g, node))), node)]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        keywords = {} if self.axes == (node.rank - 1,) else {"axis": axes_code(self.axes, node.batched)}
        return call("log_softmax" if self.log else "softmax", args[0], **keywords)


def softmax(x: Node, axes: Sequence[int], log: bool = False) -> Node:
    return Node(Softmax(tuple(sorted(axes)), log), (x,), x.shape)


@dataclass(frozen=True)
class Cumsum(Op):
    """The running totals along one axis."""

    axis: int

    def gradient(self, node: Node, g: Node) -> list[Node]:
        backwards = range(node.shape[self.axis])[::-1]
        return [sliced(cumsum(sliced(g, self.axis, backwards), self.axis), self.axis, backwards)]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        return args[0].then(f".cumsum(axis={self.axis + node.batched})")


def cumsum(x: Node, axis: int) -> Node:
    return Node(Cumsum(axis), (x,), x.shape) if x.shape[axis] > 1 else x


@dataclass(frozen=True)
class JointNorm(Op):
    """The length of all its operands but the first, as one vector. Below the first, it may come out too small."""

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        return call("joint_norm", *args[1:])


def spelled_norm(arrays: Sequence[Node]) -> Node:
    return ew.sqrt(fold(ew.add, (reduce("sum", ew.power(array, 2)) for array in arrays)))


@dataclass(frozen=True)
class BatchMean(Op):
    """The mean over this batch's rows.

    The gradient of a per-example value is kept at the scale of one example's loss, so it passes through unchanged.
    """

    spans_report: bool = False  # written on a metric's line

    def is_batched(self, args: Sequence[Node]) -> bool:
        return False

    def gradient(self, node: Node, g: Node) -> list[Node]:
        return [g]

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        return infix(args[0].then(".sum(axis=0)"), "/", Code("rows"), Binds.PRODUCT)  # mean() takes thrice as long


def batch_mean(x: Node, spans_report: bool = False) -> Node:
    return Node(BatchMean(spans_report), (x,), x.shape) if x.batched else x


@dataclass(frozen=True)
class Contract(Op):
    """A sum of products, as in `einsum`. Each letter stands in at least two of the three subscripts."""

    left: str
    right: str
    result: str
    over_rows: bool = False  # also takes the mean over the batch, giving one shared result

    def is_batched(self, args: Sequence[Node]) -> bool:
        return not self.over_rows and super().is_batched(args)

    def gradient(self, node: Node, g: Node) -> list[Node]:
        a, b = node.args
        return [contract(g, self.result, b, self.right, self.left), contract(g, self.result, a, self.left, self.right)]

    def subscripts(self, node: Node) -> list[str]:
        """The operands' and the result's, with b for the rows."""
        own = zip((*node.args, node), (self.left, self.right, self.result), strict=True)
        return ["b" * x.batched + letters for x, letters in own]

    def numpy(self, node: Node, args: Sequence[Code], matmul: str | None = None) -> Code:
        """`matmul` names a function to use in place of `@`."""
        left, right, result = self.subscripts(node)
        forms = (_matmul(args[0], left, args[1], right, result), _matmul(args[1], right, args[0], left, result))
        if factors := min(filter(None, forms), key=lambda form: len(form[0].text + form[1].text), default=None):
            code = call(matmul, *factors) if matmul else infix(factors[0], "@", factors[1], Binds.PRODUCT)
        else:
            code = call("einsum", f'"{left},{right}->{result}"', *args, *filter(None, [matmul]))
        return infix(code, "/", Code("rows"), Binds.PRODUCT) if self.over_rows else code


def _matmul(a: Code, left: str, b: Code, right: str, result: str) -> tuple[Code, Code] | None:
    """The operands of `@`, if this is a product of vectors, of matrices, or of two like stacks of matrices."""
    stack = right[:-2]
    if stack and not (stack == left[:-2] == result[:-2]):
        return None
    left, right, result, turn = *(own.removeprefix(stack) for own in (left, right, result)), ".mT" if stack else ".T"
    summed = [letter for letter in left if letter not in result]
    if len(summed) != 1 or (left + right).replace(summed[0], "") != result:
        return None
    if not left.endswith(summed[0]):
        if len(left) > 2:
            return None
        a = a.then(turn)
    return a, b if right.startswith(summed[0]) else b.then(turn)


def contract(a: Node, left: str, b: Node, right: str, result: str, over_rows: bool = False) -> Node:
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    # Letters in order of appearance make equal contractions compare equal.
    renamed = str.maketrans(dict(zip(sizes, LETTERS, strict=False)))
    op = Contract(left.translate(renamed), right.translate(renamed), result.translate(renamed), over_rows)
    return Node(op, (a, b), tuple(sizes[letter] for letter in result))


@dataclass(frozen=True)
class Derivative(Op):
    """`grad(u, x)`, until the differentiation pass replaces it. Any further operands are held fixed."""

    folds = False


@dataclass(frozen=True)
class Watch(Op):
    """What a `grad` varies or holds fixed. No rewrite looks through it, or merges it with an equal value."""

    number: int
    needs: frozenset[int]  # the watches that must stand while its derivative is taken
    folds = False

    def gradient(self, node: Node, g: Node) -> list[Node]:
        return [g]
