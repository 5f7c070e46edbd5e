"""The functions that generated NumPy code calls. A module embeds those that it uses."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from backpass.base.errors import DataError

Array = Any


def sigmoid(a: Array) -> Array:
    return 1 / (1 + np.exp(-a))


def softplus(a: Array) -> Array:
    return np.maximum(a, 0) + np.log1p(np.exp(-np.abs(a)))


ERF_TABLE = np.array([math.erf(step / 64) for step in range(6 * 64 + 1)])


def erf(a: Array) -> Array:
    """The nearest value in a table, plus the integral from there: a series about the middle of that short way."""
    size = np.minimum(np.abs(a), 6)
    step = np.rint(np.fmin(size, 6) * 64)
    way = size - step / 64
    m2, w2 = (size - way / 2) ** 2, way**2
    mean_slope = np.exp(-m2) * (1 + w2 * ((2 * m2 - 1) / 12 + w2 * (4 * m2 * (m2 - 3) + 3) / 480))
    return np.copysign(ERF_TABLE.astype(size.dtype)[step.astype(int)] + 2 / math.sqrt(math.pi) * way * mean_slope, a)


def softmax(a: Array, axis: Any = -1) -> Array:
    e = np.exp(a - a.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def log_of_total(e: Array, axis: Any) -> Array:
    """log(sum(e)), where the largest of e is 1. The rest are summed apart, so that their digits are not lost to it."""
    total, rest = e.sum(axis=axis, keepdims=True), (e * (e < 1)).sum(axis=axis, keepdims=True)
    return np.log1p(np.where(total < 2, rest, total - 1))


def log_softmax(a: Array, axis: Any = -1) -> Array:
    shifted = a - a.max(axis=axis, keepdims=True)
    return shifted - log_of_total(np.exp(shifted), axis)


def logsumexp(a: Array, axis: Any) -> Array:
    peak = a.max(axis=axis, keepdims=True)
    return np.squeeze(peak + log_of_total(np.exp(a - np.nan_to_num(peak)), axis), axis)


def joint_norm(*arrays: Array) -> Array:
    """The length of all the arrays as one vector. If the squares overflow or vanish, it is taken in another unit."""
    length = np.sqrt(sum((a**2).sum() for a in arrays))
    if 1e-12 < length < np.inf or not 0 < (unit := max(np.abs(a).max() for a in arrays)) < np.inf:
        return length
    return unit * np.sqrt(sum(((a / unit) ** 2).sum() for a in arrays))


def long_sum(a: Array, axis: Any) -> Array:
    """A float32 total of many terms would drift."""
    return np.sum(a, axis, np.float64).astype(a.dtype)


def axis_by_axis(ufunc: np.ufunc, a: Array, axes: tuple[int, ...]) -> Array:
    """A reduction in which each pass runs over long stretches of memory."""
    for done, axis in enumerate(axes):
        slices = np.moveaxis(a, axis - done, 0)
        a = functools.reduce(ufunc, slices) if len(slices) <= 8 else ufunc.reduce(slices)
    return a


def long_product(a: Array, b: Array, run: int = 512) -> Array:
    """a @ b, a run of terms at a time, with the runs added up in float64."""
    columns = (slice(None),) * (b.ndim > 1)
    total = (a[..., :run] @ b[..., :run, *columns]).astype(np.float64)
    for first in range(run, a.shape[-1], run):
        total += a[..., first : first + run] @ b[..., first : first + run, *columns]
    return total.astype(a.dtype)


def einsum(subscripts: str, a: Array, b: Array, matmul: Callable[[Array, Array], Array] = np.matmul) -> Array:
    """As np.einsum where each letter stands at least twice, but as one stack of matrix products, which a BLAS takes."""
    left, right, result = subscripts.replace("->", ",").split(",")
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    stack = [letter for letter in result if letter in left and letter in right]
    summed = [letter for letter in left if letter not in result]
    down, across = ([letter for letter in result if letter not in other] for other in (right, left))

    def matrices(x: Array, own: str, *groups: list[str]) -> Array:
        x = x.transpose([own.index(letter) for group in groups for letter in group])
        x = x.reshape([math.prod(sizes[letter] for letter in group) for group in groups])
        return x if x.itemsize in x.strides[1:] and min(x.strides) > 0 else np.ascontiguousarray(x)

    a, b, order = (
        matrices(a, left, stack, down, summed),
        matrices(b, right, stack, summed, across),
        stack + down + across,
    )
    product = (matmul(a, b) if summed else a * b).reshape([sizes[letter] for letter in order])
    return product.transpose([order.index(letter) for letter in result])


def part_of(x: Array, letters: str, places: dict[str, Any]) -> Array:
    """A view of x, whose axes have these letters."""
    return x[..., *(places.get(letter, slice(None)) for letter in letters)]


def einsum_in_pieces(subscripts: str, a: Array, b: Array, matmul: Any = np.matmul, most: int = 2**17) -> Array:
    """For windows, of which a BLAS needs a copy. A piece at a time, that copy stays in the cache."""
    left, right, result = subscripts.replace("->", ",").split(",")
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    shape = [sizes[letter] for letter in result]
    most = max(most, 2 * min(b.size, math.prod(shape)))
    if a.size <= most:
        return einsum(
            subscripts, packed_windows(a, [(letter in right, letter in result) for letter in left]), b, matmul
        )
    letter = next(letter for letter in left if sizes[letter] > 1)
    step = max(sizes[letter] * most // a.size, 1)
    total = np.zeros(shape, a.dtype if letter in result else np.float64)
    for first in range(0, sizes[letter], step):
        piece = {letter: slice(first, first + step)}
        factors = part_of(a, left, piece), part_of(b, right, piece)
        part_of(total, result, piece)[...] += einsum_in_pieces(subscripts, *factors, matmul, most)
    return total.astype(a.dtype, copy=False)


def packed_windows(a: Array, roles: list[tuple[bool, bool]]) -> Array:
    """A copy in which axes of one role lie together. Where a window has only short runs, the windows come last."""
    axes = [axis for axis in range(a.ndim) if a.shape[axis] > 1]
    run = math.prod(a.shape[axis] for axis in axes[-2:] if roles[axis] == roles[axes[-1]])
    last = [roles[axis] for axis in (axes[-1:] if run >= 12 and not all(roles[axes[-1]]) else axes[:1])]
    order = sorted(range(a.ndim), key=lambda axis: (not all(roles[axis]), roles[axis] in last))
    return a.transpose(order).copy().transpose(np.argsort(order))


def guard(factor: Array, product: Array) -> Array:
    """A product that is 0 wherever this factor is, even if the other one is infinite or NaN."""
    return np.where(factor == 0, 0, product)


def clamp_index(index: Array, length: int) -> Array:
    return np.fmin(np.fmax(index, 0), length - 1).astype(int)


def onehot(index: Array, length: int, dtype: Any) -> Array:
    return np.equal.outer(index, np.arange(length)).astype(dtype)


def own_row(index: Array) -> Array:
    """The row that each of a batch's indices belongs to."""
    return np.arange(len(index)).reshape((-1,) + (1,) * (index.ndim - 1))


