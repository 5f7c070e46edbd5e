"""What ranks do together. Every one of them must make the same calls here, in the same order."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from backpass.base.functions import Array

T = TypeVar("T")


class World:
    """A process on its own."""

    rank, size = 0, 1

    def gather(self, value: T) -> list[T]:
        """Each rank's value, in the order of the ranks."""
        return [value]

    def from_first(self, value: T) -> T:
        """Rank 0's value."""
        return value

    def add_up(self, array: Array) -> None:
        """Replaces a contiguous array with its sum over the ranks."""

    def shared_memory(self, size: int) -> Array | None:
        """Bytes in which `add_up` is quicker, if the ranks are on one machine and it has the room."""
        return None

    def all_arrive(self, seconds: float) -> bool:
        """Whether every rank makes this call in time. It alone is safe when the others may be anywhere."""
        return True

    def abort(self, status: int) -> None:
        """Ends every rank."""
        raise SystemExit(status)
