"""Where a run stands, and the random draws that belong there."""

import math
import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from backpass.base.functions import Array

INITIAL_STREAM = 0
PREDICTION_STREAM = 1
FIRST_STAGE_STREAM = 2


@lru_cache(maxsize=64)
def philox(thread: int) -> Any:
    """One for each thread, since making a generator takes longer than a small step's draws."""
    return np.random.Philox(0)


@dataclass(frozen=True)
class Clock:
    """A draw depends only on these numbers, its site and its position, so every back end makes the same ones."""

    seed: int
    stream: int
    step: int = 1
    epoch: int = 1
    first_row: int = 0
    rows: int = 1
    last_step: int = 0  # at which the stage's latest fit is to end; 0 until it has taken a step

    @property
    def progress(self) -> float:
        """The step of a clock in training is not yet done."""
        done = self.step - (self.stream >= FIRST_STAGE_STREAM)
        return min(done / self.last_step, 1) if self.last_step else 0

    def uniform_rows(self, site: int, shape: tuple[int, ...], dtype: Any, iteration: int = 0) -> Array:
        """Draws from [0, 1) for each row. A Philox block gives eight, and a row starts on a block of its own."""
        size = math.prod(shape)
        blocks = -(-size // 8)
        generator = philox(threading.get_ident())
        place = {"key": (self.seed, self.stream), "counter": (self.first_row * blocks, site, self.step, iteration)}
        unused = {"buffer": (0, 0, 0, 0), "buffer_pos": 4, "has_uint32": 0, "uinteger": 0}
        generator.state = {"bit_generator": "Philox", "state": place, **unused}
        words = generator.random_raw(self.rows * blocks * 4).view(np.uint32)
        draws = (words.reshape(self.rows, -1)[:, :size] >> 8).astype(dtype)
        draws *= 2.0**-24
        return draws.reshape(self.rows, *shape)

    def uniform(self, site: int, shape: tuple[int, ...], dtype: Any, iteration: int = 0) -> Array:
        """Draws that all rows share."""
        return Clock(self.seed, self.stream, self.step).uniform_rows(site, shape, dtype, iteration)[0]
