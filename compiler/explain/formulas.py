"""Each primitive as a formula for one example, in any notation."""

import math
from collections.abc import Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

from backpass.compiler.explain.equations import Equation, Name
from backpass.compiler.explain.notations import Notation
from backpass.compiler.explain.readable import Called, Drawn
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir import movement as mv
from backpass.compiler.ir.leaves import Constant
from backpass.compiler.ir.node import Node, Op
from backpass.compiler.ir.padding import padding_of
from backpass.compiler.ir.python_code import Binds, Code
from backpass.compiler.ir.reductions import BatchMean, Contract, Cumsum, Reduce, Softmax
from backpass.compiler.ir.windows import Sliding, Windows


def _is_identity(matrix: Constant) -> bool:
    return np.array_equal(matrix.value, np.eye(len(matrix.value)))


def _is_range(node: Node) -> bool:
    return isinstance(node.op, Constant) and np.array_equal(node.op.value, np.arange(node.size))


def _apart(term: Code, node: Node, kind: type[Op]) -> Code:
    """`*` and `@` bind alike, but few readers know that: where they meet, one has brackets."""
    return Code(f"({term})") if isinstance(node.op, kind) and term.binds == Binds.PRODUCT else term


def _is_wider_than_its_arguments(draw: Node) -> bool:
    """Such a draw needs a declared shape."""
    assert isinstance(draw.op, Drawn)
    from_table = draw.op.name == "categorical" and len(draw.op.sources) > 1
    given = [() if from_table else arg.shape[: -1 if draw.op.name == "categorical" else None] for arg in draw.args]
    return bool(draw.shape) and draw.shape not in given


