"""Primitives that act on each element alone. One entry holds all that the compiler knows of one of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.node import BINARY, REAL, Kind, Node, Op
from backpass.compiler.ir.python_code import Binds, Code, call, infix

Operand = Node | float
GradientRule = Callable[..., Sequence[Node | None]]
OPERATORS = {
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], Binds.COMPARISON),
    **dict.fromkeys("+-", Binds.SUM),
    **dict.fromkeys(["*", "/", "//", "%"], Binds.PRODUCT),
    "**": Binds.POWER,
}


def _real(*_: Node) -> Kind:
    return REAL


def _binary(*_: Node) -> Kind:
    return BINARY


def common_kind(*args: Node) -> Kind:
    return args[0].kind if all(arg.kind == args[0].kind for arg in args) else REAL


def _binary_if_all(*args: Node) -> Kind:
    return BINARY if common_kind(*args) == BINARY else REAL


@dataclass(frozen=True, eq=False, repr=False)
class Elementwise(Op):
    name: str
    python: str  # an operator or a function
    opencl: str  # a format string; a comparison's gives a truth value, and `{0}` is one where `tests` is set
    rule: GradientRule | None = None  # (g, result, *operands) to each operand's gradient
    kind: Callable[..., Kind] = _real
    tests: bool = False
    broadcasts = True

    def __call__(self, *operands: Operand) -> Node:
        args = tuple(operand if isinstance(operand, Node) else constant(operand) for operand in operands)
        return Node(self, args, np.broadcast_shapes(*(arg.shape for arg in args)), self.kind(*args))

    def __repr__(self) -> str:
        return self.name

    @property
    def is_comparison(self) -> bool:
        return OPERATORS.get(self.python) == Binds.COMPARISON

    def gradient(self, node: Node, g: Node) -> Sequence[Node | None]:
        return self.rule(g, node, *node.args) if self.rule else ()

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        args = [lined_up(code, arg, node.rank) for code, arg in zip(args, node.args, strict=True)]
        if not self.python:
            return args[0]
        if self.python not in OPERATORS:
            return call(self.python, *args)
        if len(args) == 1:
            return Code(self.python + args[0].within(Binds.POWER), Binds.SIGN)
        return infix(args[0], self.python, args[1], OPERATORS[self.python])


def lined_up(code: Code, node: Node, rank: int) -> Code:
    """NumPy lines shapes up from the right, which would put the batch axis of a lower rank in the wrong place."""
    return code.then(f"[:{', None' * (rank - node.rank)}]") if node.batched and node.rank < rank else code


def chain(g: Node, derivative: Operand) -> Node:
    return guard(g, mul(g, derivative))


def _power_rule(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    by_base = where(eq(b, 0), 0, mul(b, power(a, sub(b, 1))))
    return [chain(g, by_base), chain(g, where(eq(a, 0), 0, mul(y, log(a))))]


def _extremum_rule(g: Node, y: Node, a: Node, b: Node) -> list[Node]:
    share = where(eq(a, b), mul(g, 0.5), g)
    return [where(eq(a, y), share, 0), where(eq(b, y), share, 0)]


add: Elementwise = Elementwise("add", "+", "{0} + {1}", lambda g, y, a, b: [g, g])
sub: Elementwise = Elementwise("sub", "-", "{0} - {1}", lambda g, y, a, b: [g, neg(g)])
neg: Elementwise = Elementwise("neg", "-", "-{0}", lambda g, y, a: [neg(g)])
mul: Elementwise = Elementwise("mul", "*", "{0} * {1}", lambda g, y, a, b: [chain(g, b), chain(g, a)], _binary_if_all)
div: Elementwise = Elementwise(
    "div", "/", "{0} / {1}", lambda g, y, a, b: [guard(g, div(g, b)), neg(guard(a, chain(g, div(y, b))))]
)
# Kernels and ONNX get these two from `through_fmod`, and nothing else makes an `fmod`.
floor_divide: Elementwise = Elementwise("floor_divide", "//", "")
remainder: Elementwise = Elementwise("remainder", "%", "", lambda g, y, a, b: [g, neg(chain(g, floor_divide(a, b)))])
fmod: Elementwise = Elementwise("fmod", "np.fmod", "fmod({0}, {1})")
power: Elementwise = Elementwise("power", "**", "pow({0}, {1})", _power_rule)
exp: Elementwise = Elementwise("exp", "np.exp", "exp({0})", lambda g, y, a: [chain(g, y)])
expm1: Elementwise = Elementwise("expm1", "np.expm1", "expm1({0})", lambda g, y, a: [chain(g, exp(a))])
log: Elementwise = Elementwise("log", "np.log", "log({0})", lambda g, y, a: [guard(g, div(g, a))])
log1p: Elementwise = Elementwise("log1p", "np.log1p", "log1p({0})", lambda g, y, a: [guard(g, div(g, add(1, a)))])
sqrt: Elementwise = Elementwise("sqrt", "np.sqrt", "sqrt({0})", lambda g, y, a: [guard(g, div(g, mul(2, y)))])
absolute: Elementwise = Elementwise("abs", "np.abs", "fabs({0})", lambda g, y, a: [chain(g, sign(a))])
sign: Elementwise = Elementwise("sign", "np.sign", "{0} != {0} ? {0} : sign({0})")  # OpenCL's makes a NaN 0
floor: Elementwise = Elementwise("floor", "np.floor", "floor({0})")
rounded: Elementwise = Elementwise("round", "np.round", "rint({0})")
erf: Elementwise = Elementwise(
    "erf", "erf", "erf({0})", lambda g, y, a: [chain(g, mul(2 / math.sqrt(math.pi), exp(neg(power(a, 2)))))]
)
sin: Elementwise = Elementwise("sin", "np.sin", "sin({0})", lambda g, y, a: [chain(g, cos(a))])
cos: Elementwise = Elementwise("cos", "np.cos", "cos({0})", lambda g, y, a: [neg(chain(g, sin(a)))])
# A driver's may stop just short of 1, and leave a slope that a large factor then blows up.
tanh: Elementwise = Elementwise(
    "tanh", "np.tanh", "fabs({0}) > 20 ? sign({0}) : tanh({0})", lambda g, y, a: [chain(g, sub(1, power(y, 2)))]
)
# Kernels get these two from `expansions`, so that they share one exponential.
sigmoid: Elementwise = Elementwise("sigmoid", "sigmoid", "", lambda g, y, a: [chain(g, mul(y, sub(1, y)))])
softplus: Elementwise = Elementwise("softplus", "softplus", "", lambda g, y, a: [chain(g, sigmoid(a))])
# Unlike OpenCL's fmax and fmin, these pass a NaN on, as NumPy's do.
maximum: Elementwise = Elementwise(
    "maximum", "np.maximum", "{0} < {1} || {1} != {1} ? {1} : {0}", _extremum_rule, _binary_if_all
)
minimum: Elementwise = Elementwise(
    "minimum", "np.minimum", "{0} > {1} || {1} != {1} ? {1} : {0}", _extremum_rule, _binary_if_all
)
where: Elementwise = Elementwise(
    "where",
    "np.where",
    "{0} ? {1} : {2}",
    lambda g, y, c, a, b: [None, where(c, g, 0), where(c, 0, g)],
    lambda c, a, b: common_kind(a, b),
    tests=True,
)
lt, le, gt, ge, eq, ne = (
    Elementwise(name, symbol, f"{{0}} {symbol} {{1}}", kind=_binary)
    for name, symbol in [("lt", "<"), ("le", "<="), ("gt", ">"), ("ge", ">="), ("eq", "=="), ("ne", "!=")]
)
# guard(g, value) is `value`, a multiple of g, and exactly 0 where g is 0 even if the other factor is not finite.
# A `where` would have the wrong second derivative at g = 0.
guard: Elementwise = Elementwise(
    "guard", "guard", "{0} ? {1} : {zero}", lambda g, y, factor, value: [None, g], tests=True
)
stop_gradient: Elementwise = Elementwise("stop_gradient", "", "{0}", kind=common_kind)
# Marks a part of a stable form, which no stabilising rule then takes apart again.
settled: Elementwise = Elementwise("settled", "", "{0}", lambda g, y, a: [g], common_kind)
identity: Elementwise = Elementwise("identity", "", "{0}", lambda g, y, a: [g], common_kind)
