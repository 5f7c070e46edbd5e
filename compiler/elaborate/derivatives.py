"""Reads `grad`, and notices where a `def` may have meant the partial derivative."""

from collections.abc import Collection, Mapping, Sequence

from backpass.compiler.diagnostics import Mistake
from backpass.compiler.elaborate import checks
from backpass.compiler.ir.node import Node, topological
from backpass.compiler.ir.reductions import Derivative
from backpass.compiler.syntax import tree


def _sources(node: Node) -> Sequence[Node]:
    """A derivative depends on its x only as its u does."""
    return node.args[:1] if isinstance(node.op, Derivative) else node.args


class Paths:
    """The ways by which u was computed from x."""

    def __init__(self, u: Node, x: Node) -> None:
        self.u, self.x, self.graph = u, x, topological([u])
        if x not in self.graph:
            raise checks.mismatch("the first argument of grad was not computed from the second", x)
        self.between = {x}
        for node in self.graph:
            if self.between.intersection(node.args):
                self.between.add(node)

    def derivative(self, fixed: Collection[Node]) -> Node:
        if self.x in fixed:
            message = "this is the very value that grad varies, so it cannot be fixed too; for a copy, write x + 0"
            raise checks.mismatch(message, self.x)
        held = [node for node in fixed if node in self.between]
        u = checks.scalar(self.u, "the first argument of grad")
        return Node(Derivative(), (u, self.x, *held), self.x.shape)

    def detours(self, arguments: Mapping[str, Node]) -> list[str]:
        """The arguments through which u reaches x, if it also does so through none of them."""
        others = {node for node in arguments.values() if node in self.between and node is not self.x}
        roots = [self.u] if others else []
        reached = set(topological(roots, operands=lambda node: () if node in others else _sources(node)))
        return [name for name, node in arguments.items() if node in others and {node, self.x} <= reached]


def total_or_partial(call: tree.Call, detours: list[str]) -> str:
    given = ", ".join(
        (f"{each.keyword.text} = " if each.keyword else "") + each.value.span.text for each in call.arguments
    )
    names = " and ".join(f"'{name}'" for name in detours)
    return (
        f"this is the total derivative, which also passes through {names}, since a caller computed that from what "
        f"grad varies; write grad({given}, fixed = [{', '.join(detours)}]) for the partial derivative, "
        f"or grad({given}, fixed = []) for the total one"
    )


def check_is_used(item: tree.Expression, value: Node, paths: Paths, is_listed: bool) -> None:
    """Holding a value that u never read changes nothing, which surprises only if the value was made on the spot."""
    if not (is_listed and isinstance(item, tree.Name)) and value not in paths.graph:
        raise Mistake("'fixed' takes a list of the names of values, as in fixed = [p, q]")
