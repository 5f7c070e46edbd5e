"""Reads a `scan`: its body once, with a leaf for each value that it carries."""

from dataclasses import dataclass, field, replace

from backpass.compiler.diagnostics import Mistake, Span
from backpass.compiler.elaborate import checks
from backpass.compiler.elaborate.scope import Frame
from backpass.compiler.elaborate.statements import Statements
from backpass.compiler.ir.energy import Group, Query
from backpass.compiler.ir.leaves import Uniform
from backpass.compiler.ir.loops import Carried, Recurrence, body_of, changed_within, item
from backpass.compiler.ir.node import BINARY, REAL, Node, Op, Rounds, Shape, stamp, topological
from backpass.compiler.ir.reductions import Derivative
from backpass.compiler.syntax import tree


@dataclass
class _OpenScan:
    rounds: Rounds
    frame: Frame
    draws_per_example: bool  # or else it stands in an initial value, or in an optimizer
    carried: dict[str, Node]  # the leaves
    yields: dict[str, tuple[tree.Name, Node]] = field(default_factory=dict)


class Scans(Statements):
    def __init__(self) -> None:
        self.scans: list[_OpenScan] = []
        super().__init__()

    def run_other(self, statement: tree.Statement) -> None:
        if isinstance(statement, tree.Scan):
            self._scan(statement)
        elif isinstance(statement, tree.Yield):
            self._yield(statement)
        else:
            super().run_other(statement)

    def fresh_draw(self, shape: Shape) -> Node:
        """It is new in each round, but a parameter that a scan declares is drawn once."""
        draw = super().fresh_draw(shape)
        assert isinstance(draw.op, Uniform)
        loops = tuple(scan.rounds for scan in self.scans if scan.draws_per_example == self.draws_per_example)
        return replace(draw, op=replace(draw.op, loops=loops))

    def update(self, statement: tree.Update) -> None:
        if self.scans:
            name = statement.target.text
            raise Mistake(f"':=' cannot stand in a scan, since '{name}' changes once in a step; yield the values first")
        super().update(statement)

    def computed_once(self, value: Node) -> Node | None:
        return None if value.loops else super().computed_once(value)

    def _first_unsteady(self, value: Node, allowed: tuple[type[Op], ...]) -> Node | None:
        return super()._first_unsteady(value, (*allowed, Carried))

    def _data_mean(self, e: Node) -> Node:
        if e.loops:
            raise Mistake("data_mean is taken once, so it cannot read one round of a scan; take it before the scan")
        return super()._data_mean(e)

    def _yield(self, statement: tree.Yield) -> None:
        binding, name = statement.binding, statement.binding.name
        if not self.scans or self.scans[-1].frame is not self.frame:
            raise Mistake("'yield' stands only in a scan, and not in a def that the scan calls")
        scan = self.scans[-1]
        if name.text in scan.yields:
            raise Mistake(f"'{name.text}' is yielded twice in one round", self.place(name.span))
        if name.text in scan.carried:
            message = f"'{name.text}' is carried, so after the scan it is the last round's; yield under another name"
            raise Mistake(message, self.place(name.span))
        self.frame.target = name.text
        first_rank = next(self.ranks)
        value = self.value_of(binding)
        if value.origin and value.origin.rank > first_rank:  # the name is the whole array's
            value.name, value.hint = None, value.name and f"{value.name}_t" or value.hint
        with self.at(statement.span):
            checks.checked_shape((scan.rounds.count, *value.shape))
        self.bind(name, value)
        scan.yields[name.text] = name, value

    def _scan(self, statement: tree.Scan) -> None:
        scope, arrays = self.frame.scope, self._arrays(statement)
        rounds = Rounds(f"scan {next(self.ranks)}", arrays[0].shape[0])
        own = {name.text for name in statement.names}
        assigned = {name.text: name for name in tree.bound_names(statement.body, False) if name.text not in own}
        before = {word: found[0] for word in assigned if (found := scope.meanings(word)) and word not in scope.declared}
        first = {word: value for word, value in before.items() if isinstance(value, Node)}
        # Each counts as per-example, and a binary one as real, until the body shows otherwise.
        leaves = {
            word: Carried(rounds, word, True, value.shape, value.kind if value.kind.classes else REAL).leaf()
            for word, value in first.items()
        }
        scan, values, declared = (
            _OpenScan(rounds, self.frame, self.draws_per_example, leaves),
            dict(scope.values),
            dict(scope.declared),
        )
        self.scans.append(scan)
        try:
            scope.values |= {word: stamp(leaf, self.origin(statement.span)) for word, leaf in leaves.items()}
            for name, array in zip(statement.names, arrays, strict=True):
                each = replace(item(rounds, array), origin=self.origin(name.span))
                each.name, each.hint = (None, name.text) if self.frame.blame else (self.frame.label + name.text, None)
                self.bind(name, each)
            for inner in statement.body:
                self.run(inner)
            last = {word: scope.values[word] for word in leaves}
        finally:
            self.scans.pop()
            scope.values, scope.declared = values, declared
        yields = [value for _, value in scan.yields.values()]
        read = set(body_of(rounds, [*yields, *(value for value in last.values() if isinstance(value, Node))]))
        loop = Recurrence(rounds)
        for word, leaf in leaves.items():
            # In a def, a name from outside that is assigned before it is read is only hidden.
            if word in values or leaf in read:
                assert isinstance(leaf.op, Carried)
                with self.at(assigned[word].span):
                    loop.following[leaf.op] = _fitting(last[word], first[word], word)
                loop.first[leaf.op] = first[word]
        loop, yields = _settled(loop, yields)
        self._check_loop(loop, yields, statement.span)
        for slot in (slot for slot in loop.first if last[slot.name] is not leaves[slot.name]):
            final = replace(loop.final(slot), hint=self.frame.label + slot.name)
            scope.values[slot.name] = stamp(final, self.origin(statement.span))
        for (name, _), value in zip(scan.yields.values(), yields, strict=True):
            record = stamp(loop.yielded(value), self.origin(name.span))
            record.name, record.hint = (None, name.text) if self.frame.blame else (self.frame.label + name.text, None)
            self.bind(name, record)

    def _arrays(self, statement: tree.Scan) -> list[Node]:
        names, count = statement.names, len(statement.values)
        if len(names) != count:
            raise Mistake(f"there are {len(names)} names here, for {count} array{'s' * (count > 1)}")
        self.check_distinct(names)
        arrays = [self.operand(value) for value in statement.values]
        for written, array in zip(statement.values, arrays, strict=True):
            with self.at(written.span):
                if not array.shape:
                    raise Mistake("'scan' goes over the first axis of an array; to count, write range(n)")
                if array.shape[0] != arrays[0].shape[0]:
                    lengths = f"{arrays[0].shape[0]} and {array.shape[0]}"
                    raise checks.mismatch(f"the arrays of a scan must have one length, not {lengths}", arrays[0], array)
        return arrays

    def _check_loop(self, loop: Recurrence, yields: list[Node], span: Span) -> None:
        roots = [*loop.following.values(), *yields]
        if not roots:
            raise Mistake("nothing comes of this scan; assign a name that exists before it, or yield a value")
        # A query's first operand is its energy, whose units are its own.
        nodes = topological(
            [*roots, *loop.first.values()], operands=lambda node: node.args[isinstance(node.op, Query) :]
        )
        if any(isinstance(node.op, Group) for node in nodes):
            raise Mistake("a scan in an energy cannot read its units; use 'for', or whole arrays")
        for node in (node for node in nodes if isinstance(node.op, Derivative) and loop.rounds in node.loops):
            u, x = node.args[:2]
            if loop.rounds not in x.loops and x in topological(loop.yielded(u).args[:-1]):
                message = "grad in a scan sees only its own round, but this value also acts through the earlier ones"
                advice = "; take the grad after the scan, or by a copy made in the round, such as x + 0"
                raise Mistake(message + advice, node.origin.span if node.origin else span)


