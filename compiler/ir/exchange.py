"""The one primitive through which the ranks of a run meet."""

from collections.abc import Sequence
from dataclasses import dataclass

from backpass.compiler.ir.node import Node, Op
from backpass.compiler.ir.python_code import Code, call


@dataclass(frozen=True)
class Exchange(Op):
    """The sum over the ranks of a value that each rank's rows share."""

    folds = False

    def numpy(self, node: Node, args: Sequence[Code]) -> Code:
        return call("clock.over_ranks", args[0])


def exchange(x: Node) -> Node:
    return Node(Exchange(), (x,), x.shape, hint=f"{x.name or x.hint or 'part'}_total", origin=x.origin)
