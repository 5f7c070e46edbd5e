"""Finds the loop axes that run along the same axis of some stored value, such as a layer's units or the tokens."""

from collections.abc import Hashable, Iterable

from backpass.compiler.targets.opencl.lowering.primitives import Partial, Place, place_of, squeezed
from backpass.compiler.targets.opencl.phases.expressions import ROWS, Load, along
from backpass.compiler.targets.opencl.phases.phase import Phase


def parallel_axis(phase: Phase, access: Load, axis: int | None) -> int | None:
    """The axis of a stored value that a loop axis runs along, from any offset: ROWS, or one of its long axes."""
    if axis is None or axis not in access.axes:
        return None
    if axis == ROWS:
        return ROWS
    counter = along(axis, phase.extents[axis])
    found = (own for own, index in enumerate(access.long_at) if index.terms == counter.terms)
    return None if phase.is_scatter else next(found, None)


def own_axis(phase: Phase, access: Load, axis: int | None) -> int | None:
    """Likewise, if the two are the same from end to end."""
    own = parallel_axis(phase, access, axis)
    if axis is None or own is None or own == ROWS:
        return own
    return own if (access.long_at[own].offset, squeezed(access.node.shape)[own]) == (0, phase.extents[axis]) else None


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
                    if (own := parallel_axis(phase, access, axis)) is not None:
                        self.join((phase, axis), (place_of(access.node), own))

    def join(self, one: tuple[Phase | Place, int], other: tuple[Phase | Place, int]) -> None:
        """`other` keeps its name."""
        self._parents[self.of(*one)] = self.of(*other)

    def of(self, owner: Phase | Place, axis: int) -> Hashable:
        key: Hashable = ROWS if axis == ROWS else (owner, axis)
        while (parent := self._parents.setdefault(key, key)) != key:
            self._parents[key] = key = self._parents[parent]
        return key
