"""Writes one routine as the body of a NumPy function, the way a person would: a line for each value with a name."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from backpass.compiler.diagnostics import Span
from backpass.compiler.ir.leaves import Constant, Input, Variable
from backpass.compiler.ir.loops import Carried, Final, Loop, Loops, Result
from backpass.compiler.ir.movement import Indexed, each_row, subscripted
from backpass.compiler.ir.node import Node, topological, users_of
from backpass.compiler.ir.program import Routine
from backpass.compiler.ir.python_code import Code, call, shape_code
from backpass.compiler.targets.numpy.long_sums import numpy_form
from backpass.compiler.targets.numpy.names import Names
from backpass.compiler.targets.numpy.storage import Storage, typing_of
from backpass.compiler.targets.numpy.windows import with_fused_overlap_adds

SECTIONS = {"forward": "Forward pass", "backward": "Backward pass", "update": "Update"}
LONGEST_EXPRESSION = 88
MOST_ROWS_AT_ONCE = 1024  # that the engine takes, where the model does not say


@dataclass
class Function:
    name: str
    purpose: str
    lines: list[str]
    outputs: dict[str, str]
    means: dict[str, str]
    writes: dict[str, str]


class _Writer:
    def __init__(self, routine: Routine, class_inputs: Collection[str]) -> None:
        self.class_inputs, self.rows = class_inputs, routine.most_rows(MOST_ROWS_AT_ONCE)
        nodes = topological(routine.roots)
        roots, users = set(routine.roots), users_of(nodes)
        self.names = Names({node: len(users[node]) + (node in roots) for node in nodes})
        graph = Loops(routine.roots)
        self.own_line = {node for node in nodes if self._deserves_line(node)}
        self.own_line |= {node for loop in graph.at_any_depth for node in loop.invariants if node.args or node.shape}
        self.depth = 0
        self.code: dict[Node, Code] = {}
        self.storage: dict[Node, Storage] = {}
        self.lines: list[str] = []
        self.section = -1
        self.quoted: object = None
        self.sectioned = any(node.origin and node.origin.section == "backward" for node in nodes)
        lines = (node for node in nodes if node in self.own_line and not node.loops)
        self._write(graph, graph.order([*sorted(lines, key=_place), *(node for node in nodes if not node.loops)]))

    def _write(self, graph: Loops, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if loop := graph.ending_in(node):
                self._loop(loop, node)
            elif not isinstance(node.op, Carried):
                self._visit(node)

    def _deserves_line(self, node: Node) -> bool:
        if isinstance(node.op, Constant):
            return bool(node.shape) and self.names.uses_left[node] > 1
        if isinstance(node.op, Carried | Result):
            return True
        is_bookkeeping = isinstance(node.op, Variable) and "/" in node.op.name
        return (bool(node.name) and not is_bookkeeping) or self.names.uses_left[node] > 1

    def _visit(self, node: Node) -> None:
        self.code[node], self.storage[node] = self._expression(node)
        if node in self.own_line:
            self._assign(node)

    def _loop(self, loop: Loop, result: Node) -> None:
        if result in self.code:
            return
        rounds = loop.rounds
        finals = {node.op.slots[0]: node for node in loop.results if isinstance(node.op, Final)}
        leaves = {node.op: node for node in loop.body if isinstance(node.op, Carried)}
        self._comment(result)
        names, pinned = {}, self.names.pinned
        self.names.pinned = {*pinned, *loop.invariants, *loop.first.values()}
        records = {node: self.names.claim(node, node.name or f"all_{node.hint or 't'}") for node in loop.yields}
        for node, name in records.items():
            self._line(f"{name} = np.empty({shape_code(node.shape, node.batched)}, real)")
        self.names.pinned = {*pinned, *loop.invariants}
        firsts = {slot: self._carried(slot, first) for slot, first in loop.first.items() if slot in leaves}
        for slot, first in firsts.items():
            readers = [each for each in loop.results if isinstance(each.op, Result) and slot in each.op.slots]
            self.names.note_reading([loop.first[slot]] * len(readers), self.own_line)
            names[slot] = self.names.claim(leaves[slot])
            self._line(f"{names[slot]} = {first}", unless=first == names[slot])
            self.code[leaves[slot]], self.storage[leaves[slot]] = Code(names[slot]), Storage.REAL
        counts = records or any(
            rounds in node.op.changes_with and not isinstance(node.op, Carried) for node in topological(loop.each_round)
        )
        numbers = f"reversed(range({rounds.count}))" if rounds.backwards else f"range({rounds.count})"
        self._line(f"for {rounds.counter if counts else '_'} in {numbers}:")
        self.depth, start = self.depth + 1, len(self.lines)
        self._write(loop.body, loop.body)
        for node, name in records.items():
            self._line(f"{subscripted(Code(name), [rounds.counter], node.batched)} = {self.code[node.args[-1]]}")
        following = {slot: self._carried(slot, value) for slot, value in loop.following.items()}
        for slot, value in loop.following.items():
            is_named = following[slot].isidentifier() and value.args and rounds in value.loops and slot not in names
            names[slot] = names.get(slot) or (
                following[slot] if is_named else self.names.claim(finals[slot], slot.name)
            )
        moved = [slot for slot in following if following[slot] != names[slot]]
        self._line(f"{', '.join(names[s] for s in moved)} = {', '.join(following[s] for s in moved)}", unless=not moved)
        self._line("pass", unless=len(self.lines) > start)
        self.depth, self.names.pinned = self.depth - 1, pinned
        for node in loop.results:
            name = names[node.op.slots[0]] if isinstance(node.op, Final) else records[node]
            self.code[node], self.storage[node], self.names.holders[name] = Code(name), Storage.REAL, node

    def _carried(self, slot: Carried, value: Node) -> str:
        return (each_row(self.real(value), value) if slot.per_example else self.real(value)).text

    def _line(self, text: str, unless: bool = False) -> None:
        self.lines += [] if unless else ["    " * self.depth + text]

    def _expression(self, node: Node) -> tuple[Code, Storage]:
        for arg in sorted(node.args, key=lambda arg: -len(self.code[arg].text)):
            if sum(len(self.code[other].text) for other in node.args) <= LONGEST_EXPRESSION:
                break
            if arg not in self.own_line and (arg.args or arg.shape):
                self.own_line.add(arg)
                self._assign(arg)
        storages = [self.storage[arg] for arg in node.args]
        cast, storage = typing_of(node, storages, self.class_inputs)
        args = [call("real", self.code[arg]) if i in cast else self.code[arg] for i, arg in enumerate(node.args)]
        if isinstance(node.op, Indexed) and not (storages[-1] == Storage.INT or _is_index_literal(node.args[-1])):
            args[-1] = call("clamp_index", args[-1], node.op.length(node))
        return numpy_form(node, args, self.rows), storage

    def _assign(self, node: Node) -> None:
        self.names.note_reading(node.args, self.own_line)
        name = self.names.claim(node)
        if node.args:
            self._comment(node)
        self._line(f"{name} = {self.code[node]}")
        self.code[node] = Code(name)

    def _comment(self, node: Node) -> None:
        if node.origin is None:
            return
        section, span = _place(node)[0], node.origin.span
        if self.sectioned and section > self.section:
            self.lines += ["", f"# ---- {SECTIONS[node.origin.section]} ----"]
            self.section, self.quoted = section, None
        if self.quoted != (place := (span.source, span.line, node.origin.remark)):
            self.quoted = place
            self._line(f"# {quotation(span)}" + f"  ({node.origin.remark})" * bool(node.origin.remark))

    def real(self, node: Node) -> Code:
        return self.code[node] if self.storage[node] == Storage.REAL else call("real", self.code[node])


def quotation(span: Span) -> str:
    return f"line {span.line}: {span.line_text.strip()[:100]}"


def _is_index_literal(node: Node) -> bool:
    return isinstance(node.op, Constant) and bool(node.kind.classes)


def _place(node: Node) -> tuple[int, float]:
    """Inputs and weights are fetched first; the rest follows the source, and the backward pass its reverse."""
    section, rank = (list(SECTIONS).index(node.origin.section), node.origin.rank) if node.origin else (0, 0)
    return -1 if isinstance(node.op, Input | Variable) else section, rank


def write_function(routine: Routine, class_inputs: Collection[str]) -> Function:
    routine = with_fused_overlap_adds(routine)
    writer = _Writer(routine, class_inputs)
    outputs = {name: each_row(writer.real(node), node).text for name, node in routine.outputs.items()}
    means, writes = (
        {name: writer.real(node).text for name, node in part.items()} for part in (routine.means, routine.writes)
    )
    code = [line for line in writer.lines if not line.lstrip().startswith("#")]
    texts = (re.sub(r'"[^"]*"', "", text) for text in (*code, *outputs.values(), *means.values(), *writes.values()))
    preamble = ["rows = clock.rows"] * any(re.search(r"(?<![\w.])rows\b", text) for text in texts)
    return Function(routine.name, routine.purpose, preamble + writer.lines, outputs, means, writes)
