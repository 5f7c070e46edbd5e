"""What optional inputs lack: `known`, and the check that no objective learns a missing class as class 0."""

from functools import reduce as fold

from backpass.compiler.diagnostics import Mistake
from backpass.compiler.elaborate import checks
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Query
from backpass.compiler.ir.leaves import Input, Variable, constant
from backpass.compiler.ir.movement import Concat, Indexed, OneHot, Spread, Take, View, broadcast, reshape
from backpass.compiler.ir.node import BINARY, Node, topological
from backpass.compiler.ir.program import Program, Stage


class Presence:
    """Moves an optional input's flags wherever its elements go."""

    def __init__(self, optional: set[str]) -> None:
        self.optional = optional
        self.flags: dict[Node, Node | None] = {}  # None: no element is missing, as far as flags can tell
        self.arithmetic: dict[Node, Node] = {}  # for a value that flags cannot follow, the step that loses them

    def known(self, value: Node, strict: bool) -> Node:
        """Unless `strict`, the result of arithmetic counts as present."""
        for node in topological([value] if self.optional else [], skip=self.flags):
            self.flags[node] = self._follow(node)
        if strict and (step := self.arithmetic.get(value)):
            message = "known cannot follow an optional input through arithmetic; take known of the input itself"
            raise checks.mismatch(message, step)
        return self._all_flags(value)

    def _all_flags(self, node: Node) -> Node:
        return self.flags.get(node) or broadcast(constant(1, BINARY), node.shape)

    def _follow(self, node: Node) -> Node | None:
        if isinstance(node.op, Input) and node.op.name in self.optional:
            return Node(Input(f"{node.op.name}/known"), (), node.shape, BINARY, hint=f"{node.op.name}_known")
        if lost := [self.arithmetic[arg] for arg in node.args if arg in self.arithmetic]:
            self.arithmetic[node] = lost[0]
        if not any(self.flags[arg] for arg in node.args):
            return None
        flags = [self._all_flags(arg) for arg in node.args]
        match node.op:
            case ew.identity | ew.stop_gradient:
                return flags[0]
            case Take():
                chooser = reshape(flags[1], node.args[1].shape + (1,) * (node.args[0].rank - 1))
                return ew.mul(Node(node.op, (flags[0], node.args[1]), node.shape, BINARY), chooser)
            case ew.where:
                return ew.mul(ew.where(node.args[0], *flags[1:]), flags[0])
            case View() | Concat():
                return Node(node.op, tuple(flags), node.shape, BINARY)
            case Spread():  # padding is present, whatever its value
                return ew.eq(Node(node.op, (ew.eq(flags[0], 0),), node.shape), 0)
        self.arithmetic.setdefault(node, node)
        return None


class UnitPresence(Presence):
    """For a clamp, which also follows an input through `onehot`, and through scaling or a threshold."""

    def of_clamp(self, value: Node) -> Node | None:
        """None if nothing can be missing, or if the model reads `known` to fill the gaps itself."""
        if not self.optional or any(name.endswith("/known") for name in _inputs_written(value)):
            return None
        self.known(value, strict=False)
        return self.flags[value]

    def _follow(self, node: Node) -> Node | None:
        if moved := super()._follow(node):
            return moved
        flags = [flag for arg in node.args if (flag := self.flags[arg])]
        if not flags or any(arg.batched and not self.flags[arg] for arg in node.args):
            return None
        if isinstance(node.op, OneHot):
            return broadcast(reshape(flags[0], (*flags[0].shape, 1)), node.shape)
        return broadcast(fold(ew.mul, flags), node.shape) if isinstance(node.op, ew.Elementwise) else None


def _inputs_written(value: Node) -> list[str]:
    """The inputs that it reads, apart from the flags that the compiler gave its clamps."""

    def operands(node: Node) -> tuple[Node, ...]:
        return node.args[: 1 + len(node.op.clamped)] if isinstance(node.op, Query) else node.args

    return [node.op.name for node in topological([value], operands=operands) if isinstance(node.op, Input)]


def unguarded_choices(program: Program, stage: Stage) -> list[Mistake]:
    """Where the objective picks or clamps by an optional input whose `known` it never reads."""
    read = _inputs_written(stage.objective) if program.optional else []
    unguarded = {name for name in program.optional if name in read and f"{name}/known" not in read}
    parameters = {kept.name for kept in program.parameters}
    sources: dict[Node, set[str]] = {}
    learned: set[Node] = set()  # such as a network's own guess at a class, which is no longer the input
    mistakes: dict[str, Mistake] = {}
    for node in topological([stage.objective] if unguarded else []):
        if (isinstance(node.op, Variable) and node.op.name in parameters) or learned.intersection(node.args):
            learned.add(node)
        own = {node.op.name} & unguarded if isinstance(node.op, Input) else set()
        sources[node] = set() if node in learned else own.union(*(sources[arg] for arg in node.args))
        for name in (name for index in _choosers(node) for name in sorted(sources[index])):
            mistakes.setdefault(name, _unguarded(program.inputs[name], node, stage))
    return list(mistakes.values())


def _choosers(node: Node) -> tuple[Node, ...]:
    """A class is clamped as its one-hot vector, and `range(n) == y` is one too."""
    if node.op is ew.eq:
        return tuple(arg for arg in node.args if arg.kind.classes and arg.size < node.size)
    return node.args[-1:] if isinstance(node.op, Indexed) else ()


def _unguarded(given: Node, choice: Node, stage: Stage) -> Mistake:
    name = given.name
    if given.shape:
        fix = f"multiply what each element gives by its flag in known({name})"
    else:
        fix = f"write where(known({name}), {stage.span.text}, 0)"
    if isinstance(choice.op, OneHot) and not given.shape:
        fix += f", or onehot({name}) * known({name}) for a feature"
    message = f"'{name}' is optional, and the objective would learn a missing one as class 0; {fix}"
    notes = [(choice.origin.span, f"this chooses by '{name}'")] if choice.origin else []
    return Mistake(f"{message}; cross_entropy(p, {name}) skips missing labels by itself", stage.span, notes)
