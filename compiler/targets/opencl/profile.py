"""What the scheduler knows of a device."""

from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Tuning:
    """Choices that replace the scheduler's own. None changes a result by more than its rounding."""

    block_rows: int | None = None
    workers: int | None = None  # at most; 1 runs many steps in one launch on any device
    split_products: bool | None = None  # along the axes of their weights, in place of their rows
    skip_zeros: bool = True
    tile_elements: int | None = None  # at most, in a GPU's tile


@dataclass(frozen=True)
class Profile:
    vector_bytes: int = 32
    workers: int = 4  # cores, or a GPU's compute units
    style: str = "cpu"  # or "gpu"
    group_items: int = 256  # a power of two; the runtime makes do with fewer where it must
    local_bytes: int = 32768
    tuning: Tuning = Tuning()


@dataclass(frozen=True)
class Machine:
    """A profile, for one type of number."""

    profile: Profile
    dtype: str

    @property
    def is_gpu(self) -> bool:
        return self.profile.style == "gpu"

    @property
    def item_bytes(self) -> int:
        return 4 if self.dtype == "float32" else 8

    @property
    def lanes(self) -> int:
        """How many neighbouring elements are best read at once: by one vector, or by a GPU's neighbouring items."""
        return 16 if self.is_gpu else min(16, max(2, self.profile.vector_bytes // self.item_bytes))

    def panel(self, length: int) -> int:
        """How many elements of a value's vector axis lie together, before the next row's."""
        padded = self.vectors(length) * self.lanes
        return padded if self.is_gpu else min(padded, self.widest_panel)

    @property
    def widest_panel(self) -> int:
        return 2 * self.lanes

    @property
    def registers(self) -> int:
        """AVX-512 has 32. So has Arm, but 16-byte vectors may also be SSE's, which has 16."""
        return 32 if self.profile.vector_bytes >= 64 else 16

    def vectors(self, length: int) -> int:
        return ceil_div(length, self.lanes)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def shares(length: int, parts: int, granule: int) -> list[int]:
    """How many elements of an axis each part owns. No granule has two owners."""
    bounds = [min(length, ceil_div(length, granule) * part // parts * granule) for part in range(parts + 1)]
    return [high - low for low, high in pairwise(bounds)]
