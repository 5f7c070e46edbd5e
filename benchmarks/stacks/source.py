"""A `net` that writes its layers down in Backpass's language, and counts their work."""

import math
from dataclasses import dataclass, field

from benchmarks.stacks.layers import Window

GATES = {"rnn": 1, "gru": 3, "lstm": 4}


@dataclass(frozen=True)
class Value:
    text: str
    shape: tuple[int, ...]  # of one row

    def __add__(self, other: "Value") -> "Value":
        if self.shape != other.shape:
            raise ValueError(f"a residual block adds {list(self.shape)} to {list(other.shape)}")
        return Value(f"{self.text} + {other.text}", self.shape)


@dataclass
class SourceWriter:
    lines: list[str] = field(default_factory=list)
    products: list[int] = field(default_factory=list)  # a row's multiply-adds in each product of the forward pass
    elements: int = 0  # of a row's named values
    rounds: int = 0  # of recurrent cells
    flattened: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the shape that each dense matrix reads

    def _assign(self, name: str | None, text: str, shape: tuple[int, ...], product: int = 0) -> Value:
        if min(shape, default=1) < 1:
            raise ValueError(f"nothing is left of the input after {text}")
        name = name or f"h{len(self.lines)}"
        self.lines.append(f"{name} = {text}")
        self.products += [product] * bool(product)
        self.elements += math.prod(shape)
        return Value(name, shape)

    def image(self, x: Value) -> Value:
        return x

    flatten = image

    def activate(self, name: str, x: Value) -> Value:
        return self._assign(None, f"{name}({x.text})", x.shape)

    def dense(self, name: str, x: Value, n: int) -> Value:
        self.flattened[f"{name}.W"] = x.shape
        return self._assign(name, f"dense({x.text}, {n})", (n,), n * math.prod(x.shape))

    def conv(self, name: str, x: Value, n: int, window: Window) -> Value:
        if n % window.groups or x.shape[-1] % window.groups:
            raise ValueError(f"{window.groups} groups do not divide both {x.shape[-1]} and {n} channels")
        shape = *_places(x, window), n
        product = math.prod(shape) * window.kernel**window.axes * x.shape[-1] // window.groups
        return self._assign(name, f"conv{window.axes}d({x.text}, {n}{_arguments(window)})", shape, product)

    def deconv(self, name: str, x: Value, n: int, window: Window) -> Value:
        if len(x.shape) != 3:
            raise ValueError(f"deconv needs an image, and not {list(x.shape)}")
        shape = *((size - 1) * window.stride + window.kernel - 2 * window.padding for size in x.shape[:-1]), n
        product = math.prod(x.shape) * window.kernel**2 * n
        return self._assign(name, f"conv_transpose2d({x.text}, {n}{_arguments(window)})", shape, product)

    def pool(self, kind: str, x: Value, window: Window) -> Value:
        shape = *_places(x, window), x.shape[-1]
        return self._assign(None, f"{kind}_pool{window.axes}d({x.text}, {window.kernel})", shape)

    def mean(self, x: Value) -> Value:
        return self._assign(None, f"mean({x.text}, axis = {list(range(len(x.shape) - 1))})", x.shape[-1:])

    def batch_norm(self, name: str, x: Value) -> Value:
        return self._assign(name, f"batch_norm({x.text}, axis = -1)", x.shape)

    def layer_norm(self, name: str, x: Value) -> Value:
        return self._assign(name, f"layer_norm({x.text}, axis = -1)", x.shape)

    def embed(self, name: str, x: Value, n: int) -> Value:
        return self._assign(name, f"embed({x.text}, {n})", (*x.shape, n))

    def positions(self, name: str, x: Value) -> Value:
        self.lines.append(f"param {name}: real{list(x.shape)} ~ normal(0, 0.02)")
        return self._assign(None, f"{x.text} + {name}", x.shape)

    def linear(self, name: str, x: Value, n: int) -> Value:
        return self._assign(name, f"linear({x.text}, {n})", (*x.shape[:-1], n), math.prod(x.shape) * n)

    def recurrent(self, kind: str, name: str, x: Value, n: int) -> Value:
        length, width = _sequence(x)
        self.products.append(length * GATES[kind] * n * width)
        self.rounds += length
        return self._assign(name, f"{kind}({x.text}, {n})", (length, n), length * GATES[kind] * n * n)

    def causal_attention(self, name: str, x: Value, heads: int) -> Value:
        length, width = _sequence(x)
        if width % heads:
            raise ValueError(f"{heads} heads do not divide a width of {width}")
        product = length * width * (4 * width + 2 * length)
        return self._assign(name, f"attention({x.text}, {heads}, causal = true)", x.shape, product)

    def last(self, x: Value) -> Value:
        return self._assign(None, f"({x.text})[-1]", _sequence(x)[1:])


def _sequence(x: Value) -> tuple[int, ...]:
    if len(x.shape) != 2:
        raise ValueError(f"a layer for sequences is given {list(x.shape)}")
    return x.shape


def _places(x: Value, window: Window) -> list[int]:
    if len(x.shape) != window.axes + 1:
        raise ValueError(f"a layer with windows is given {list(x.shape)}")
    span = window.dilation * (window.kernel - 1) + 1
    return [(size + 2 * window.padding - span) // window.stride + 1 for size in x.shape[:-1]]


def _arguments(window: Window) -> str:
    usual = Window(axes=window.axes)._asdict()
    return "".join(f", {name} = {value}" for name, value in window._asdict().items() if value != usual[name])
