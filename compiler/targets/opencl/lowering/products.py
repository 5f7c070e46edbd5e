"""Two products that are only added become one, over the terms of both, so that neither result reaches memory alone."""

import math

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.movement import concat, reshape, transpose
from backpass.compiler.ir.node import BINARY, Node, stamp, topological, users_of
from backpass.compiler.ir.reductions import Contract, contract

#: An operand, with its letters.
Factor = tuple[Node, str]
AXES, TERMS = "abcdefgh", "z"


def joined_sums(results: list[Node], rows: int) -> list[Node]:
    """Where packing the operands moves less memory than that result would."""
    nodes, new = topological(results), dict[Node, Node]()
    users = users_of(nodes)
    for node in nodes:
        new[node] = node.with_args(new[arg] for arg in node.args) if node.args else node
        is_sum = node.op in (ew.add, ew.sub) and all(len(users[arg]) == 1 for arg in node.args)
        if is_sum and (joined := _joined(new[node], rows)):
            new[node] = stamp(joined, node.origin)
            joined.name, joined.hint = node.name, node.hint
    return [new[result] for result in results]


def _joined(total: Node, rows: int) -> Node | None:
    first, second = total.args
    if not (isinstance(one := first.op, Contract) and isinstance(other := second.op, Contract)):
        return None
    if one.over_rows != other.over_rows or {first.shape, second.shape} != {total.shape}:
        return None
    moved = sum(arg.size * (rows if arg.batched else 1) for arg in (*first.args, *second.args))
    if moved > total.size * (rows if total.batched else 1):
        return None
    ours, theirs = _factors(first, one), _factors(second, other)
    if [(x.batched, letters) for x, letters in ours] != [(x.batched, letters) for x, letters in theirs]:
        return None
    if total.op is ew.sub:  # the sign goes where it spoils no operand of zeros and ones, and costs least
        signed = min((0, 1), key=lambda side: (theirs[side][0].kind == BINARY, theirs[side][0].size))
        theirs[signed] = ew.neg(theirs[signed][0]), theirs[signed][1]
    left, right = ((concat([a, b], 0), letters) for (a, letters), (b, _) in zip(ours, theirs, strict=True))
    return contract(*left, *right, AXES[: total.rank], one.over_rows)


def _factors(product: Node, op: Contract) -> list[Factor]:
    """Each with its terms as one first axis, and the result's axes lettered in order."""
    summed, factors = [letter for letter in op.left if letter not in op.result], []
    for x, letters in zip(product.args, (op.left, op.right), strict=True):
        kept = [letter for letter in op.result if letter in letters]
        turned = transpose(x, [letters.index(letter) for letter in (*summed, *kept)])
        shape = [math.prod(turned.shape[: len(summed)]), *turned.shape[len(summed) :]]
        factors.append((reshape(turned, shape), TERMS + "".join(AXES[op.result.index(letter)] for letter in kept)))
    return sorted(factors, key=lambda factor: factor[1])
