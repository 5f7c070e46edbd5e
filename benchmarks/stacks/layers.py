"""The layers that a stack's name can list. Each is written with a `net`, which computes it or writes it down."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

CELLS = ("rnn", "gru", "lstm")
OPTIONS = {"k": "kernel", "s": "stride", "p": "padding", "d": "dilation", "g": "groups"}

# For each kind: whether a number follows it, and the letters of its options.
IMAGE_KINDS = {
    "conv": (True, "kspdg"),
    "normconv": (True, "kspdg"),
    "deconv": (True, "ksp"),
    "residual": (True, "s"),
    "max": (True, ""),
    "avg": (True, ""),
    "mean": (False, ""),
}
SEQUENCE_KINDS = dict.fromkeys([*CELLS, "embed", "linear", "block"], (True, "")) | dict.fromkeys(
    ["positions", "norm", "last"], (False, "")
)
KINDS = IMAGE_KINDS | SEQUENCE_KINDS | {"dense": (True, "")}
ACTIVATED = ("conv", "normconv", "deconv", "residual", "dense", "linear")  # by ReLU, unless the layer is the last


class Window(NamedTuple):
    kernel: int = 3
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    groups: int = 1
    axes: int = 2

    def pairs(self) -> tuple[tuple[int, int], ...]:
        """The kernel, stride, padding and dilation in two dimensions. A peer holds a signal as an image of one row."""
        across = self.kernel, self.stride, self.padding, self.dilation
        return tuple(zip(across if self.axes == 2 else (1, 1, 0, 1), across, strict=True))


@dataclass(frozen=True)
class Layer:
    """Its `size` is its width; but a pool's is its kernel, and a transformer block's is its number of heads."""

    word: str
    kind: str
    size: int
    window: Window

    def apply(self, net: Any, name: str, x: Any) -> Any:
        kind, size, window = self.kind, self.size, self.window
        if kind in ("conv", "deconv"):
            return getattr(net, kind)(name, x, size, window)
        if kind == "normconv":
            return _normalised_conv(net, name, x, size, window)
        if kind == "residual":
            return _residual_block(net, name, x, size, window)
        if kind in ("max", "avg"):
            return net.pool(kind, x, Window(size, size, axes=window.axes))
        if kind == "dense":
            return net.dense(name, net.flatten(x), size)
        if kind in CELLS:
            return net.recurrent(kind, name, x, size)
        if kind == "block":
            return _transformer_block(net, name, x, size)
        if kind in ("embed", "linear"):
            return getattr(net, kind)(name, x, size)
        if kind == "positions":
            return net.positions(name, x)
        return net.layer_norm(name, x) if kind == "norm" else getattr(net, kind)(x)


def _normalised_conv(net: Any, name: str, x: Any, size: int, window: Window) -> Any:
    return net.batch_norm(name + "_norm", net.conv(name, x, size, window))


def _residual_block(net: Any, name: str, x: Any, size: int, window: Window) -> Any:
    """As in MLPerf Tiny: only a block with a stride changes the width, by a 1×1 convolution that is not normalised."""
    stride, axes = window.stride, window.axes
    h = net.activate("relu", _normalised_conv(net, name + "_first", x, size, Window(3, stride, 1, axes=axes)))
    h = _normalised_conv(net, name + "_second", h, size, Window(3, 1, 1, axes=axes))
    return h + (net.conv(name + "_skip", x, size, Window(1, stride, axes=axes)) if stride > 1 else x)


def _transformer_block(net: Any, name: str, x: Any, heads: int) -> Any:
    """As in GPT-2."""
    width = x.shape[-1]
    x = x + net.causal_attention(name + "_attention", net.layer_norm(name + "_norm1", x), heads)
    h = net.activate("gelu", net.linear(name + "_up", net.layer_norm(name + "_norm2", x), 4 * width))
    return x + net.linear(name + "_down", h, width)


def parse_layer(word: str, axes: int) -> Layer:
    found = re.fullmatch(r"([a-z]+)([1-9]\d*)?((?:[a-z][1-9]\d*)*)", word)
    if not found or found[1] not in KINDS:
        raise ValueError(f"{word!r} is not a layer such as conv16k5p2; the kinds are {', '.join(KINDS)}")
    kind, size, options = found[1], found[2], dict(re.findall(r"([a-z])(\d+)", found[3]))
    has_size, letters = KINDS[kind]
    if bool(size) != has_size or options.keys() - set(letters):
        allowed = ", ".join(f"{letter} for {OPTIONS[letter]}" for letter in letters) or "no option"
        raise ValueError(f"in {word!r}, {kind} takes {'a' if has_size else 'no'} number, and {allowed}")
    window = Window(**{OPTIONS[letter]: int(value) for letter, value in options.items()}, axes=axes)
    return Layer(word, kind, int(size or 0), window)
