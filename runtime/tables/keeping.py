"""Where a table's cells are kept between one pass over them and the next."""

import io
from collections.abc import Callable

import polars as pl

from backpass.runtime.streaming.scratch import ScratchFile

Kept = Callable[[], pl.Series]
Keep = Callable[[pl.Series], Kept]


def in_memory(cells: pl.Series) -> Kept:
    return lambda: cells


def on_disk() -> Keep:
    scratch = ScratchFile()

    def keep(cells: pl.Series) -> Kept:
        place = scratch.append(cells.to_frame().write_ipc_stream(None, compression="lz4").getbuffer())
        return lambda: pl.read_ipc_stream(io.BytesIO(scratch.read(place))).to_series()

    return keep