class Formulas:
    def __init__(self, names: Mapping[Node, Name], notation: Notation) -> None:
        self.names, self.write = names, notation
        self.hides_inf = Name("inf") in names.values()

    def equation(self, equation: Equation) -> tuple[str, str, str]:
        """The left side, the sign and the right side."""
        value, is_own = equation.value, equation.value is equation.target
        sign = "~" if is_own and isinstance(value.op, Drawn) else "="
        right = self._expanded(value) if is_own else self._term(value)
        left = self.write.name(self.names[equation.target])
        if sign == "~" and _is_wider_than_its_arguments(value):
            left = self.write.declared(left, value)
        keyword = self.write.word("yield ") * equation.is_yield
        return keyword + left.text, self.write.symbol(sign), self.write.finished(right.text)

    def heading(self, rounds: int, items: Sequence[Node]) -> str:
        """Of a loop."""
        write = self.write
        names = [self._term(item) for item in items] or [Code(write.word("_"))]
        arrays = [self._term(item.args[0]) for item in items] or [write.call("range", self._literal(rounds))]
        return write.finished(write.word("scan ") + write.listed(names) + write.word(" in ") + write.listed(arrays))

    def _term(self, node: Node) -> Code:
        return self.write.name(self.names[node]) if node in self.names else self._expanded(node)

    def _literal(self, value: Any) -> Code:
        if isinstance(value, Sequence):
            return self.write.list([self._literal(item) for item in value])
        if math.isinf(value) and self.hides_inf and not self.write.has_columns:
            return self.write.infix(self._literal(math.copysign(1, value)), "/", self._literal(0))
        return self.write.negative(self.write.number(-value)) if value < 0 else self.write.number(value + 0)

    def _keyword(self, word: str, axes: Sequence[int], usual: Sequence[int] | None = None) -> list[Code]:
        if usual is not None and list(axes) == list(usual):
            return []
        return [self.write.keyword(word, self._literal(axes[0] if len(axes) == 1 else axes))]

    def _expanded(self, node: Node) -> Code:
        if isinstance(node.op, Contract):
            return self._product(node.op, node)
        if code := self._at_one_place(node) or self._padded(node):
            return code
        write, args, shape = self.write, [self._term(arg) for arg in node.args], self._literal(node.shape)
        match node.op:
            case ew.Elementwise() as op:
                return self._elementwise(op, node, args)
            case Constant() if node.size > 2 and _is_range(node):
                return write.call("range", self._literal(node.size))
            case Constant() as op if node.rank == 2 and node.shape[0] == node.shape[1] > 2 and _is_identity(op):
                return write.call("identity", self._literal(node.shape[0]))
            case Constant() as op if node.size > 3 and np.all(op.value == op.value.flat[0]):
                return write.call("broadcast", self._literal(op.value.item(0)), shape)
            case Constant() as op:
                return self._literal(op.value.tolist())
            case Drawn(name):
                return write.call(name, *(args or map(self._literal, (0, 1))))
            case Called(name):
                return write.call(name, *args)
            case BatchMean():
                return write.call("batch_mean", *args)
            case Reduce(how, axes):
                return write.call(how, *args, *self._keyword("axis", axes, range(node.args[0].rank)))
            case Cumsum(axis):
                return write.call("cumsum", *args, *self._keyword("axis", [axis], [0] if node.rank == 1 else None))
            case Softmax(axes, log):
                return write.call("log_" * log + "softmax", *args, *self._keyword("axis", axes, [node.rank - 1]))
            case mv.Reshape():
                return write.call("flatten", *args) if node.rank == 1 else write.call("reshape", *args, shape)
            case mv.Broadcast():
                return write.call("broadcast", *args, shape)
            case mv.Transpose((1, 0)):
                return write.transposed(*args)
            case mv.Transpose(order):
                return write.call("transpose", *args, self._literal(order))
            case mv.Slice(axis, picked) if picked == range(node.args[0].shape[axis])[::-1]:
                return write.index(
                    args[0], [*[write.slice()] * axis, write.slice(Code(""), Code(""), self._literal(-1))]
                )
            case mv.Slice(axis, picked):
                return write.index(args[0], [*[write.slice()] * axis, self._slice(picked)])
            case Sliding() as op:
                return self._sliding(op, node, *args)
            case mv.Spread(axis, picked):
                bounds = (picked.start, picked.stop, picked.step)[: 2 + (picked.step != 1)]
                places = write.call("range", *map(self._literal, bounds))
                return write.call("scatter", *args, places, self._literal(node.shape[axis]), *self._axis(axis))
            case mv.Concat(axis):
                return write.call("concat", *args, *self._axis(axis))
            case mv.Take():
                return write.index(args[0], args[1:])
            case mv.Scatter():
                return write.call("scatter", *args, self._literal(node.shape[0]))
            case mv.OneHot() if _is_range(node.args[0]) and node.shape[0] == node.shape[1]:
                return write.call("identity", self._literal(node.shape[0]))
            case mv.OneHot():
                is_known = node.args[0].kind.classes == node.shape[-1] and node.args[0] in self.names
                return write.call("onehot", *args, *[self._literal(node.shape[-1])] * (not is_known))
        raise NotImplementedError(node.op)

    def _at_one_place(self, node: Node) -> Code | None:
        """The graph has x[2] as x[2:3] reshaped to drop that axis, and its gradient likewise."""
        write = self.write
        match node:
            case Node(mv.Reshape(), [Node(mv.Slice(axis, picked), [x]) as part]) if part not in self.names:
                if node.shape == part.shape[:axis] + part.shape[axis + 1 :]:
                    return write.index(self._term(x), [*[write.slice()] * axis, self._literal(picked[0])])
            case Node(mv.Spread(0, picked), [Node(mv.Reshape(), [x]) as part]) if part not in self.names:
                if part.shape == (1, *x.shape):
                    return write.call("scatter", self._term(x), *map(self._literal, (picked[0], node.shape[0])))
        return None

    def _padded(self, node: Node) -> Code | None:
        """One number around a value, on one axis after another."""
        if not (padding := padding_of(node)):
            return None
        value, widths = padding.value, dict[int, tuple[int, int]]()
        while padding and padding.value == value and padding.axis not in widths:
            x, widths[padding.axis] = padding.inner, padding.widths
            padding = None if x in self.names else padding_of(x)
        listed = self._literal([widths.get(axis, (0, 0)) for axis in range(max(widths) + 1)])
        return self.write.call("pad", self._term(x), listed, *[self._literal(value)] * (value != 0))

    def _sliding(self, op: Sliding, node: Node, x: Code) -> Code:
        name, first = ("windows", op.axes) if isinstance(op, Windows) else ("overlap_add", 0)
        ones = [1] * op.axes
        steps = [*self._keyword("stride", op.strides, ones), *self._keyword("dilation", op.dilations, ones)]
        return self.write.call(name, x, self._literal(node.shape[first : first + op.axes]), *steps)

    def _axis(self, axis: int) -> list[Code]:
        return self._keyword("axis", [axis], [0])

    def _slice(self, picked: range) -> Code:
        stop = picked[-1] + (1 if picked.step > 0 else -1)
        bounds = [picked[0], stop if stop >= 0 else None, *[picked.step] * (picked.step != 1)]
        return self.write.slice(*(Code("") if bound is None else self._literal(bound) for bound in bounds))

    def _elementwise(self, op: ew.Elementwise, node: Node, args: list[Code]) -> Code:
        if op is ew.identity:
            return args[0]
        if all(arg.shape != node.shape for arg in node.args):  # the language wants one to have the result's shape
            args = [self.write.call("broadcast", args[0], self._literal(node.shape)), *args[1:]]
        if op is ew.neg:
            return self.write.negative(*args)
        if op.python not in ew.OPERATORS:
            return self.write.call(op.name, *args)
        if op is not ew.mul:
            return self.write.infix(args[0], op.python, args[1])
        if not all(arg.shape for arg in node.args):
            return self.write.scaled(*args)
        return self.write.infix(_apart(args[0], node.args[0], Contract), "*", args[1])

    def _product(self, op: Contract, node: Node) -> Code:
        """A backward pass has the matrix first, as textbooks do, and any other product the fewest transposes."""
        write, terms = self.write, [self._term(arg) for arg in node.args]
        args = [_apart(term, arg, ew.Elementwise) for term, arg in zip(terms, node.args, strict=True)]
        if (op.left, op.right, op.result) == ("i", "i", ""):
            return write.product(self._row(node.args[0]) if write.has_columns else args[0], args[1])
        if len(op.left) == len(op.right) == 1 and len(op.result) == 2:
            return write.outer(*terms if op.result.startswith(op.left) else terms[::-1])
        matrix_first = write.has_columns or bool(node.origin and node.origin.section == "backward")
        forms: list[tuple[tuple[bool, int], Code]] = []
        for (a, left), (b, right) in permutations(zip(args, (op.left, op.right), strict=True)):
            summed = "".join(letter for letter in left if letter in right)
            if len(summed) == 1 and (left + right).replace(summed, "") == op.result and max(len(left), len(right)) < 3:
                turned = not left.endswith(summed), not right.startswith(summed)
                a, b = (write.transposed(x) if turn else x for x, turn in zip((a, b), turned, strict=True))
                forms.append(((matrix_first and len(left) < len(right), sum(turned)), write.product(a, b)))
        if forms:
            return min(forms, key=lambda form: form[0])[1]
        if op.left == op.right and op.left.startswith(op.result) and op.left != op.result:
            axis = self._keyword("axis", range(len(op.result), len(op.left)), range(len(op.left)))
            return write.call("sum", write.infix(_apart(args[0], node.args[0], Contract), "*", terms[1]), *axis)
        return write.call("einsum", write.string(f"{op.left},{op.right}->{op.result}"), *terms)

    def _row(self, vector: Node) -> Code:
        if vector.op == Contract("i", "ij", "j") and vector not in self.names:
            return self.write.product(self._row(vector.args[0]), self._term(vector.args[1]))
        return self.write.transposed(self._term(vector))
