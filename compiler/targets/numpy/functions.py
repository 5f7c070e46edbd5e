"""Writes one routine as the body of a NumPy function, the way a person would: a line for each value with a name."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from backpass.compiler.diagnostics import Span
from backpass.compiler.ir.leaves import Constant, Input, Variable
from backpass.compiler.ir.loops import Carried, Final, Loop, Loops
from backpass.compiler.ir.movement import Indexed, each_row
from backpass.compiler.ir.node import Node, topological, users_of
from backpass.compiler.ir.program import Routine
from backpass.compiler.ir.python_code import Code, call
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
        self.loops = Loops(nodes)
        self.own_line = {node for node in nodes if self._deserves_line(node)}
        self.own_line |= {node for loop in self.loops.loops.values() for node in loop.invariants if node.args}
        self.finals = [node for node in nodes if isinstance(node.op, Final)]
        self.current: Loop | None = None
        self.code: dict[Node, Code] = {}
        self.storage: dict[Node, Storage] = {}
        self.lines: list[str] = []
        self.section = -1
        self.quoted: object = None
        self.sectioned = any(node.origin and node.origin.section == "backward" for node in nodes)
        for node in self.loops.outer_order(
            sorted((node for node in nodes if node in self.own_line), key=_place) + nodes
        ):
            if loop := self.loops.ending_in(node):
                self._loop(loop, node)
            else:
                self._visit(node)

    def _deserves_line(self, node: Node) -> bool:
        if isinstance(node.op, Constant):
            return bool(node.shape) and self.names.uses_left[node] > 1
        if isinstance(node.op, Carried | Final):
            return True
        is_bookkeeping = isinstance(node.op, Variable) and "/" in node.op.name
        return (bool(node.name) and not is_bookkeeping) or self.names.uses_left[node] > 1

    def _visit(self, node: Node) -> None:
        self.code[node], self.storage[node] = self._expression(node)
        if node in self.own_line:
            self._assign(node)

    def _loop(self, loop: Loop, final: Node) -> None:
        if final in self.code:
            return
        finals = {n.op.slots[0]: n for n in self.finals if isinstance(n.op, Final) and self.loops.ending_in(n) is loop}
        leaves = {node.op: node for node in loop.body if isinstance(node.op, Carried)}
        self._comment(final)
        names = {}
        for slot in (slot for slot in loop.first if slot in leaves):
            first = self._carried(slot, loop.first[slot])
            readers = [each for each in finals.values() if isinstance(each.op, Final) and slot in each.op.slots]
            self.names.note_reading([loop.first[slot]] * len(readers), self.own_line)
            names[slot] = self.names.claim(leaves[slot])
            self._line(f"{names[slot]} = {first}", unless=first == names[slot])
            self.code[leaves[slot]], self.storage[leaves[slot]] = Code(names[slot]), Storage.REAL
        counts = any(not node.args and not isinstance(node.op, Carried) for node in loop.body)
        self._line(f"for {'iteration' if counts else '_'} in range({loop.rounds}):")
        self.current, self.names.pinned = loop, set(loop.invariants)
        for node in loop.body:
            if not isinstance(node.op, Carried):
                self._visit(node)
        following = {slot: self._carried(slot, value) for slot, value in loop.following.items()}
        for slot in following:
            is_named = following[slot].isidentifier() and loop.following[slot] in loop.body and slot not in names
            names[slot] = names.get(slot) or (
                following[slot] if is_named else self.names.claim(finals[slot], slot.name)
            )
        moved = [slot for slot in following if following[slot] != names[slot]]
        self._line(f"{', '.join(names[s] for s in moved)} = {', '.join(following[s] for s in moved)}", unless=not moved)
        self.current, self.names.pinned = None, ()
        for slot, node in finals.items():
            self.code[node], self.storage[node], self.names.holders[names[slot]] = Code(names[slot]), Storage.REAL, node

    def _carried(self, slot: Carried, value: Node) -> str:
        return (each_row(self.real(value), value) if slot.per_example else self.real(value)).text

    def _line(self, text: str, unless: bool = False) -> None:
        self.lines += [] if unless else ["    " * bool(self.current) + text]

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