def _fitting(value: object, first: Node, name: str) -> Node:
    if not isinstance(value, Node):
        raise Mistake(f"'{name}' is carried from round to round, so it must stay a value")
    if value.shape != first.shape:
        change = f"it starts as {first.type_text} and a round makes it {value.type_text}"
        advice = f"; start it as {name}: real{list(value.shape)} = ..." * (first.size == 1 and value.size > 1)
        raise checks.mismatch(f"'{name}' is carried, so it must keep its shape, but {change}{advice}", first)
    if first.kind.classes and not 0 < (2 if value.kind == BINARY else value.kind.classes) <= first.kind.classes:
        change = f"it starts as {first.type_text} and a round makes it {value.type_text}"
        raise checks.mismatch(f"'{name}' is carried, so it must stay a class, but {change}; add 0 to its start", first)
    return value


def _settled(loop: Recurrence, yields: list[Node]) -> tuple[Recurrence, list[Node]]:
    """With each carried value as shared, and as binary, as it truly is."""
    rounds, roots = loop.rounds, [*loop.following.values(), *yields]
    body = body_of(rounds, roots)
    slots = {
        slot: replace(
            slot,
            per_example=first.batched,
            kind=BINARY if first.kind == loop.following[slot].kind == BINARY else slot.kind,
        )
        for slot, first in loop.first.items()
    }
    changes = {} if slots else _drawn_at_once(rounds, roots)
    while True:
        changes |= {node: replace(node, op=(op := slots[node.op]), kind=op.kind) for node in body if node.op in slots}
        new = changed_within(rounds, roots, changes)
        following = dict(zip(slots, new, strict=False))
        if not (more := [slot for slot in slots if following[slot].batched and not slots[slot].per_example]):
            break
        slots |= {slot: replace(slots[slot], per_example=True) for slot in more}
    first, following = ({slots[slot]: part[slot] for slot in slots} for part in (loop.first, following))
    return Recurrence(rounds, first, following), new[len(slots) :]


def _drawn_at_once(rounds: Rounds, roots: list[Node]) -> dict[Node, Node]:
    """For a map, each draw as a part of one for all rounds."""
    draws = {}
    for node in topological(roots, operands=lambda node: node.args if rounds in node.loops else ()):
        if isinstance(op := node.op, Uniform) and rounds in op.loops:
            op = replace(op, loops=tuple(each for each in op.loops if each != rounds))
            draws[node] = stamp(item(rounds, replace(node, op=op, shape=(rounds.count, *node.shape))), node.origin)
    return draws
