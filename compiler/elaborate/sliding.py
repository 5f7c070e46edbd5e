"""`windows` and `overlap_add`."""

from backpass.compiler.diagnostics import Mistake
from backpass.compiler.elaborate import checks
from backpass.compiler.elaborate.checks import integers, mismatch
from backpass.compiler.ir import windows as ir
from backpass.compiler.ir.node import Node


def _for_each_axis(steps: Node | None, what: str, axes: int) -> list[int]:
    numbers = [1] if steps is None else integers(steps, what)
    if len(numbers) not in (1, axes):
        raise Mistake(f"{what} must be a number, or a list of {axes}, but it is {numbers}")
    if min(numbers) < 1:
        raise Mistake(f"{what} must be at least 1, but it is {min(numbers)}")
    return numbers * (axes // len(numbers))


def _sizes(size: Node, x: Node, most_axes: int) -> list[int]:
    if not 0 < size.size <= most_axes:
        raise mismatch(f"{x.type_text} has too few axes for the size {integers(size, 'a size')}", x)
    return _for_each_axis(size, "a size", size.size)


def windows(x: Node, size: Node, stride: Node | None = None, dilation: Node | None = None) -> Node:
    sizes = _sizes(size, x, x.rank)
    strides, dilations = (
        _for_each_axis(stride, "'stride'", len(sizes)),
        _for_each_axis(dilation, "'dilation'", len(sizes)),
    )
    spans = list(map(ir.span, sizes, dilations))
    if any(span > length for span, length in zip(spans, x.shape, strict=False)):
        dilated = f", which spans {spans} when dilated," * (spans != sizes)
        raise mismatch(f"a window of {sizes}{dilated} does not fit in {list(x.shape)}", x)
    result = ir.windows(x, sizes, strides, dilations)
    checks.checked_shape(result.shape)
    return result


def overlap_add(parts: Node, size: Node, stride: Node | None = None, dilation: Node | None = None) -> Node:
    lengths = _sizes(size, parts, parts.rank // 2)
    axes = len(lengths)
    strides, dilations = _for_each_axis(stride, "'stride'", axes), _for_each_axis(dilation, "'dilation'", axes)
    result = ir.overlap_add(parts, lengths, strides, dilations)
    checks.checked_shape(result.shape)
    cells = parts.shape[axes : 2 * axes]
    if (fitting := ir.windows(result, cells, strides, dilations).shape[:axes]) != parts.shape[:axes]:
        found = f"{lengths} has room for {[max(count, 0) for count in fitting]} windows of {list(cells)}"
        raise mismatch(f"{found}, but overlap_add is given {list(parts.shape[:axes])}", parts)
    return result
