"""Decides which values are recomputed where they are used, which share a loop, and which reach memory."""

from collections.abc import Hashable
from itertools import groupby

from backpass.compiler.ir.leaves import Constant, Counter, Variable
from backpass.compiler.ir.loops import Carried, Final, Iteration, Loop, Loops
from backpass.compiler.ir.movement import Indexed, Reshape, View
from backpass.compiler.ir.node import Node, Op, topological, users_of
from backpass.compiler.ir.reductions import Contract
from backpass.compiler.opencl_target.phase import REDUCTIONS, Phase, reduction_of
from backpass.compiler.opencl_target.primitives import Copy, copy, destination, is_exchanged, squeezed

DEEPEST_INLINING = 32
LEVELS_PER_EXCHANGE = 2**32


def fuse(results: list[Node]) -> list[Phase]:
    """Phases, in an order in which they can run."""
    nodes = topological(results)
    loops = Loops(nodes)
    grouping = _Grouping(_placed(nodes, loops))
    for node in loops.outer_order(results):
        if loop := loops.ending_in(node):
            grouping.add_loop(loop, node)
        else:
            grouping.add(node)
    phases: list[Phase] = []
    for loop, run in groupby(sorted(grouping.phases, key=lambda phase: phase.order), lambda phase: phase.loop):
        together = list(run)
        phases += _with_safe_writes(together, Carried) if loop else together
    phases = _with_safe_writes(phases, Variable)
    read = {node for phase in phases for node in phase.reads}
    for phase in phases:
        phase.stores = [node for node in phase.nodes if node in read or _is_result(node)]
    return phases


def _is_result(node: Node) -> bool:
    return destination(node) is not None or (isinstance(node.op, Copy) and node.op.output is not None)


def _domain(node: Node) -> Hashable:
    return node.batched, squeezed(node.shape)


def is_immediate(node: Node) -> bool:
    """A number that is at hand without a load."""
    return isinstance(node.op, Counter | Iteration) or (isinstance(node.op, Constant) and not node.shape)


def _placed(nodes: list[Node], loops: Loops) -> set[Node]:
    """The values that belong to one phase. Any other is worked out inside its only user, each element once."""
    users = users_of(nodes)
    repeated: set[Node] = set()
    for node in reversed(nodes):
        if len(users[node]) > 1 or any(
            _rereads(user, node)
            or (user in repeated and _is_view(user))
            or (user in loops.inside and node not in loops.inside)
            for user in users[node]
        ):
            repeated.add(node)
    placed: set[Node] = set()
    depth: dict[Node, int] = {}
    for node in nodes:
        depth[node] = 1 + max((depth[arg] for arg in node.args if arg not in placed), default=0)
        kept_anyway = isinstance(node.op, (*REDUCTIONS, Copy, Final)) or depth[node] > DEEPEST_INLINING
        if node.args and (kept_anyway or (node in repeated and not _is_view(node))):
            placed.add(node)
    return placed


def _is_view(node: Node) -> bool:
    return isinstance(node.op, View)


def _rereads(user: Node, node: Node) -> bool:
    if isinstance(user.op, Contract) or (isinstance(user.op, Indexed) and node is user.args[-1]):
        return True
    over_batch = user.batched or isinstance(user.op, REDUCTIONS) and any(arg.batched for arg in user.args)
    return (over_batch and not node.batched) or (user.size > node.size and not isinstance(user.op, REDUCTIONS))


