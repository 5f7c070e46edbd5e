"""Makes a training step into one that each rank runs on its own part of the batch.

Rows meet only in `batch_mean`, so each of those becomes a mean over the ranks as well. All that follows from it, such
as `clip` and the optimizer, is then the same on every rank.
"""

from dataclasses import replace

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.exchange import Exchange, exchange
from backpass.compiler.ir.leaves import Counter, counter
from backpass.compiler.ir.movement import Reshape, Slice, Transpose, concat, reshape
from backpass.compiler.ir.node import Node, stamp, topological, users_of
from backpass.compiler.ir.program import Routine
from backpass.compiler.ir.reductions import BatchMean
from backpass.compiler.passes.hoist import HOIST
from backpass.compiler.passes.rewrite import Rewriter


def split_batch(step: Routine, ranks: int) -> Routine:
    """For a step that is not yet simplified, in which no product or scatter has taken over a mean."""
    step = step.rewritten(Rewriter(*HOIST))  # so that no gradient is exchanged in each round
    nodes = topological(step.roots)
    partial, new = _partial_means(nodes, set(step.roots)), dict[Node, Node]()
    own_rows, all_rows = counter("own_rows"), counter("all_rows")
    for node in nodes:
        new[node] = all_rows if node.op == Counter("rows") else node.with_args(new[arg] for arg in node.args)
        if partial.get(node):
            # A rank with no rows of its own runs one of another's, which must count for nothing.
            total = exchange(stamp(ew.where(ew.gt(own_rows, 0), ew.mul(new[node], own_rows), 0), node.origin))
            new[node] = stamp(ew.div(total, all_rows), node.origin)
    assert step.batch
    return replace(step.rewritten(new.__getitem__), batch=-(-step.batch // ranks))


def _partial_means(nodes: list[Node], roots: set[Node]) -> dict[Node, bool]:
    """The values that are means over one rank's rows, and whether each is exchanged.

    Sums of them are taken first, so a weight that is used many times has one gradient to exchange.
    """
    users, partial, waits = users_of(nodes), dict[Node, bool](), dict[Node, int]()
    for node in nodes:
        is_linear = node.op in (ew.add, ew.sub, ew.neg) or isinstance(node.op, Reshape | Transpose)
        terms = [
            arg
            for arg in node.args
            if is_linear and not node.batched and arg in partial
            if users[arg] == [node] and arg not in roots and arg.size == node.size
        ]
        waits[node] = max((waits[arg] + (arg in partial and arg not in terms) for arg in node.args), default=0)
        if isinstance(node.op, BatchMean):
            partial[node] = True
        elif terms and waits[node] == max(waits[term] for term in terms):  # else it would cost one more round
            partial |= dict.fromkeys(terms, False) | {node: True}
    return partial


def pack_exchanges(routine: Routine) -> Routine:
    """Joins the exchanges that do not wait for each other into one. Kernels do that by their layout in memory."""
    waits: dict[Node, int] = {}
    rounds: dict[int, list[Node]] = {}
    for node in topological(routine.roots):
        waits[node] = max((waits[arg] + isinstance(arg.op, Exchange) for arg in node.args), default=0)
        if isinstance(node.op, Exchange) and not node.loops:
            rounds.setdefault(waits[node], []).append(node)
    new: dict[Node, Node] = {}

    def rebuilt(root: Node) -> Node:
        for node in topological([root], skip=new):
            new[node] = node.with_args(new[arg] for arg in node.args)
        return new[root]

    for _, together in sorted(rounds.items()):
        packed, start = exchange(concat([reshape(rebuilt(node.args[0]), [node.size]) for node in together], 0)), 0
        for node in together:
            piece = Node(Slice(0, range(start, start + node.size)), (packed,), (node.size,))
            new[node], start = reshape(piece, node.shape), start + node.size
    return routine.rewritten(rebuilt) if rounds else routine
