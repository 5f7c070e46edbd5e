"""Orders the shared-out work. Within a wave no worker waits for another; between waves all do."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import get_args

from backpass.compiler.ir.loops import Loop
from backpass.compiler.ir.node import Node, Rounds
from backpass.compiler.targets.opencl.lowering.primitives import Place, is_exchanged, place_of
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.planning.tasks import Split, Task

#: In a loop whose tasks are all split so, the parts never meet, and each runs all of its rounds in one wave.
WITHOUT_WAITING = ({"blocks"}, {"alone"})


@dataclass(frozen=True)
class Repeat:
    """Waves that are run again and again, for a loop whose rounds the workers share."""

    first: int
    length: int
    per_round: int  # more than its length, if some of those waves are repeated themselves
    rounds: Rounds


@dataclass(frozen=True)
class Waves:
    waves: list[list[Task]]  # each in the order in which a part runs it
    repeats: list[Repeat]  # each before those within it
    within_a_wave: set[Loop]
    exchanges: Mapping[int, list[Node]]  # what the ranks add up, before so many waves of a step

    @property
    def tasks(self) -> list[Task]:
        return [task for wave in self.waves for task in wave]

    @property
    def per_step(self) -> int:
        return len(self.waves) + sum(repeat.per_round * (repeat.rounds.count - 1) for repeat in self.repeats)

    def places(self, wave: int) -> list[int]:
        """Where a wave comes among those of a step: more than once, if it is repeated."""
        order = list(range(len(self.waves)))
        for repeat in reversed(self.repeats):
            order[repeat.first : repeat.first + repeat.per_round] *= repeat.rounds.count
        return [place for place, each in enumerate(order) if each == wave]


def in_waves(tasks: Iterable[Task]) -> Waves:
    """Each task in the earliest wave that it can join."""
    ordering = _Ordering()
    ordering.add(tasks)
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

    def add(self, tasks: Iterable[Task], depth: int = 0) -> None:
        for inner, run in groupby(tasks, lambda task: task.phase.nest[depth : depth + 1]):
            if inner:
                self._add_loop(inner[0], list(run))
                continue
            for task in run:
                if any(node in self.to_exchange for node in task.phase.reads):
                    self._exchange()
                self.to_exchange += filter(is_exchanged, task.phase.writes)
                self._put(task, self._earliest(task))

    def _add_loop(self, loop: Loop, tasks: list[Task]) -> None:
        exchanges = any(is_exchanged(node) for task in tasks for node in task.phase.writes)
        if exchanges or any(node in self.to_exchange for task in tasks for node in task.phase.reads):
            self._exchange()
        if {task.split for task in tasks} in WITHOUT_WAITING and not exchanges:
            self.within_a_wave.update(inner for task in tasks for inner in task.phase.nest[len(loop.nest) - 1 :])
            wave = max(map(self._earliest, tasks))
            for task in tasks:
                self._put(task, wave)
            return
        first, start, position = len(self.waves), self._waves_so_far, len(self.repeats)
        self.floor = first
        self.add(tasks, len(loop.nest))
        self.floor, per_round = len(self.waves), self._waves_so_far - start
        self.repeats.insert(position, Repeat(first, len(self.waves) - first, per_round, loop.rounds))
        for place, nodes in [each for each in self.exchanges.items() if each[0] > start]:
            self.exchanges |= {place + number * per_round: nodes for number in range(loop.rounds.count)}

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

    @property
    def _waves_so_far(self) -> int:
        return Waves(self.waves, self.repeats, set(), {}).per_step

    def _exchange(self) -> None:
        if self.to_exchange:
            self.exchanges[self._waves_so_far] = self.to_exchange
            self.to_exchange, self.floor = [], len(self.waves)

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
