"""A graph as equations: which values get one of their own, in what order, and under what names."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from backpass.compiler.explain.readable import Drawn
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group
from backpass.compiler.ir.leaves import Constant, Counter, Input, Variable
from backpass.compiler.ir.loops import Carried, Final, Loop, Loops
from backpass.compiler.ir.node import Node, topological, users_of

MOST_TERMS = 22  # in one equation, counting each name, number and operation
REPEATABLE = 3
SECTIONS = ("forward", "backward", "update")
#: What follows the name of a value that one part of an algorithm computes again.
SUFFIXES = {"negative phase": "_model"}


@dataclass(frozen=True)
class Name:
    word: str
    is_gradient: bool = False  # the loss's, by the value that `word` names
    is_new: bool = False  # a variable's value after the step
    arguments: tuple["Name | str", ...] = ()  # of a left side such as p(h = 1 | v)

    def __str__(self) -> str:
        arguments = f"({''.join(map(str, self.arguments))})" if self.arguments else ""
        return "d_" * self.is_gradient + self.word + "'" * self.is_new + arguments


@dataclass(eq=False)
class Equation:
    """`target = value`. The two are one node, except where a loop's value is carried."""

    target: Node
    value: Node
    section: str
    loop: Loop | None = None
    reads: list[Node] = field(default_factory=list)  # the named values on its right side
    lines: list[int] = field(default_factory=list)  # of the source, its own first

    @property
    def remark(self) -> str:
        return self.value.origin.remark if self.value.origin and self.section == "forward" else ""


def leaf_name(node: Node) -> str | None:
    match node.op:
        case Counter("rows"):
            return "batch_rows"
        case Input(name) | Counter(name) | Group(name=name):
            return name.replace("/", "_")
        case Variable(name):
            return node.name or node.hint or name
    return None


def result(value: Node) -> Node:
    """A node that only names `value` again."""
    return Node(ew.identity, (value,), value.shape, value.kind, origin=value.origin)


