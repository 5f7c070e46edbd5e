"""What names mean at a point in the program, and what the parameters made there are called."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count

from backpass.compiler.diagnostics import Span
from backpass.compiler.ir.energy import Group
from backpass.compiler.ir.leaves import Blank
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.program import EnergyModel, Kept, Layer, StateUpdate
from backpass.compiler.syntax import tree


class AlreadyReported(Exception):
    """Raised on reading a name whose own statement failed."""


class Failed:
    """The value of a name whose statement had an error."""


@dataclass(eq=False)
class Closure:
    definition: tree.Function
    scope: Scope
    namespace: Namespace | None  # None for the prelude's
    _least_calls: int | None = None

    def least_calls(self) -> int:
        """How many calls inlining this one is sure to make, found without making them."""
        if self._least_calls is None:
            self._least_calls = 0  # a def that calls itself is refused elsewhere
            own = {name.text for name, _ in self.definition.parameters}
            callees = (
                self.scope.meanings(name)[:1] for name in tree.sure_calls(self.definition.body) if name not in own
            )
            self._least_calls = 1 + sum(f.least_calls() for found in callees for f in found if isinstance(f, Closure))
        return self._least_calls


@dataclass(eq=False)
class Builtin:
    name: str
    function: Callable[[Arguments], Argument]


@dataclass(eq=False)
class Clamped:
    """An energy, with values for some of its groups."""

    model: EnergyModel
    values: dict[Group, Node]


@dataclass(eq=False)
class Record:
    """A value for each of some groups."""

    maker: str
    members: dict[str, Node]


@dataclass(frozen=True)
class Text:
    """A string in quotes."""

    text: str


Argument = Node | Closure | Builtin | Clamped | Record | Text
Arguments = tuple[list[Argument], dict[str, Argument]]
Value = Argument | Kept | Failed


@dataclass(eq=False)
class Scope:
    parent: Scope | None = None
    values: dict[str, Value] = field(default_factory=dict)
    declared: dict[str, tuple[str, Span]] = field(default_factory=dict)  # the keyword and the place

    def outwards(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope:
            yield scope
            scope = scope.parent

    def meanings(self, name: str) -> list[Value]:
        """Innermost first."""
        return [scope.values[name] for scope in self.outwards() if name in scope.values]

    def names(self, fits: Callable[[Value], bool]) -> list[str]:
        return [name for scope in self.outwards() for name, value in scope.values.items() if fits(value)]


class Namespace:
    """The prefix of one call's parameters. It is claimed on first use, so a call that makes none takes no name."""

    def __init__(self, parent: Namespace | None = None, word: str = "", shared: bool = False) -> None:
        self.parent, self.word = parent, word
        self.fixed = shared
        self.shared: bool = shared or (parent is not None and parent.shared)
        self.claimed: str | None = None if parent else ""
        self.taken: dict[str, Iterator[int]] = {}

    @property
    def prefix(self) -> str:
        if self.claimed is None:
            assert self.parent
            self.claimed = self.parent.prefix + self.word if self.fixed else self.parent.claim(self.word, "call")
            self.claimed += "."
        return self.claimed

    def claim(self, word: str, use: str) -> str:
        """`word` under this prefix, numbered if it has been claimed for the same use before."""
        number = next(self.taken.setdefault(f"{use} {word}", count(1)))
        return self.prefix + word + (f".{number}" if number > 1 else "")

    def prefixes(self) -> Iterator[str]:
        """Where a dotted name is looked for, innermost first."""
        namespace: Namespace | None = self
        while namespace:
            if namespace.claimed is not None:
                yield namespace.claimed
            namespace = namespace.parent


@dataclass(eq=False)
class Contents:
    """What a call has made, itself or in the calls within it. Of a layer among those, only the parameters count."""

    parameters: set[Kept] = field(default_factory=set)
    states: set[Kept] = field(default_factory=set)
    updates: list[StateUpdate] = field(default_factory=list)
    switches: list[Blank] = field(default_factory=list)  # one for each reading of `training`

    def hand_over(self, caller: Contents) -> list[Layer]:
        """Ends the call, and gives the layer that it is, if any."""
        caller.parameters |= self.parameters
        if self.parameters and self.states:
            caller.updates += [update for update in self.updates if update.state not in self.states]
            own = [update for update in self.updates if update.state in self.states]
            return [Layer(self.parameters, own, self.switches)]
        caller.states |= self.states
        caller.updates += self.updates
        caller.switches += self.switches
        return []


@dataclass(eq=False)
class Frame:
    """The top level, or one call that is being inlined."""

    scope: Scope
    namespace: Namespace
    closure: Closure | None = None
    blame: Span | None = None  # in the prelude, the user's call
    label: str = ""  # what generated code puts before this call's own names
    target: str | None = None  # the variable that the current statement assigns
    updates: list[StateUpdate] = field(default_factory=list)  # in its own body
    contents: Contents = field(default_factory=Contents)
    arguments: dict[str, Node] = field(default_factory=dict)  # the values that it was called with
