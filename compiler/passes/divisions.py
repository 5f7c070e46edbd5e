"""NumPy's `//` and `%`, for the back ends that have only C's `fmod`."""

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.node import Node


def through_fmod(node: Node) -> Node | None:
    """floor(a / b) would not do: 1 / 0.1 rounds up to 10, though 0.1 goes into 1 only 9 times."""
    if node.op not in (ew.floor_divide, ew.remainder):
        return None
    a, b = node.args
    rest = ew.fmod(a, b)
    has_other_sign = ew.lt(ew.mul(rest, ew.sign(b)), 0)
    if node.op is ew.remainder:
        return ew.where(has_other_sign, ew.add(rest, b), ew.where(ew.eq(rest, 0), ew.mul(ew.sign(b), 0), rest))
    nearly_whole = ew.sub(ew.div(ew.sub(a, rest), b), has_other_sign)
    whole = ew.add(ew.floor(nearly_whole), ew.gt(ew.sub(nearly_whole, ew.floor(nearly_whole)), 0.5))
    # A zero has the sign of the plain quotient.
    return ew.where(ew.eq(b, 0), ew.div(a, b), ew.where(ew.eq(whole, 0), ew.mul(ew.div(a, b), 0), whole))
