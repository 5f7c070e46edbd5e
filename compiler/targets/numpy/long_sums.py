"""NumPy adds in pairs only along an array's innermost axis, and a BLAS in no promised way, so long sums get help."""

from collections.abc import Sequence

from backpass.compiler.ir.movement import Broadcast, Reshape, Slice, Transpose
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.python_code import Binds, Code, axes_code, call, infix
from backpass.compiler.ir.reductions import BatchMean, Contract, Reduce
from backpass.compiler.ir.sums import LONGEST_PLAIN_SUM, terms_of
from backpass.compiler.targets.numpy.windows import OverlapAddOfProduct, are_windows, product_of_windows

LONGEST_PLAIN_PRODUCT = 2 * LONGEST_PLAIN_SUM  # a BLAS keeps several totals
LONGEST_SHORT_AXIS = 8
UFUNCS = {"sum": "np.add", "max": "np.maximum", "min": "np.minimum"}


def _has_gaps(x: Node) -> bool:
    """Whether it may be an array that no BLAS takes, and whose terms NumPy then adds one by one."""
    while isinstance(x.op, Reshape | Transpose):
        x = x.args[0]
    return isinstance(x.op, Slice | Broadcast)


def _is_slow_at_once(node: Node, op: Reduce) -> bool:
    """NumPy's inner loop would be short: over several axes before the last, or over the cells of a window."""
    [x], lengths = node.args, [node.args[0].shape[axis] for axis in op.axes]
    if op.how not in UFUNCS or (op.how == "sum" and sum(lengths) > LONGEST_PLAIN_SUM):
        return False
    if op.axes[-1] < x.rank - 1:
        return len(lengths) > 1
    return max(lengths) <= LONGEST_SHORT_AXIS and (are_windows(x) or (len(lengths) > 1 and node.rank > 1))


def numpy_form(node: Node, args: Sequence[Code], rows: int) -> Code:
    """The primitive's own, unless it adds too many terms in a batch of so many rows."""
    op = node.op
    match op:
        case Reduce(how, axes) if _is_slow_at_once(node, op):
            return call("axis_by_axis", UFUNCS[how], args[0], tuple(axis + node.batched for axis in axes))
        case Contract() if any(map(are_windows, node.args)):
            return product_of_windows(node, op, args, ["long_product"] * (terms_of(node, rows) > LONGEST_PLAIN_PRODUCT))
        case OverlapAddOfProduct() if op.terms > LONGEST_PLAIN_PRODUCT:
            return op.numpy(node, args, "long_product")
    by_blas = isinstance(op, Contract) and not any(map(_has_gaps, node.args))
    if terms_of(node, rows) <= (LONGEST_PLAIN_PRODUCT if by_blas else LONGEST_PLAIN_SUM):
        return op.numpy(node, args)
    match op:
        case Reduce("sum", axes):
            return call("long_sum", args[0], axis=axes_code(axes, node.batched))
        case BatchMean():
            return infix(call("long_sum", args[0], axis=0), "/", Code("rows"), Binds.PRODUCT)
        case Contract():
            return op.numpy(node, args, "long_product")
    return call("real", op.numpy(node, [call("np.float64", args[0]), *args[1:]]))
