"""Which elements of each stored value a phase touches, in terms of its own loop axes."""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

from backpass.compiler.ir.index import Index
from backpass.compiler.ir.node import Node
from backpass.compiler.opencl_target.evaluate import At, Evaluator
from backpass.compiler.opencl_target.phase import ROWS, Phase, whole
from backpass.compiler.opencl_target.vectorise import place_of


class Access(NamedTuple):
    node: Node
    #: For each loop axis that is exactly one of the node's own, that one: ROWS, or a position among its long axes.
    axes: dict[int, int]


class Accesses(NamedTuple):
    terms: list[Access]  # read by the reduction
    others: list[Access]  # read after it
    stores: list[Access]


class _Recorder(Evaluator):
    def __init__(self, phase: Phase) -> None:
        super().__init__(phase)
        self.point = {axis: Index.variable(f"i{axis}", n) for axis, n in enumerate(phase.extents)}
        self.point[ROWS] = Index.variable("row")
        self.loop_axes = {index: axis for axis, index in self.point.items()}
        self.found: list[Access] = []

    def load(self, node: Node, row: Index, at: At) -> str:
        long = [index for index, size in zip(at, node.shape, strict=True) if size > 1]
        sizes = [size for size in node.shape if size > 1]
        axes = {
            self.loop_axes[index]: own
            for own, index in enumerate(long)
            if index in self.loop_axes and index.high + 1 == sizes[own]
        }
        self.found.append(Access(node, axes | ({ROWS: ROWS} if node.batched else {})))
        return ""

    def load_index(self, node: Node, row: Index, at: At) -> str:
        if node in self.phase.reads:
            self.load(node, row, at)
        return "index"

    def immediate(self, node: Node) -> str:
        return ""

    def apply(self, node: Node, operands: list[str]) -> str:
        return ""


def accesses_of(phase: Phase) -> Accesses:
    if phase.reduction and phase.reduction.is_scatter:
        return Accesses(*([_anywhere(node) for node in nodes] for nodes in (phase.reads, (), phase.stores)))
    terms, others, stores = _Recorder(phase), _Recorder(phase), _Recorder(phase)
    if phase.reduction:
        for operand in phase.reduction.operands:
            terms.operand(operand, terms.point)
        others.assume(whole(phase.reduction.node), others.point, "")
    for node in phase.nodes:
        others.operand(whole(node), others.point)
    for node in phase.stores:
        stores.load(node, Index(), whole(node).at(stores.point))
    return Accesses(terms.found, others.found, stores.found)


def _anywhere(node: Node) -> Access:
    return Access(node, {ROWS: ROWS} if node.batched else {})


def dimensions(accesses: dict[Phase, Accesses]) -> dict[tuple[Phase, int], Hashable]:
    """Gives one name to all loop axes that run along the same axis of some value, such as a layer's units."""
    parents: dict[Hashable, Hashable] = {}

    def root(key: Hashable) -> Hashable:
        while (parent := parents.setdefault(key, key)) != key:
            parents[key] = key = parents[parent]
        return key

    for phase, kinds in accesses.items():
        for access in flattened(kinds):
            for axis, own in access.axes.items():
                if axis != ROWS:
                    parents[root((phase, axis))] = root((place_of(access.node), own))
    return {(phase, axis): root((phase, axis)) for phase in accesses for axis in range(len(phase.extents))}


def flattened(kinds: Iterable[list[Access]]) -> list[Access]:
    return [access for kind in kinds for access in kind]
