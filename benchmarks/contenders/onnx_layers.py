"""What a network's `logits` is written with, as the nodes that PyTorch would export."""

from dataclasses import dataclass, field

import numpy as np
from onnx import NodeProto, helper


@dataclass(frozen=True)
class Tensor:
    net: "Layers"
    name: str

    def __add__(self, other):
        return self.net.node("Add", self, other)


@dataclass
class Layers:
    weights: dict[str, np.ndarray]  # a matrix has its inputs first, and a filter its channels first
    shape: tuple[int, ...]  # of a row
    nodes: list[NodeProto] = field(default_factory=list)

    def node(self, operation, *inputs, **attributes):
        names = [each.name if isinstance(each, Tensor) else each for each in inputs]
        self.nodes.append(helper.make_node(operation, names, [result := f"t{len(self.nodes)}"], **attributes))
        return Tensor(self, result)

    def _constant(self, array):
        self.weights[name := f"constant{len(self.weights)}"] = array
        return name

    def dense(self, name, x, n=None):
        return self.node("Gemm", x, f"{name}.W", f"{name}.b")

    def activate(self, name, x):
        return self.node(name.capitalize(), x)

    def image(self, x):
        *sides, channels = self.shape
        if channels > 1:
            x = self.node("Transpose", x, perm=[0, len(self.shape), *range(1, len(self.shape))])
        return self.node("Reshape", x, self._constant(np.array([-1, channels, *[1, *sides][-2:]], np.int64)))

    def flatten(self, x):
        return self.node("Flatten", x)

    def conv(self, name, x, n, window, operation="Conv"):
        _, stride, padding, dilation = window.pairs()
        attributes = {"strides": stride, "pads": padding * 2, "dilations": dilation, "group": window.groups}
        return self.node(operation, x, f"{name}.W", f"{name}.b", **attributes)

    def deconv(self, name, x, n, window):
        return self.conv(name, x, n, window, "ConvTranspose")

    def pool(self, kind, x, window):
        kernel, stride, *_ = window.pairs()
        return self.node({"max": "MaxPool", "avg": "AveragePool"}[kind], x, kernel_shape=kernel, strides=stride)

    def mean(self, x):
        return self.flatten(self.node("GlobalAveragePool", x))

    def batch_norm(self, name, x):
        gamma = self.weights[f"{name}.gamma"]
        running = [self._constant(start(gamma)) for start in (np.zeros_like, np.ones_like)]
        return self.node("BatchNormalization", x, f"{name}.gamma", f"{name}.beta", *running)