def pick(x: Array, index: Array) -> Array:
    """x[index], for each row."""
    return x[own_row(index), index]


def scatter(parts: Array, index: Any, shape: tuple[int, ...]) -> Array:
    """Zeros, plus each part at its index: the gradient of x[index]."""
    total = np.zeros(shape, parts.dtype)
    np.add.at(total, index, parts)
    return total


def scatter_rows(parts: Array, index: Array, shape: tuple[int, ...]) -> Array:
    """The gradient of `pick`."""
    return scatter(parts, (own_row(index), index), shape)


def spread(part: Array, place: Any, shape: tuple[int, ...]) -> Array:
    """Zeros, with `part` in its place: the gradient of a slice."""
    whole = np.zeros(shape, part.dtype)
    whole[place] = part
    return whole


def windows(x: Array, size: Any, strides: Any = 1, dilations: Any = 1, axis: int = 0) -> Array:
    """A view in which the axes from `axis` on count the windows, and as many new ones count the cells of each."""
    end, steps = axis + len(size), np.array(x.strides[axis : axis + len(size)])
    counts = (x.shape[axis:end] - (np.array(size) - 1) * dilations - 1) // strides + 1
    shape = (*x.shape[:axis], *counts, *size, *x.shape[end:])
    steps = np.concatenate([steps * strides, steps * dilations])
    return np.lib.stride_tricks.as_strided(x, shape, (*x.strides[:axis], *steps, *x.strides[end:]))


