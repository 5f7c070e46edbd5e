"""Orders the shared-out work. Within a wave no worker waits for another; between waves all do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import get_args

from backpass.compiler.ir.loops import Loop
from backpass.compiler.ir.node import Node
from backpass.compiler.targets.opencl.lowering.primitives import Place, is_exchanged, place_of
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.planning.tasks import Split, Task


@dataclass(frozen=True)
class Repeat:
    """Waves that are run again and again, for a loop whose rounds the workers share."""

    first: int
    length: int
    rounds: int


@dataclass(frozen=True)
class Waves:
    waves: list[list[Task]]  # each in the order in which a part runs it
    repeats: list[Repeat]
    within_a_wave: set[Loop]
    exchanges: Mapping[int, list[Node]]  # what the ranks add up, before so many waves of a step

    @property
    def tasks(self) -> list[Task]:
        return [task for wave in self.waves for task in wave]

    @property
    def per_step(self) -> int:
        return len(self.waves) + sum(repeat.length * (repeat.rounds - 1) for repeat in self.repeats)

    def places(self, wave: int) -> list[int]:
        """Where a wave comes among those of a step: more than once, if it is repeated."""
        order = list(range(len(self.waves)))
        for repeat in reversed(self.repeats):
            order[repeat.first : repeat.first + repeat.length] *= repeat.rounds
        return [place for place, each in enumerate(order) if each == wave]


def in_waves(tasks: Iterable[Task]) -> Waves:
    """Each task in the earliest wave that it can join."""
    ordering = _Ordering()
    for loop, run in groupby(tasks, lambda task: task.phase.loop):
        for together in [list(run)] if loop else [[task] for task in run]:
            ordering.add(loop, together)
    return ordering.finished()


def _same_part(earlier: Task, later: Task, place: Place) -> bool:
    """Whether each element that both touch is touched by one part alone, which runs them in this order."""
    if (earlier.split, earlier.axis) == (later.split, later.axis) in (("blocks", ROWS), ("alone", None)):
        return True
    is_in_order = (earlier.split, later.split) != ("ranges", "blocks")
    return is_in_order and earlier.owned.get(place) == later.owned.get(place) is not None


class _Ordering:
    def __init__(self) -> None:
        self.waves: list[list[Task]] = []
        self.repeats: list[Repeat] = []
        self.within_a_wave: set[Loop] = set()
        self.exchanges: dict[int, list[Node]] = {}
        self.to_exchange: list[Node] = []
        self.floor = 0
        self.wave_of: dict[Task, int] = {}
        self.touched: dict[Place, list[Task]] = {}  # the task that wrote a place last, and its readers since
        self.writer: dict[Place, Task] = {}
        self.awaited: dict[Task, list[tuple[Task, bool]]] = {}  # by which tasks, and whether on the same part

    def add(self, loop: Loop | None, tasks: list[Task]) -> None:
        self._exchange_for(tasks)
        if loop and all(task.split == "blocks" for task in tasks):
            # Rows do not meet in this loop, so each block runs all of its rounds without waiting.
            self.within_a_wave.add(loop)
            wave = max(map(self._earliest, tasks))
            for task in tasks:
                self._put(task, wave)
            return
        first = self.floor = len(self.waves) if loop else self.floor
        for task in tasks:
            self._put(task, self._earliest(task))
        if loop:
            self.floor = len(self.waves)
            self.repeats.append(Repeat(first, len(self.waves) - first, loop.rounds))

    def finished(self) -> Waves:
        """What nothing waits for, such as each weight's update, goes in the last wave, and so holds no other up."""
        self._keep_blocks_together()
        last = len(self.waves) - 1
        for wave in self.waves[:last] if all(each.first + each.length <= last for each in self.repeats) else ():
            free = [task for task in wave if task not in self.awaited and not (task.phase.batched or task.phase.loop)]
            wave[:] = [task for task in wave if task not in free]
            self.waves[last] += free
        waves = [sorted(wave, key=lambda task: get_args(Split).index(task.split)) for wave in self.waves]
        return Waves(waves, self.repeats, self.within_a_wave, self.exchanges)

    def _keep_blocks_together(self) -> None:
        """Where blocks must wait for the first wave anyway, they start in the second, and so stay in the cache."""
        if len(self.waves) < 2 or any(repeat.first < 2 for repeat in self.repeats):
            return
        for task in self.waves[0][::-1]:
            latest = min((self.wave_of[other] - (not same) for other, same in self.awaited.get(task, [])), default=0)
            if (task.split, task.axis) == ("blocks", ROWS) and latest > 0 and not task.phase.loop:
                self.waves[0].remove(task)
                self.waves[1].insert(0, task)
                self.wave_of[task] = 1

    def _exchange_for(self, tasks: list[Task]) -> None:
        if self.to_exchange and any(node in self.to_exchange for task in tasks for node in task.phase.reads):
            self.exchanges[Waves(self.waves, self.repeats, set(), {}).per_step] = self.to_exchange
            self.to_exchange, self.floor = [], len(self.waves)
        self.to_exchange += [node for task in tasks for node in task.phase.writes if is_exchanged(node)]

    def _before(self, task: Task) -> list[tuple[Task, Place]]:
        before = [(self.writer[place], place) for place in map(place_of, task.phase.reads) if place in self.writer]
        return before + [(other, at) for at in map(place_of, task.phase.writes) for other in self.touched.get(at, [])]

    def _earliest(self, task: Task) -> int:
        waves = [self.wave_of[other] + (not _same_part(other, task, place)) for other, place in self._before(task)]
        return max([self.floor, *waves])

    def _put(self, task: Task, wave: int) -> None:
        if wave == len(self.waves):
            self.waves.append([])
        self.waves[wave].append(task)
        self.wave_of[task] = wave
        for other, place in self._before(task):
            self.awaited.setdefault(other, []).append((task, _same_part(other, task, place)))
        for place in map(place_of, task.phase.reads):
            self.touched.setdefault(place, []).append(task)
        for place in map(place_of, task.phase.writes):
            self.writer[place], self.touched[place] = task, [task]