class _Grouping:
    def __init__(self, placed: set[Node]) -> None:
        self.placed = placed
        self.phases: list[Phase] = []
        self.phase_of: dict[Node, Phase] = {}
        self.siblings: dict[Hashable, Phase] = {}
        self.loop: Loop | None = None
        self.loop_order: tuple[int, ...] = ()
        self.ends: dict[Loop, Phase] = {}

    def add_loop(self, loop: Loop, final: Node) -> None:
        """A loop's phases stay together, after all so far."""
        if loop not in self.ends:
            self.loop, self.loop_order = loop, (max(phase.order[0] for phase in self.phases) + 1, len(self.phases))
            for node in loop.body:
                self.add(node)
            self.loop, self.loop_order, self.ends[loop] = None, (), self.phases[-1]
        self.phase_of[final] = self.ends[loop]

    def add(self, node: Node) -> None:
        if node not in self.placed:
            return
        reads = self._reads(node)
        phase = self._home(node, reads)
        phase.nodes.append(node)
        self.phase_of[node] = phase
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
                in_step = in_step and (isinstance(node.op, Reshape) or not _is_view(node))
                stack += [(arg, in_step) for arg in reversed(node.args)]
        return reads

    def _home(self, node: Node, reads: dict[Node, bool]) -> Phase:
        latest = max((self.phase_of[n] for n in reads if n in self.phase_of), key=lambda p: p.order, default=None)
        latest = None if latest and self.loop and latest.loop is not self.loop else latest
        level = latest.order[len(self.loop_order)] + 1 if latest else 0
        # What reads a sum over the ranks comes after all that can do without it, so one exchange serves many sums.
        rounds = [self.phase_of[n].order[0] // LEVELS_PER_EXCHANGE + 1 for n in reads if is_exchanged(n)]
        if not self.loop and (after := max(rounds, default=0) * LEVELS_PER_EXCHANGE) > level:
            latest, level = None, after
        if isinstance(node.op, REDUCTIONS):
            return self._new(node, level)
        # An epilogue: all else that it reads is ready before the latest phase starts.
        open_ended = latest and latest.loop is self.loop and not (latest.reduction and latest.reduction.is_scatter)
        if latest and open_ended and all(in_step for n, in_step in reads.items() if self.phase_of.get(n) is latest):
            return latest
        # Values that are ready at the same time share a loop if they read the same array, or are mere scalars.
        shared: list[Node | None] = [n for n, in_step in reads.items() if in_step] if squeezed(node.shape) else [None]
        keys = [(self.loop, level, _domain(node), source) for source in shared]
        phase = next((self.siblings[key] for key in keys if key in self.siblings), None) or self._new(node, level)
        self.siblings |= dict.fromkeys(keys, phase)
        return phase

    def _new(self, node: Node, level: int) -> Phase:
        reduction = reduction_of(node) if isinstance(node.op, REDUCTIONS) else None
        order = (*self.loop_order, level, len(self.phases))
        self.phases.append(Phase(node.batched, squeezed(node.shape), order, reduction, loop=self.loop))
        return self.phases[-1]


def copying_phase(node: Node, loop: Loop | None) -> Phase:
    reads = {node.args[0]: True}
    return Phase(node.batched, squeezed(node.shape), (), nodes=[node], reads=reads, stores=[node], loop=loop)


def _with_safe_writes(phases: list[Phase], kind: type[Variable | Carried]) -> list[Phase]:
    """A value is overwritten in place if nothing reads the old one later, and through a temporary otherwise."""
    needed = {node for phase in phases for node in phase.reads}

    def can_wait(phase: Phase) -> bool:
        feeds_loop = any(isinstance(node.op, Copy) and isinstance(node.op.into, Carried) for node in phase.nodes)
        return not any(node in needed for node in phase.nodes) and (kind is Carried or not (phase.loop or feeds_loop))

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
        last_reader |= {
            node.op: (position, in_step) for node, in_step in phase.reads.items() if isinstance(node.op, kind)
        }
    late: list[Phase] = []
    for position, phase in enumerate(phases):
        for slot, node in enumerate(phase.nodes):
            if isinstance(node.op, Copy) and isinstance(node.op.into, kind):
                reader, in_step = last_reader.get(node.op.into, (-1, True))
                if reader > position or (reader == position and not in_step):
                    phase.nodes[slot] = temporary = copy(node.args[0])
                    temporary.batched = node.batched
                    late.append(copying_phase(node.with_args([temporary]), phase.loop))
    return phases + late
