"""Turns elaborated values into the forward graph of one mode: training in some stage, or not training."""

from collections.abc import Mapping
from functools import reduce as fold

from backpass.compiler.diagnostics import Mistake
from backpass.compiler.energy.precisions import showing_precisions
from backpass.compiler.energy.queries import Chains, Queries
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Query
from backpass.compiler.ir.leaves import Blank, constant
from backpass.compiler.ir.loops import in_all_rounds
from backpass.compiler.ir.node import BINARY, REAL, Node, Op, topological
from backpass.compiler.ir.program import Program
from backpass.compiler.ir.reductions import Derivative, Watch
from backpass.compiler.passes.differentiate import differentiate
from backpass.compiler.passes.fold import fold_small
from backpass.compiler.passes.hoist import HOIST
from backpass.compiler.passes.rewrite import Rewriter
from backpass.compiler.passes.simplify import TIDY, neutral_elements
from backpass.compiler.passes.stabilise import STABILISE

# Together, so that a softmax in a loop meets the logarithm that is taken of it outside.
FORMS = (*HOIST, *STABILISE)


def watched_values(program: Program) -> dict[Node, Op]:
    """What each `grad` varies or holds, which also stays protected inside the `grad`s that it differentiates again."""
    derivatives = [node for node in topological(program.roots) if isinstance(node.op, Derivative)]
    numbers = {x: number for number, x in enumerate(x for node in derivatives for x in node.args[1:])}
    around: dict[Node, set[int]] = {x: set() for x in numbers}
    for outer in derivatives:
        for inner in topological([outer]):
            if isinstance(inner.op, Derivative):
                around[inner.args[1]].update(numbers[x] for x in outer.args[1:])
    return {x: Watch(number, frozenset(around[x])) for x, number in numbers.items()}


class Forward:
    def __init__(
        self, program: Program, watched: Mapping[Node, Op], switches: Mapping[Blank, Node], chains: Chains | None = None
    ) -> None:
        """Switches that are not given are off, and only training has `chains`."""
        self.switches, self.queries = switches, Queries(chains)
        self.has_real_units = any(g.kind == REAL for energy in program.energies.values() for g in energy.groups)
        self.passes = [Rewriter(self._set_switch, _without_identity, neutral_elements, *FORMS, wrap=watched)]
        if program.energies:
            self.passes += [Rewriter(self.queries), Rewriter(*FORMS)]
        if watched:
            # With the watches gone, formulas that ran through one can be made stable too.
            self.passes += [Rewriter(_derivative), Rewriter(_without_watch, *FORMS)]
        self.passes.append(Rewriter(fold_small, *TIDY))

    def __call__(self, node: Node) -> Node:
        return self.resting_on(node, self._rewritten(node))

    def resting_on(self, source: Node, result: Node) -> Node:
        """A finished value, made NaN wherever a query behind the elaborated `source` meets a bad precision."""
        if not self.has_real_units:
            return result
        graph, answer, precisions = self.passes[0](source), self.passes[1], []
        for node in topological([graph]):
            if isinstance(node.op, Query):
                found = self.queries.precisions[node.op, tuple(map(answer, node.args))]
                precisions += [self._rewritten(in_all_rounds(each, node, [graph]), 1) for each in found]
        return self.passes[-1](showing_precisions(result, precisions))

    def _rewritten(self, node: Node, first_pass: int = 0) -> Node:
        for rewrite in self.passes[first_pass:]:
            node = rewrite(node)
        return node

    def _set_switch(self, node: Node) -> Node | None:
        if isinstance(node.op, Blank) and node.kind == BINARY:
            return self.switches.get(node.op) or constant(0, BINARY)
        return None


def _without_identity(node: Node) -> Node | None:
    return node.args[0] if node.op is ew.identity else None


def _without_watch(node: Node) -> Node | None:
    return node.args[0] if isinstance(node.op, Watch) else None


def _derivative(node: Node) -> Node | None:
    if not isinstance(node.op, Derivative):
        return None
    own = node.args[1].op
    assert isinstance(own, Watch)

    def without_other_watches(part: Node) -> Node | None:
        return part.args[0] if isinstance(part.op, Watch) and part.op.number not in own.needs else None

    stabilise = Rewriter(without_other_watches, *STABILISE)
    # Nothing under x is differentiated. Copying it would cost a chain of grads the square of its length.
    stabilise.done[node.args[1]] = node.args[1]
    u, x, *fixed = map(stabilise, node.args)
    graph, held = topological([u]), {each.op for each in fixed}
    # An inner grad may have left copies of a watch.
    copies = [part for part in graph if part.op == x.op]
    try:
        parts = differentiate(u, copies, u.batched, {part for part in graph if part.op in held})
    except Mistake as mistake:
        mistake.span = node.origin.span if node.origin else None
        raise
    return fold(ew.add, parts.values()) if parts else constant(0)
