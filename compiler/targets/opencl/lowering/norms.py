"""The norm that gradients are clipped by, for which a step can afford to read each large array only once."""

import math
from functools import reduce as fold

import numpy as np

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import constant
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.reductions import JointNorm, reduce, spelled_norm

# So few elements are read twice, first for the largest.
FEW = 256
# The share of the sum of squares that may vanish, when the norm is the least that matters.
LOST = 1e-6


def joint_norms(dtype: str, node: Node) -> Node | None:
    """The unit puts the least norm that matters at the low end of what squares can hold, and leaves the rest above."""
    if not isinstance(node.op, JointNorm):
        return None
    least, *arrays = node.args
    tiny, count = float(np.finfo(dtype).tiny), sum(array.size for array in arrays)
    if count <= FEW:
        unit = fold(ew.maximum, (reduce("max", ew.absolute(array)) for array in arrays), constant(tiny))
        scale = ew.maximum(ew.div(1, unit), tiny)
    else:
        # With the smallest of these scales, no square overflows.
        scale = ew.minimum(ew.maximum(ew.div(math.sqrt(count * tiny / LOST), least), math.sqrt(tiny / count) / 8), 1)
    return ew.div(spelled_norm([ew.mul(array, scale) for array in arrays]), scale)
