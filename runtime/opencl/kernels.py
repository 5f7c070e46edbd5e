"""How a generated module describes one routine's OpenCL code and memory."""

import math
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pyopencl as cl

from backpass.base.functions import Array
from backpass.runtime.opencl.queue import Queue


@dataclass(frozen=True)
class Slot:
    """An array's place in a buffer: cut along `vector_axis` into padded panels, which lie one after another."""

    offset: int
    shape: tuple[int, ...]
    vector_axis: int | None = None
    panel: int = 1
    #: An axis that is cut into ranges, their lengths, and the padding after each, which `shape` includes.
    ranges: tuple[int, list[int], int] | None = None

    def _picked(self) -> tuple[slice | Array, ...]:
        """The array's own elements, among the padded ones."""
        assert self.ranges
        axis, lengths, gap = self.ranges
        places = np.arange(sum(lengths)) + gap * np.repeat(np.arange(len(lengths)), lengths)
        return *[slice(None)] * axis, places

    def _panels(self, arena: Array) -> Array:
        length = 1 if self.vector_axis is None else self.shape[self.vector_axis]
        shape = (-(-length // self.panel), math.prod(self.shape) // length, self.panel)
        return arena[self.offset : self.offset + math.prod(shape)].reshape(shape)

    def _pieces(self, arena: Array, array: Array) -> list[tuple[Array, Array]]:
        """Matching views of the stored panels and of the array: the whole panels, and then a ragged one."""
        panels = self._panels(arena)
        turned = array[..., None] if self.vector_axis is None else np.moveaxis(array, self.vector_axis, -1)
        *others, length = turned.shape
        whole, rest = divmod(length, self.panel)
        in_panels = np.moveaxis(turned[..., : length - rest].reshape(*others, whole, self.panel), -2, 0)
        pieces = [(panels[:whole].reshape(in_panels.shape), in_panels)]
        return pieces + [(panels[-1].reshape(*others, self.panel)[..., :rest], turned[..., length - rest :])] * bool(
            rest
        )

    def stored(self, arena: Array) -> list[Array]:
        """Views that cover its elements, and none of the padding."""
        panels = self._panels(arena)
        rest = 0 if self.vector_axis is None else self.shape[self.vector_axis] % self.panel
        return [panels[:-1], panels[-1, :, :rest]] if rest else [panels]

    def put(self, arena: Array, array: Array) -> None:
        if self.ranges:
            given, array = array, np.zeros(self.shape, arena.dtype)
            array[self._picked()] = given
        for stored, part in self._pieces(arena, np.asarray(array)):
            stored[...] = part

    def get(self, arena: Array) -> Array:
        if self.vector_axis is None:
            return arena[self.offset : self.offset + 1].reshape(self.shape).copy()
        array = np.empty(self.shape, arena.dtype)
        for stored, part in self._pieces(arena, array):
            part[...] = stored
        return np.ascontiguousarray(array[self._picked()]) if self.ranges else array


class Exchanges(Protocol):
    """How kernels that run one part of each batch share their sums with those that run the others."""

    def own_rows(self, rows: int) -> int:
        """At most, of a batch."""

    def defines(self) -> tuple[str, ...]:
        """What a kernel needs to pick its own rows."""

    def scratch(self, queue: Queue, size: int) -> cl.Buffer: ...

    def add_up_before(self, wave: int, queue: Queue, scratch: cl.Buffer, real: Any) -> None: ...


@dataclass(frozen=True, eq=False)
class Kernels:
    source: str
    real: Any
    rows: int  # the batch that the code is tuned for; it runs any
    block_rows: int
    parts: int  # of a step
    row_loop: int  # the most elements of one row that are counted together with the rows
    items: int | None  # in a work-group, at most; None for the CPU's style, whose groups have one
    launches: list[tuple[list[tuple[str, int]], int]]  # a step: runs of (kernel, work-groups), each repeated so often
    seconds_per_step: float  # a cautious guess
    sizes: dict[str, int]  # in elements: state, sums, shared, each block, and each part's scratch
    inputs: list[str]
    outputs: dict[str, tuple[int, ...]]
    writes: list[str]
    variables: dict[str, Slot]
    sums: dict[str, Slot]
    constants: list[tuple[Slot, Array]]
    exchanges: Exchanges | None = None

    def bytes_of(self, arena: str) -> int:
        return self.sizes[arena] * int(np.dtype(self.real).itemsize)

    def scratch_bytes(self, rows: int) -> int:
        rows = self.exchanges.own_rows(rows) if self.exchanges else rows
        blocks = -(-rows // self.block_rows)
        copies = {"shared": 1, "block": blocks, "scratch": min(blocks, self.parts)}
        return sum(self.bytes_of(arena) * count for arena, count in copies.items())
