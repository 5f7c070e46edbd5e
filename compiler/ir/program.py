"""A model as elaboration leaves it, and the routines that the passes make of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from backpass.compiler.diagnostics import Mistake, Span
from backpass.compiler.ir.energy import Group
from backpass.compiler.ir.leaves import Blank, Input, Variable
from backpass.compiler.ir.node import Node, Op, stamp, topological
from backpass.compiler.ir.reductions import batch_mean


@dataclass(eq=False)
class Kept:
    """A parameter or a state."""

    name: str
    leaf: Node
    initial: Node
    span: Span
    is_parameter: bool
    latest: Node  # what a read sees, after the `:=`s so far


@dataclass(eq=False)
class StateUpdate:
    """One `:=`. It acts in the routines that set its switch."""

    switch: Blank
    state: Kept
    value: Node
    results: tuple[Node, ...] = ()  # of the call that it stands in


@dataclass(eq=False)
class Layer:
    """The smallest call that holds both states and parameters. A stage that trains none of those freezes it."""

    parameters: set[Kept]
    updates: list[StateUpdate]  # of those states
    switches: list[Blank]  # which, when on, make it see `training` as 0


@dataclass(eq=False)
class Optimizer:
    """One parameter's new value, written in terms of the blank `gradient`."""

    gradient: Op
    weight: Node
    states: list[Kept]
    switches: list[Blank]


@dataclass(eq=False)
class Stage:
    name: str
    span: Span
    objective: Node
    optimizers: dict[Kept, Optimizer] = field(default_factory=dict)
    afterwards: list[tuple[Kept, Node]] = field(default_factory=list)  # the block's `:=`s
    batch: int = 128
    epochs: int = 10
    steps: int = 0  # in an epoch; 0 for one pass over the rows
    shuffle: int = 1
    holdout: float = 0
    patience: int = 0
    measures_fit: bool = True  # whether a lower objective means a better model
    refusal: str = ""  # the compile errors that only a saved model gets past, until it is trained
    l1: Node | None = None
    l2: Node | None = None
    clip: Node | None = None


@dataclass(eq=False)
class EnergyModel:
    name: str
    groups: list[Group]
    graph: Node
    span: Span
    per_example: Node | None  # an input or a draw that it reads

    def refusal(self, reason: str) -> Mistake:
        origin = self.per_example and self.per_example.origin
        notes = [(origin.span, "it depends on this")] if origin else []
        return Mistake(f"the energy '{self.name}' reads per-example values, but {reason}", notes=notes)


@dataclass
class Program:
    inputs: dict[str, Node] = field(default_factory=dict)
    optional: set[str] = field(default_factory=set)
    kept: dict[str, Kept] = field(default_factory=dict)
    updates: list[StateUpdate] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    data_means: dict[str, Node] = field(default_factory=dict)
    energies: dict[str, EnergyModel] = field(default_factory=dict)
    outputs: dict[str, Node] = field(default_factory=dict)
    metrics: dict[str, Node] = field(default_factory=dict)
    stages: list[Stage] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    lenient: bool = False  # as its request was

    @property
    def parameters(self) -> list[Kept]:
        return [kept for kept in self.kept.values() if kept.is_parameter]

    @property
    def roots(self) -> Iterator[Node]:
        yield from (*self.outputs.values(), *self.metrics.values(), *self.data_means.values())
        yield from (energy.graph for energy in self.energies.values())
        kept = list(self.kept.values())
        for stage in self.stages:
            yield from (node for node in (stage.objective, stage.l1, stage.l2, stage.clip) if node)
            yield from (value for _, value in stage.afterwards)
            for optimizer in stage.optimizers.values():
                yield optimizer.weight
                kept += optimizer.states
        yield from (node for one in kept for node in (one.initial, one.latest))


@dataclass(frozen=True)
class Routine:
    """What one generated function computes from one batch. Every value is read before any is written."""

    name: str
    purpose: str
    outputs: dict[str, Node] = field(default_factory=dict)  # returned for each row
    means: dict[str, Node] = field(default_factory=dict)  # shared values, averaged over all rows of all batches
    writes: dict[str, Node] = field(default_factory=dict)  # new values of variables
    batch: int | None = None  # the usual number of rows, where the model sets it
    whole_batch: bool = False  # its rows depend on each other, so they cannot be split into several batches

    @property
    def roots(self) -> list[Node]:
        return [*self.outputs.values(), *self.means.values(), *self.writes.values()]

    def most_rows(self, usual: int) -> int:
        """In one batch, on a back end that takes the `usual` number where the model leaves it the choice."""
        return 2**31 if self.whole_batch else self.batch or usual

    def averaging(self, values: dict[str, Node]) -> "Routine":
        """This routine, also reporting the means of these values."""
        means = {name: stamp(batch_mean(node), node.origin) for name, node in values.items()}
        return replace(self, means=self.means | means)

    def rewritten(self, rewrite: Callable[[Node], Node]) -> "Routine":
        outputs, means, writes = (
            {name: rewrite(node) for name, node in results.items()}
            for results in (self.outputs, self.means, self.writes)
        )
        return replace(self, outputs=outputs, means=means, writes=writes)


def _leaf_names(kind: type[Input] | type[Variable], roots: tuple[Node, ...]) -> Iterator[str]:
    return (node.op.name for node in topological(roots) if isinstance(node.op, kind))


def inputs_of(*roots: Node) -> list[str]:
    return list(dict.fromkeys(_leaf_names(Input, roots)))


def variables_of(*roots: Node) -> list[str]:
    return list(dict.fromkeys(_leaf_names(Variable, roots)))
