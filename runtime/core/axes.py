"""Which shapes a row may be given in."""

import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise, permutations
from operator import mul

from backpass.base.errors import DataError

MOST_ORDERS = 720


def axis_orders(rank: int) -> Iterator[tuple[int, ...]]:
    """The ways to transpose a row, with the one that changes nothing first."""
    return islice(permutations(range(rank)), MOST_ORDERS)


def regroups(row: Sequence[int], declared: Sequence[int]) -> bool:
    """Whether one shape becomes the other by merging and splitting neighbouring axes. Their sizes are equal."""
    ours, theirs = ([length for length in shape if length != 1] for shape in (row, declared))
    if sorted(ours) == sorted(theirs):  # (64, 8, 8) could be regrouped as (8, 8, 64), but is surely its transpose
        return ours == theirs
    our_ends, their_ends = ({1, *accumulate(shape, mul)} for shape in (ours, theirs))
    return not any(
        all(any(first < end < last for end in ends) for ends in (our_ends, their_ends))
        for first, last in pairwise(sorted(our_ends & their_ends))
    )


def require_axes_in_order(what: str, row: tuple[int, ...], declared: tuple[int, ...]) -> None:
    if row == declared or math.prod(row) != math.prod(declared) or regroups(row, declared):
        return
    turned = {order: tuple(row[axis] for axis in order) for order in axis_orders(len(row))}
    fitting = [order for order, shape in turned.items() if regroups(shape, declared)]
    advice = "reshape the array yourself if its values are in the right order"
    if fitting:
        order = min(fitting, key=lambda order: turned[order] != declared)
        advice = f"give array.transpose{(0, *(axis + 1 for axis in order))}, or {advice}"
    raise DataError(f"{what}, but its rows have the shape {row}, whose axes would be scrambled; {advice}")
