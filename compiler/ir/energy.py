"""An energy's units, and the questions that a model asks of it, until the energy pass answers them."""

from collections.abc import Sequence
from dataclasses import dataclass

from backpass.compiler.ir.node import Kind, Node, Op, Shape


@dataclass(frozen=True)
class Group(Op):
    """A group of units. As a leaf it stands for their values, and a class unit's value is its one-hot vector.

    The leaf is real whatever the units are, since means and probabilities take its place too.
    """

    energy: str
    name: str
    kind: Kind
    declared: Shape

    @property
    def shape(self) -> Shape:
        return (*self.declared, self.kind.classes) if self.kind.classes else self.declared

    def is_batched(self, args: Sequence[Node]) -> bool:
        return True

    def leaf(self) -> Node:
        return Node(self, (), self.shape)


@dataclass(frozen=True)
class Query(Op):
    """Its operands are the energy, the value of each clamped group, and which units are known of each `partial` one."""

    what: str  # "infer", "free_energy", "gibbs", "cd" or "pcd"
    groups: tuple[Group, ...]
    clamped: tuple[Group, ...]
    steps: int  # of mean field
    rounds: int = 0  # of the chain
    site: int = 0  # the first of the sites that its draws use
    member: Group | None = None
    partial: tuple[Group, ...] = ()  # the clamped groups whose values may be missing
    folds = False

    def is_batched(self, args: Sequence[Node]) -> bool:
        return True

    def values(self, node: Node) -> dict[Group, Node]:
        return dict(zip(self.clamped, node.args[1:], strict=False))

    def masks(self, node: Node) -> dict[Group, Node]:
        return dict(zip(self.partial, node.args[1 + len(self.clamped) :], strict=True))

    @staticmethod
    def sites(groups: Sequence[Group]) -> int:
        """Two draws for each group: to start it, in the first round, and in the loop."""
        return 6 * len(groups)
