"""Finds the loop axes that run along the same axis of some stored value, such as a layer's units or the tokens."""

from collections.abc import Hashable, Iterable

from backpass.compiler.opencl_target.lowering.primitives import Partial, Place, place_of, squeezed
from backpass.compiler.opencl_target.phases.expressions import ROWS, Load, along
from backpass.compiler.opencl_target.phases.phase import Phase


def own_axis(phase: Phase, access: Load, axis: int | None) -> int | None:
    """The axis of a stored value that is exactly this loop axis: ROWS, or a position among its long axes."""
    if axis is None or axis not in access.axes:
        return None
    if axis == ROWS:
        return ROWS
    wanted, sizes = (along(axis, phase.extents[axis]), phase.extents[axis]), squeezed(access.node.shape)
    own = next((own for own, found in enumerate(zip(access.long_at, sizes, strict=True)) if found == wanted), None)
    return None if phase.is_scatter else own


def own_axes(phase: Phase, axis: int | None) -> dict[Place, int | None]:
    """For each place that a phase touches, the axis of which a range of the loop axis touches only that range."""
    found: dict[Place, int | None] = {}
    for access in phase.accesses:
        place, own = (
            place_of(access.node),
            None if isinstance(access.node.op, Partial) else own_axis(phase, access, axis),
        )
        found[place] = own if found.get(place, own) == own else None
    return found


class Dimensions:
    """Gives one name to all such loop axes, and to those axes of the values."""

    def __init__(self, phases: Iterable[Phase]) -> None:
        self._parents: dict[Hashable, Hashable] = {}
        for phase in phases:
            for access in phase.accesses:
                for axis in access.axes - {ROWS}:
                    if (own := own_axis(phase, access, axis)) is not None:
                        self.join((phase, axis), (place_of(access.node), own))

    def join(self, one: tuple[Phase | Place, int], other: tuple[Phase | Place, int]) -> None:
        """`other` keeps its name."""
        self._parents[self.of(*one)] = self.of(*other)

    def of(self, owner: Phase | Place, axis: int) -> Hashable:
        key: Hashable = ROWS if axis == ROWS else (owner, axis)
        while (parent := self._parents.setdefault(key, key)) != key:
            self._parents[key] = key = self._parents[parent]
        return key
