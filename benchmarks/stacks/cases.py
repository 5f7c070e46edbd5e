"""A stack of layers as a case, and the stacks that have names."""

import math
import re
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from benchmarks.cases import UPDATE_FLOPS, Arguments
from benchmarks.contenders import Contender
from benchmarks.example_data import zipf_text
from benchmarks.images import classes, features
from benchmarks.network_cases import Network
from benchmarks.stacks.layers import ACTIVATED, CELLS, IMAGE_KINDS, SEQUENCE_KINDS, Layer, parse_layer
from benchmarks.stacks.source import SourceWriter, Value

FLOPS_PER_TURN = 5e10  # about 0.3 s of a peer's time
ROUND_FLOPS = 1_500_000  # about the arithmetic that takes as long as a peer needs to start one round of a cell
SMALL_STEP = 1.5e8  # a step that costs more gains from a second thread
TRAITS = dict.fromkeys(CELLS, "recurrent") | dict.fromkeys(["max", "avg"], "pooled")

IMAGE_STACKS = {
    "lenet": "28x28x1-conv6k5p2-max2-conv16k5-max2-dense120-dense84-dense10@64",
    "convnet": "28x28x1-conv32-max2-conv64-max2-dense10@128",
    "resnet8": "32x32x3-normconv16p1-residual16-residual32s2-residual64s2-mean-dense10@32",
    "strided_autoencoder": "28x28x1-conv16k4s2p1-conv32k4s2p1-deconv16k4s2p1-deconv1k4s2p1@64",
}
SEQUENCE_STACKS = {
    "char_lstm": "64of65-embed32-lstm128-linear65@32",
    "row_gru": "28x28-gru32-last-dense10@32",
    "pixel_rnn": "784x1-rnn64-last-dense10@16",
    "transformer2": "64of65-embed64-positions-block4-block4-norm-linear65@16",
    "transformer4": "64of65-embed128-positions-block4-block4-block4-block4-norm-linear65@12",
}
NAMED_STACKS = IMAGE_STACKS | SEQUENCE_STACKS


