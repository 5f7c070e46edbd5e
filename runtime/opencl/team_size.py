"""Chooses how many of a CPU's workers take part in each launch.

Handing values from core to core can cost ten times more on one machine than on another, and on a virtual one it changes
from minute to minute. The number of workers changes no result, so short steps simply try a smaller team now and then.
"""

import math
from collections import deque

import pyopencl as cl

# Longer steps always gain from every core. This is in the scheduler's own cautious guess.
LONGEST_DOUBTFUL_STEP = 5e-5
LAUNCHES_BETWEEN_TRIALS = 24
# A team whose threads happen to start on one core looks no faster than half of it, so that half must win clearly.
DOUBT = 1.1
FEWEST_TIMED_STEPS = 8
PACES_KEPT = 4  # of which the best counts, since a launch is often held up and never sped up


class TeamSize:
    def __init__(self, most: int, seconds_per_step: float) -> None:
        is_doubtful = seconds_per_step < LONGEST_DOUBTFUL_STEP
        self.sizes = [most >> halvings for halvings in range(most.bit_length() if is_doubtful else 1)]
        self.paces: dict[int, deque[float]] = {size: deque(maxlen=PACES_KEPT) for size in self.sizes}
        self.best, self.launches = 0, 0  # a position in `sizes`
        self.running: deque[tuple[cl.Event, int, int]] = deque(maxlen=LAUNCHES_BETWEEN_TRIALS)

    def choose(self) -> int:
        while self.running and self.running[0][0].command_execution_status == cl.command_execution_status.COMPLETE:
            event, size, steps = self.running.popleft()
            self.paces[size].append((event.profile.end - event.profile.start) / steps)
        near = [position for position in (self.best, self.best + 1, self.best - 1) if 0 <= position < len(self.sizes)]
        self.best = min(near, key=self._pace)
        # The first launch may have waited for a build, so the first trial is the third.
        trials, since = divmod(self.launches - 2, LAUNCHES_BETWEEN_TRIALS)
        others = [position for position in near if position != self.best]
        return self.sizes[others[trials % len(others)] if others and since == 0 else self.best]

    def _pace(self, position: int) -> float:
        return min(self.paces[self.sizes[position]], default=math.inf) * DOUBT**position

    def started(self, event: cl.Event, size: int, steps: int) -> None:
        if len(self.sizes) > 1 and steps >= FEWEST_TIMED_STEPS:
            self.running.append((event, size, steps))
            self.launches += 1
