"""A graph as equations: which values get one of their own, in what order, and under what names."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from backpass.compiler.explain.readable import Drawn
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group
from backpass.compiler.ir.leaves import Constant, Counter, Input, Variable
from backpass.compiler.ir.loops import Carried, Final, Item, Loop, Loops, Result, Yielded
from backpass.compiler.ir.node import Node, topological, users_of
from backpass.compiler.passes.number_loops import number_loops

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
    """`target = value`. The two are one node, except where a loop's value is carried or yielded."""

    target: Node
    value: Node
    section: str
    loop: Loop | None = None
    reads: list[Node] = field(default_factory=list)  # the named values on its right side
    lines: list[int] = field(default_factory=list)  # of the source, its own first

    @property
    def is_yield(self) -> bool:
        return isinstance(self.target.op, Yielded)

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
        numbered = number_loops(results)
        self.results = results = {numbered(node): name for node, name in results.items()}
        self.sections = {numbered(node): section for node, section in (sections or {}).items()}
        slopes = {numbered(gradient): list(map(numbered, values)) for gradient, values in (slopes or {}).items()}
        nodes = topological(results)
        self.graph = Loops(results)
        for loop in self.graph.at_any_depth:
            section = min(map(self._section, loop.results), key=SECTIONS.index)
            self.sections |= dict.fromkeys([*loop.results, *loop.body], section)
        self.finals = {node: node.op.slots[0] for node in nodes if isinstance(node.op, Final)}
        self.slopes = self._best_slopes(slopes, set(nodes))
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
        named = {*self.results, *(node for node in nodes if isinstance(node.op, Result | Item))}
        named |= {node for loop in self.graph.at_any_depth for node in loop.each_round if loop.rounds in node.loops}

        def length(node: Node) -> int:
            return 1 + sum(1 if arg in named else terms[arg] for arg in node.args)

        for node in nodes:
            for arg in sorted(node.args, key=terms.__getitem__, reverse=True):
                if length(node) > most and arg.args and not node.op.ends and node.op is not ew.identity:
                    named.add(arg)
            terms[node] = node.size if isinstance(node.op, Constant) else length(node)
            is_repeated = len(users[node]) > 1 and (terms[node] > repeatable or bool(node.args) and node in self.slopes)
            if self._has_a_name(node) or is_repeated or terms[node] > most:
                named.add(node)
        return named | {value for gradient, value in self.slopes.items() if gradient in named}

    def _has_a_name(self, node: Node) -> bool:
        if isinstance(node.op, Drawn) or not node.args:
            return not isinstance(node.op, Constant)
        if self._section(node) == "backward" and not node.loops:
            return node in self.slopes and bool(self.slopes[node].name)
        return bool(node.name)

    def _in_order(self, nodes: list[Node]) -> list[Equation]:
        def place(node: Node) -> tuple[int, float, bool]:
            rank = node.origin.rank if node.origin else 0
            return SECTIONS.index(self._section(node)), rank, node not in self.results

        # What belongs to no line of the source comes just before its first use.
        placed = [node for node in nodes if self._is_computed(node) and node.origin and not (node.fixed or node.loops)]
        equations = self._written(self.graph, self.graph.order([*sorted(placed, key=place), *self.results]))
        for equation in equations:
            self._look_into(equation)
        return equations

    def _is_computed(self, node: Node) -> bool:
        return node in self.named and not (leaf_name(node) or isinstance(node.op, Carried | Item))

    def _written(self, graph: Loops, nodes: Iterable[Node]) -> list[Equation]:
        equations: list[Equation] = []
        written: set[Loop] = set()
        for node in nodes:
            loop, section = graph.ending_in(node), self._section(node)
            if loop and loop not in written:
                written.add(loop)
                equations += self._loop(loop, section)
            elif not loop and self._is_computed(node):
                equations.append(Equation(node, node, section, graph.within))
        return equations

    def _loop(self, loop: Loop, section: str) -> list[Equation]:
        """The items that a round takes come first. A carried value is yielded before anything changes it."""
        leaves = {leaf.op: leaf for leaf in loop.body if isinstance(leaf.op, Carried)}
        holders = {slot: final for final, slot in self.finals.items() if slot in loop.first} | leaves
        yields = [Equation(each, each.args[-1], section, loop) for each in loop.yields]
        return [
            *(Equation(each, loop.first[slot], section, loop.outer) for slot, each in holders.items()),
            *(Equation(each, each, section, loop) for each in loop.body if isinstance(each.op, Item)),
            *(each for each in yields if isinstance(each.value.op, Carried)),
            *self._written(loop.body, loop.body),
            *(each for each in yields if not isinstance(each.value.op, Carried)),
            *(
                Equation(each, new, section, loop)
                for slot, each in holders.items()
                if (new := loop.following[slot]) is not each
            ),
        ]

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
        ends = (
            each for each in equations if each.loop and self.finals.get(each.target, each.target.op) in each.loop.first
        )
        carried = {each.value: each.target for each in ends}
        for position, equation in enumerate(equations):
            target = equation.target
            before = carried.get(target) if equation.value is target else equation.value
            if target not in self.names:
                is_spent = before in self.names and last_read.get(before, 0) <= position and not equation.is_yield
                # The next round reads again what came from outside the loop.
                is_own = not equation.loop or before is carried.get(target)
                if before and is_spent and is_own and before not in self.results and not leaf_name(before):
                    self.names[target] = self.names[before]
                else:
                    self._give(target, self._new_name(target))
            if isinstance(target.op, Carried):
                self.names |= {final: self.names[target] for final, slot in self.finals.items() if slot == target.op}
        return [each for each in equations if each.value is each.target or not self._is_idle(each)]

    def _is_idle(self, copy: Equation) -> bool:
        return self.names.get(copy.value) == self.names[copy.target]

    def _new_name(self, node: Node) -> Name:
        if isinstance(node.op, Yielded) and not node.name:
            word = node.hint or "t"
            return self._free(word if word.endswith("_reversed") else f"all_{word}")
        if self._section(node) == "backward" and not (node.loops or node.op.ends):
            by = self.names.get(self.slopes.get(node, node))
            name = Name(by.word, is_gradient=True) if by else None
            return name if name and str(name) not in self.taken else self._free("")
        word = self.finals[node].name if node in self.finals else node.name or node.hint or ""
        suffix = SUFFIXES.get(node.origin.remark, "") if node.origin and word else ""
        return self._free(word + suffix * (suffix.lstrip("_") not in word), self._section(node) == "backward")

    def _free(self, word: str, is_gradient: bool = False) -> Name:
        """Values with no name of their own are t1, t2 and so on."""
        name = word
        while not name or name in self.taken:
            self._numbers[word] = self._numbers.get(word, bool(word)) + 1
            name = f"{word}_{self._numbers[word]}" if word else f"t{self._numbers[word]}"
        return Name(name.removeprefix("d_"), True) if is_gradient and name.startswith("d_") else Name(name)

    def _give(self, node: Node, name: Name) -> Name:
        self.names[node] = name
        self.taken.add(str(name))
        return name