def overlap_add(parts: Array, size: Any, strides: Any = 1, dilations: Any = 1, axis: int = 0) -> Array:
    """Zeros, plus each window in its place: the gradient of `windows`."""
    first, after = axis + len(size), axis + 2 * len(size)
    whole = np.zeros((*parts.shape[:axis], *size, *parts.shape[after:]), parts.dtype)
    places = windows(whole, parts.shape[first:after], strides, dilations, axis)
    # No two cells of a window lie on one place, and nor do the windows at one cell. The loop is over the fewer.
    start, stop = min((first, after), (axis, first), key=lambda ends: math.prod(parts.shape[ends[0] : ends[1]]))
    for index in np.ndindex(parts.shape[start:stop]):
        places[(slice(None),) * start + index] += parts[(slice(None),) * start + index]
    return whole


def overlap_add_einsum(
    subscripts: str, a: Array, b: Array, shape: tuple[int, ...], axes: int, matmul: Any = np.matmul, **sliding: Any
) -> Array:
    """overlap_add(einsum(subscripts, a, b)) along so many axes, with one product for each cell of a window."""
    left, right, result = subscripts.replace("->", ",").split(",")
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    cells = result[sliding.get("axis", 0) + axes :][:axes]
    whole, size = np.zeros(shape, a.dtype), [sizes[letter] for letter in cells]
    places = windows(whole, size, **sliding).reshape([sizes[letter] for letter in result])
    for_one = subscripts.translate(dict.fromkeys(map(ord, cells)))
    has_sum = any(sizes[letter] > 1 for letter in left if letter not in result)
    for cell in np.ndindex(*size):
        at = dict(zip(cells, cell, strict=True))
        x, y = np.asarray(part_of(a, left, at), order="C"), np.asarray(part_of(b, right, at), order="C")
        part_of(places, result, at)[...] += einsum(for_one, x, y, matmul) if has_sum else np.einsum(for_one, x, y)
    return whole


def total_by_index(parts: Array, index: Array) -> Array:
    """For each part, the sum of all the parts that have its index."""
    distinct, which = np.unique(index.ravel(), return_inverse=True)
    flat = parts.reshape(index.size, -1)
    width = flat.shape[1]
    totals = np.zeros(len(distinct) * width, parts.dtype)
    np.add.at(totals, (which[:, None] * width + np.arange(width)).ravel(), flat.ravel())
    return totals.reshape(-1, width)[which].reshape(parts.shape)


class SomeRows(NamedTuple):
    """New values for some rows of an array, whose others stay as they are."""

    at: Array
    values: Array


def alias_table(p: Array, slots: int) -> Array:
    """For each of so many equally likely slots: the chance of its own class, and the class that it gives otherwise."""
    if not (p.min() >= 0 and 0 < p.sum() < np.inf):
        raise DataError("the probabilities of a categorical draw must be finite, not negative, and not all 0")
    own = (np.pad(p.astype(float), (0, slots - len(p))) * (slots / p.sum(dtype=float))).tolist()
    other = [int(p.argmax())] * slots
    short = [slot for slot in range(slots) if own[slot] < 1]
    spare = [slot for slot in range(slots) if own[slot] >= 1]
    while short and spare:
        slot, donor = short.pop(), spare[-1]
        other[slot] = donor
        own[donor] -= 1 - own[slot]
        if own[donor] < 1:
            short.append(spare.pop())
    return np.array([own, other])