@dataclass(frozen=True)
class Stack(Network):
    """Its last layer sets its task: one class for `dense`, a class at each step for `linear`, or else its own input."""

    name: str
    shape: tuple[int, ...]
    vocabulary: int  # 0, unless the input is tokens
    layers: tuple[Layer, ...]
    batch: int
    flops_per_turn: float = field(default=FLOPS_PER_TURN, kw_only=True)

    fewest_steps = 2

    def __str__(self) -> str:
        return f"{self.name}@{self.batch}"

    @cached_property
    def traits(self) -> frozenset[str]:
        kinds = {layer.kind for layer in self.layers}
        family = "images" if kinds & IMAGE_KINDS.keys() else "sequences"
        return frozenset({"stack", family} | {TRAITS[kind] for kind in kinds & TRAITS.keys()})

    @property
    def classifies(self) -> bool:
        return self.layers[-1].kind in ("dense", "linear")

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("x", "y") if self.classifies else ("x",)

    @property
    def last_activation(self) -> str:
        return "softmax" if self.classifies else "sigmoid"

    @property
    def input_type(self) -> str:
        return f"class({self.vocabulary}){list(self.shape)}" if self.vocabulary else super().input_type

    @cached_property
    def written(self) -> tuple[SourceWriter, Value]:
        writer = SourceWriter()
        return writer, self.logits(writer, Value("x", self.shape))

    @property
    def flattened(self) -> dict[str, tuple[int, ...]]:
        return self.written[0].flattened if "images" in self.traits else {}

    @property
    def products(self) -> list[int]:
        return [0] * bool(self.vocabulary) + self.written[0].products  # an embedding does need a gradient

    @property
    def step_cost(self) -> int:
        writer, _ = self.written
        return self.flops_per_step + UPDATE_FLOPS // 2 * writer.elements * self.batch + ROUND_FLOPS * writer.rounds

    def tries_one_thread(self, contender: Contender) -> bool:
        """PyTorch would spend half a minute on compiling it again."""
        return not contender.setup.compiled or self.step_cost < SMALL_STEP

    def logits(self, net: Any, x: Any) -> Any:
        x = net.image(x) if self.layers[0].kind in IMAGE_KINDS else x
        for depth, layer in enumerate(self.layers, 1):
            x = layer.apply(net, f"a{depth}", x)
            if layer.kind in ACTIVATED and depth < len(self.layers):
                x = net.activate("relu", x)
        return x

    def loss(self, net: Any, x: Any, y: Any = None) -> Any:
        logits = self.logits(net, x)
        if self.classifies:
            return net.cross_entropy(logits.reshape(-1, logits.shape[-1]), y.reshape(-1))
        return net.binary_cross_entropy(logits, net.image(x))

    def statements(self) -> tuple[list[str], str]:
        writer, logits = self.written
        lines = [*writer.lines, f"output p = {self.last_activation}({logits.text})"]
        if not self.classifies:
            return lines, "binary_cross_entropy(p, x)"
        *steps, count = logits.shape
        if steps:
            return [f"input y: class({count}){steps}", *lines], f"cross_entropy(p, y) / {math.prod(steps)}"
        return [f"input y: class({count})", *lines], "cross_entropy(p, y)"

    def data(self, images: np.ndarray, labels: np.ndarray) -> Arguments:
        x = self._rows(images)
        if not self.classifies:
            return (x,)
        *steps, count = self.written[1].shape
        if not steps:
            return x, classes(labels, count)
        if self.vocabulary:
            return x, np.roll(x, -1) % count
        return x, classes(labels.repeat(math.prod(steps)), count).reshape(-1, *steps)

    def _rows(self, images: np.ndarray) -> np.ndarray:
        if self.vocabulary:
            return zipf_text(self.vocabulary, len(images) * self.shape[0]).reshape(len(images), -1)
        if len(self.shape) == 2:
            return features(images, math.prod(self.shape)).reshape(-1, *self.shape)
        *sides, channels = self.shape
        grey = features(images, math.prod(sides)).reshape(-1, *sides, 1)
        return grey ** np.linspace(1, 2, channels, dtype=np.float32)


def is_stack(text: str) -> bool:
    return text.partition("@")[0] in NAMED_STACKS or bool(re.match(r"\d+(x|of)\d", text))


def parse_stack(text: str) -> Stack:
    """The inverse of `str(case)`. A named stack has a batch size of its own, which may be left out."""
    name, at, batch = text.partition("@")
    words, _, usual_batch = NAMED_STACKS.get(name, name).partition("@")
    first, *others = words.split("-")
    size, batch = r"[1-9]\d*", batch if at else usual_batch
    if not (re.fullmatch(f"{size}(of{size}|(x{size}){{1,2}})", first) and others and re.fullmatch(size, batch)):
        raise ValueError(f"{text!r} is not an input, layers and a batch size, such as 28x28x1-conv8-max2-dense10@32")
    sizes, _, vocabulary = first.partition("of")
    shape = tuple(map(int, sizes.split("x")))
    stack = Stack(
        name, shape, int(vocabulary or 0), tuple(parse_layer(word, len(shape) - 1) for word in others), int(batch)
    )
    try:
        _check(stack)
    except ValueError as error:
        raise ValueError(f"in {text!r}, {error}") from None
    return stack


def _check(stack: Stack) -> None:
    kinds = [layer.kind for layer in stack.layers]
    if "images" in stack.traits and (kinds[0] not in IMAGE_KINDS or SEQUENCE_KINDS.keys() & kinds):
        raise ValueError("layers for images must come first, and only dense ones may follow them")
    if [kind == "embed" for kind in kinds] != [bool(stack.vocabulary)] + [False] * (len(kinds) - 1):
        raise ValueError("embed must be the first layer if the input is tokens, such as 64of65, and nowhere else")
    _, logits = stack.written
    if not stack.classifies and (logits.shape != stack.shape or "images" not in stack.traits):
        raise ValueError("the last layer must be dense or linear, or give an image of the input's shape")
