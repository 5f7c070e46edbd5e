"""Decides which values are recomputed where they are used, which share a loop, and which reach memory."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import groupby

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Variable
from backpass.compiler.ir.loops import Carried, Item, Loop, Loops, Result
from backpass.compiler.ir.movement import Indexed, MaskedView, Reshape, Scatter, View
from backpass.compiler.ir.node import Node, Op, topological, users_of
from backpass.compiler.ir.reductions import Contract, Reduce
from backpass.compiler.targets.opencl.lowering.primitives import (
    Copy,
    Record,
    copy,
    destination,
    is_exchanged,
    overlaps,
    squeezed,
)
from backpass.compiler.targets.opencl.phases.expressions import is_immediate
from backpass.compiler.targets.opencl.phases.phase import REDUCTIONS, Phase, traced

DEEPEST_INLINING = 32
LEVELS_PER_EXCHANGE = 2**32


@dataclass(eq=False)
class _Draft:
    """A phase, while values may still join it."""

    order: tuple[int, ...]  # every draft that this one reads has a lower one
    loop: Loop | None
    nodes: list[Node] = field(default_factory=list)
    reads: dict[Node, bool] = field(default_factory=dict)  # and whether only at the element being computed


def fuse(results: list[Node], most_rows: int | None) -> list[Phase]:
    """Phases, in an order in which they can run."""
    grouping = _Grouping(_placed(topological(results)))
    grouping.add_all(Loops(results))
    drafts = _with_safe_writes(sorted(grouping.phases, key=lambda draft: draft.order), None)
    kept = {node for draft in drafts for node in (*draft.reads, *filter(_is_result, draft.nodes))}
    return [traced(draft.nodes, kept, draft.reads, draft.loop, most_rows) for draft in drafts]


def _is_result(node: Node) -> bool:
    return destination(node) is not None or (isinstance(node.op, Copy) and node.op.output is not None)


def _domain(node: Node) -> Hashable:
    return node.batched, squeezed(node.shape)


def _placed(nodes: list[Node]) -> set[Node]:
    """The values that belong to one phase. Any other is worked out inside its only user, each element once."""
    users = users_of(nodes)
    repeated: set[Node] = set()
    views = {node for node in nodes if isinstance(node.op, View)}
    operands: set[Node] = set()  # that only products read
    for node in reversed(nodes):
        if users[node] and all(isinstance(user.op, Contract) or _passes_on(user, operands) for user in users[node]):
            operands.add(node)
            views |= {node} if isinstance(node.op, MaskedView) else set()
        if _is_cheaper_again(node, users) and all(isinstance(user.op, ew.Elementwise | Reduce) for user in users[node]):
            views.add(node)
        if len(users[node]) > 1 or any(
            _rereads(user, node)
            or (user in repeated and user in views)
            or (user.loops - node.loops and not (isinstance(user.op, Item) and isinstance(node.op, MaskedView)))
            for user in users[node]
        ):
            repeated.add(node)
    placed: set[Node] = set()
    depth: dict[Node, int] = {}
    for node in nodes:
        depth[node] = 1 + max((depth[arg] for arg in node.args if arg not in placed), default=0)
        kept_anyway = isinstance(node.op, (*REDUCTIONS, Copy, Result)) or depth[node] > DEEPEST_INLINING
        if node.args and (kept_anyway or (node in repeated and node not in views)):
            placed.add(node)
    return placed


def _is_cheaper_again(node: Node, users: Mapping[Node, list[Node]]) -> bool:
    """One quick operation between a value that is kept anyway and a far smaller one, such as its mean or its peak."""
    if node.op not in (ew.add, ew.sub, ew.mul, ew.eq) or not node.batched:
        return False
    large, small = sorted(node.args, key=lambda arg: (arg.batched, arg.size), reverse=True)
    is_kept = (len(users[large]) > 1 or overlaps(large)) and large.shape == node.shape and bool(large.args)
    return is_kept and len(squeezed(small.shape)) < len(squeezed(node.shape)) > 1


def _passes_on(user: Node, operands: set[Node]) -> bool:
    """Padding under windows that overlap is stored: a halo of zeros costs less than a test for each term."""
    return user in operands and isinstance(user.op, View) and not (isinstance(user.op, Indexed) or overlaps(user))


def _rereads(user: Node, node: Node) -> bool:
    if isinstance(user.op, Contract) or (isinstance(user.op, Indexed) and node is user.args[-1]):
        return True
    if overlaps(user):
        return True
    if isinstance(user.op, MaskedView) and user.shape[-1:] == node.shape[-1:] and user.batched == node.batched:
        return False  # each element has one place, and no vector is cut
    over_batch = user.batched or isinstance(user.op, REDUCTIONS) and any(arg.batched for arg in user.args)
    return (over_batch and not node.batched) or (user.size > node.size and not isinstance(user.op, REDUCTIONS))


class _Grouping:
    def __init__(self, placed: set[Node]) -> None:
        self.placed = placed
        self.phases: list[_Draft] = []
        self.phase_of: dict[Node, _Draft] = {}
        self.siblings: dict[Hashable, _Draft] = {}
        self.loop: Loop | None = None
        self.loop_order: tuple[int, ...] = ()
        self.ends: dict[Loop, _Draft] = {}
        self.writers: dict[Op | None, _Draft] = {}

    def add_all(self, graph: Loops) -> None:
        for node in graph:
            if loop := graph.ending_in(node):
                self.phase_of[node] = self.ends.get(loop) or self._add_loop(loop)
            else:
                self.add(node)

    def _add_loop(self, loop: Loop) -> _Draft:
        """A loop's phases stay together, after all so far."""
        outer = self.loop_order
        level = max((phase.order[len(outer)] + 1 for phase in self.phases if self._is_within(phase)), default=0)
        self.loop, self.loop_order = loop, (*outer, level, len(self.phases))
        self.add_all(loop.body)
        self.loop, self.loop_order, self.ends[loop] = loop.outer, outer, self.phases[-1]
        return self.phases[-1]

    def _is_within(self, phase: _Draft) -> bool:
        return phase.order[: len(self.loop_order)] == self.loop_order

    def add(self, node: Node) -> None:
        if node not in self.placed:
            return
        reads = self._reads(node)
        phase = self._home(node, reads)
        phase.nodes.append(node)
        self.phase_of[node] = self.writers[destination(node)] = phase
        for source, in_step in reads.items():
            if self.phase_of.get(source) is not phase:
                phase.reads[source] = in_step and phase.reads.get(source, True)

    def _reads(self, root: Node) -> dict[Node, bool]:
        reads: dict[Node, bool] = {}
        stack = [(root, not isinstance(root.op, REDUCTIONS))]
        while stack:
            node, in_step = stack.pop()
            in_step = in_step and _domain(node) == _domain(root)
            if node is not root and (node in self.placed or not node.args):
                if not is_immediate(node):
                    reads[node] = in_step and reads.get(node, True)
            else:
                in_step = in_step and (isinstance(node.op, Reshape) or not isinstance(node.op, View | MaskedView))
                stack += [(arg, in_step) for arg in reversed(node.args)]
        return reads

    def _home(self, node: Node, reads: dict[Node, bool]) -> _Draft:
        # A round's old value is recorded where its new one is written.
        if isinstance(destination(node), Record) and self.loop and node.args[0].op in self.loop.first:
            return self.writers[node.args[0].op]
        latest = max((self.phase_of[n] for n in reads if n in self.phase_of), key=lambda p: p.order, default=None)
        latest = None if latest and not self._is_within(latest) else latest
        level = latest.order[len(self.loop_order)] + 1 if latest else 0
        # What reads a sum over the ranks comes after all that can do without it, so one exchange serves many sums.
        rounds = [self.phase_of[n].order[0] // LEVELS_PER_EXCHANGE + 1 for n in reads if is_exchanged(n)]
        if not self.loop and (after := max(rounds, default=0) * LEVELS_PER_EXCHANGE) > level:
            latest, level = None, after
        if isinstance(node.op, REDUCTIONS):
            return self._new(level)
        # An epilogue: all else that it reads is ready before the latest phase starts.
        open_ended = latest and latest.loop is self.loop and not isinstance(latest.nodes[0].op, Scatter)
        own = [in_step and not is_exchanged(n) for n, in_step in reads.items() if self.phase_of.get(n) is latest]
        if latest and open_ended and all(own):
            return latest
        # Values that are ready at the same time share a loop if they read the same array, or are mere scalars.
        # So do those of a round, such as a cell's gates, which are few and are soon combined.
        is_small = self.loop or not squeezed(node.shape)
        shared: list[Node | None] = [None] if is_small else [n for n, in_step in reads.items() if in_step]
        keys = [(self.loop, level, _domain(node), source) for source in shared]
        phase = next((self.siblings[key] for key in keys if key in self.siblings), None) or self._new(level)
        self.siblings |= dict.fromkeys(keys, phase)
        return phase

    def _new(self, level: int) -> _Draft:
        self.phases.append(_Draft((*self.loop_order, level, len(self.phases)), self.loop))
        return self.phases[-1]


def _with_safe_writes(drafts: list[_Draft], loop: Loop | None) -> list[_Draft]:
    """A variable, or what a loop carries, is overwritten in place if nothing reads the old value later, and through a
    temporary otherwise."""
    depth, phases = len(loop.nest) if loop else 0, list[_Draft]()
    for inner, run in groupby(drafts, lambda draft: draft.loop.nest[depth : depth + 1] if draft.loop else ()):
        together = list(run)
        phases += _with_safe_writes(together, *inner) if inner else together
    needed = {node for phase in phases for node in phase.reads}

    def is_ours(op: Op | None) -> bool:
        return op in loop.first if loop else isinstance(op, Variable)

    def can_wait(phase: _Draft) -> bool:
        feeds_loop = any(isinstance(into := destination(node), Carried) and not is_ours(into) for node in phase.nodes)
        return phase.loop is loop and not (feeds_loop or any(node in needed for node in phase.nodes))

    # Rows are put in a table last of all: there is no temporary that they could go through.
    phases = sorted(
        phases,
        key=lambda phase: (
            can_wait(phase),
            not isinstance(phase.nodes[0].op, Copy) and bool(destination(phase.nodes[0])),
        ),
    )
    last_reader: dict[Op, tuple[int, bool]] = {}
    for position, phase in enumerate(phases):
        last_reader |= {node.op: (position, in_step) for node, in_step in phase.reads.items() if is_ours(node.op)}
    late: list[_Draft] = []
    for position, phase in enumerate(phases):
        for slot, node in enumerate(phase.nodes):
            if isinstance(node.op, Copy) and node.op.into and is_ours(node.op.into):
                reader, in_step = last_reader.get(node.op.into, (-1, True))
                if reader > position or (reader == position and not in_step):
                    phase.nodes[slot] = temporary = copy(node.args[0], Copy(for_each_row=node.batched))
                    late.append(_Draft((), phase.loop, [node.with_args([temporary])], {temporary: True}))
    return phases + late