class Equations:
    def __init__(
        self,
        results: Mapping[Node, Name],
        sections: Mapping[Node, str] | None = None,
        slopes: Mapping[Node, Sequence[Node]] | None = None,
        repeatable: int = REPEATABLE,
    ) -> None:
        """A node is in the forward section unless given another. `slopes` has the values that each is the gradient by.

        An expression of up to `repeatable` terms is written out wherever it is used.
        """
        self.results, self.sections = results, sections or {}
        nodes = topological(results)
        self.loops = Loops(nodes)
        self.finals = {node: node.op.slots[0] for node in nodes if isinstance(node.op, Final)}
        self.slopes = self._best_slopes(slopes or {}, set(nodes))
        self.named = self._named(nodes, repeatable)
        self.names: dict[Node, Name] = {}
        self.taken: set[str] = set()
        self._numbers: dict[str, int] = {}
        for node, name in results.items():
            self._give(node, name)
        self._name_leaves(nodes)
        self.list = self._with_names(self._in_order(nodes))

    def _section(self, node: Node) -> str:
        return self.sections.get(node, "forward")

    def _best_slopes(self, slopes: Mapping[Node, Sequence[Node]], present: Collection[Node]) -> dict[Node, Node]:
        """A sum hands one gradient to all its terms. It is called after the one that the user knows best."""
        best = {}
        for gradient, values in slopes.items():
            if self._section(gradient) == "backward" and (found := [x for x in values if x in present and x.args]):
                best[gradient] = min(found, key=lambda value: (not value.name, not value.hint))
        return best

    def _named(self, nodes: list[Node], repeatable: int) -> set[Node]:
        users, terms, most = users_of(nodes), dict[Node, int](), max(MOST_TERMS, repeatable)
        named = {*self.results, *self.finals}
        named |= {node for loop in self.loops.loops.values() for node in loop.following.values() if node in loop.body}

        def length(node: Node) -> int:
            return 1 + sum(1 if arg in named else terms[arg] for arg in node.args)

        for node in nodes:
            for arg in sorted(node.args, key=terms.__getitem__, reverse=True):
                if length(node) > most and arg.args and node not in self.finals and node.op is not ew.identity:
                    named.add(arg)
            terms[node] = node.size if isinstance(node.op, Constant) else length(node)
            is_repeated = len(users[node]) > 1 and (terms[node] > repeatable or bool(node.args) and node in self.slopes)
            if self._has_a_name(node) or is_repeated or terms[node] > most:
                named.add(node)
        return named | {value for gradient, value in self.slopes.items() if gradient in named}

    def _has_a_name(self, node: Node) -> bool:
        if isinstance(node.op, Drawn) or not node.args:
            return not isinstance(node.op, Constant)
        if self._section(node) == "backward":
            return node in self.slopes and bool(self.slopes[node].name)
        return bool(node.name)

    def _in_order(self, nodes: list[Node]) -> list[Equation]:
        def place(node: Node) -> tuple[int, float, bool]:
            rank = node.origin.rank if node.origin else 0
            return SECTIONS.index(self._section(node)), rank, node not in self.results

        def is_computed(node: Node) -> bool:
            return node in self.named and not (leaf_name(node) or isinstance(node.op, Carried))

        # What belongs to no line of the source comes just before its first use.
        placed = sorted((node for node in nodes if is_computed(node) and node.origin and not node.fixed), key=place)
        equations: list[Equation] = []
        written: set[Loop] = set()
        for node in self.loops.outer_order([*placed, *self.results]):
            loop, section = self.loops.ending_in(node), self._section(node)
            if loop and loop not in written:
                written.add(loop)
                leaves = {leaf.op: leaf for leaf in loop.body if isinstance(leaf.op, Carried)}
                holders = {slot: final for final, slot in self.finals.items() if slot in loop.first} | leaves
                equations += [Equation(leaf, loop.first[slot], section) for slot, leaf in leaves.items()]
                equations += [Equation(each, each, section, loop) for each in loop.body if is_computed(each)]
                equations += [Equation(each, loop.following[slot], section, loop) for slot, each in holders.items()]
            elif not loop and is_computed(node):
                equations.append(Equation(node, node, section))
        for equation in equations:
            self._look_into(equation)
        return equations

    def _look_into(self, equation: Equation) -> None:
        value = equation.value
        roots = value.args if value is equation.target else [value]
        parts = topological(roots, operands=lambda node: () if node in self.named else node.args)
        equation.reads = [part for part in parts if part in self.named]
        own = [value, *(part for part in parts if part.args and part not in self.named)]
        spans = (part.origin.span for part in own if part.origin)
        equation.lines = list(dict.fromkeys(span.line for span in spans if not span.source.is_prelude))

    def _name_leaves(self, nodes: Iterable[Node]) -> None:
        names: dict[object, Name] = {}
        for node in nodes:
            if word := leaf_name(node):
                self.names[node] = names[node.op] = names.get(node.op) or self._give(node, self._free(word))

    def _with_names(self, equations: list[Equation]) -> list[Equation]:
        """A loop's value takes over the name of the one before it, if nothing reads that any more."""
        last_read = {read: position for position, equation in enumerate(equations) for read in equation.reads}
        carried = {each.value: each.target for each in equations if each.loop and each.value is not each.target}
        for position, equation in enumerate(equations):
            target = equation.target
            before = carried.get(target) if equation.value is target else equation.value
            if target not in self.names:
                is_spent = before in self.names and last_read.get(before, 0) <= position
                if before and is_spent and before not in self.results and not leaf_name(before):
                    self.names[target] = self.names[before]
                else:
                    self._give(target, self._new_name(target))
            if isinstance(target.op, Carried):
                self.names |= {final: self.names[target] for final, slot in self.finals.items() if slot == target.op}
        return [each for each in equations if each.value is each.target or not self._is_idle(each)]

    def _is_idle(self, copy: Equation) -> bool:
        return self.names.get(copy.value) == self.names[copy.target]

    def _new_name(self, node: Node) -> Name:
        if self._section(node) == "backward":
            by = self.names.get(self.slopes.get(node, node))
            name = Name(by.word, is_gradient=True) if by else None
            return name if name and str(name) not in self.taken else self._free("")
        word = self.finals[node].name if node in self.finals else node.name or node.hint or ""
        suffix = SUFFIXES.get(node.origin.remark, "") if node.origin and word else ""
        return self._free(word + suffix * (suffix.lstrip("_") not in word))

    def _free(self, word: str) -> Name:
        """Values with no name of their own are t1, t2 and so on."""
        name = word
        while not name or name in self.taken:
            self._numbers[word] = self._numbers.get(word, bool(word)) + 1
            name = f"{word}_{self._numbers[word]}" if word else f"t{self._numbers[word]}"
        return Name(name)

    def _give(self, node: Node, name: Name) -> Name:
        self.names[node] = name
        self.taken.add(str(name))
        return name
