"""Orders the shared-out work. Within a wave no worker waits for another; between waves all do."""

from dataclasses import dataclass
from itertools import groupby

from backpass.compiler.ir.loops import Loop
from backpass.compiler.ir.node import Node
from backpass.compiler.opencl_target.phase import Phase
from backpass.compiler.opencl_target.primitives import is_exchanged
from backpass.compiler.opencl_target.vectorise import Place, place_of


@dataclass(frozen=True)
class Repeat:
    """Waves that are run again and again, for a loop whose rounds the workers share."""

    first: int
    length: int
    rounds: int


def _same_part(earlier: Phase, later: Phase, place: Place) -> bool:
    """Whether each element that both touch is touched by one part alone, which runs them in this order."""
    if earlier.split == later.split in ("blocks", "alone"):
        return True
    is_in_order = (earlier.split, later.split) != ("ranges", "blocks")
    return is_in_order and earlier.owned.get(place) == later.owned.get(place) is not None


class Waves:
    def __init__(self, phases: list[Phase]) -> None:
        self.waves: list[list[Phase]] = []
        self.repeats: list[Repeat] = []
        self.within_a_wave: set[Loop] = set()
        self.exchanges: dict[int, list[Node]] = {}  # what the ranks add up, before so many waves of a step
        self._to_exchange: list[Node] = []
        self._floor = 0
        self._wave_of: dict[Phase, int] = {}
        self._touched: dict[Place, list[Phase]] = {}  # the phase that wrote a place last, and its readers since
        self._writer: dict[Place, Phase] = {}
        self._awaited: set[Phase] = set()
        for loop, run in groupby(phases, lambda phase: phase.loop):
            for together in [list(run)] if loop else [[phase] for phase in run]:
                self._exchange_for(together)
                self._add_run(loop, together)
        self._put_off_results()

    @property
    def per_step(self) -> int:
        return len(self.waves) + sum(repeat.length * (repeat.rounds - 1) for repeat in self.repeats)

    def places(self, wave: int) -> list[int]:
        """Where a wave comes among those of a step: more than once, if it is repeated."""
        order = list(range(len(self.waves)))
        for repeat in reversed(self.repeats):
            order[repeat.first : repeat.first + repeat.length] *= repeat.rounds
        return [place for place, each in enumerate(order) if each == wave]

    def _exchange_for(self, phases: list[Phase]) -> None:
        if any(node in self._to_exchange for phase in phases for node in phase.reads):
            self.exchanges[self.per_step], self._to_exchange, self._floor = self._to_exchange, [], len(self.waves)
        self._to_exchange += [node for phase in phases for node in phase.stores if is_exchanged(node)]

    def _add_run(self, loop: Loop | None, phases: list[Phase]) -> None:
        if loop and all(phase.split == "blocks" for phase in phases):
            # Rows do not meet in this loop, so each block runs all of its rounds without waiting.
            self.within_a_wave.add(loop)
            wave = max(map(self._earliest, phases))
            for phase in phases:
                self._add(phase, wave)
            return
        first = self._floor = len(self.waves) if loop else self._floor
        for phase in phases:
            self._add(phase, self._earliest(phase))
        if loop:
            self._floor = len(self.waves)
            self.repeats.append(Repeat(first, len(self.waves) - first, loop.rounds))

    def _before(self, phase: Phase) -> list[tuple[Phase, Place]]:
        before = [(self._writer[place], place) for place in map(place_of, phase.reads) if place in self._writer]
        return before + [(other, at) for at in map(place_of, phase.stores) for other in self._touched.get(at, [])]

    def _earliest(self, phase: Phase) -> int:
        waves = [self._wave_of[other] + (not _same_part(other, phase, place)) for other, place in self._before(phase)]
        return max([self._floor, *waves])

    def _add(self, phase: Phase, wave: int) -> None:
        if wave == len(self.waves):
            self.waves.append([])
        self.waves[wave].append(phase)
        self._wave_of[phase] = wave
        self._awaited.update(other for other, _ in self._before(phase))
        for place in map(place_of, phase.reads):
            self._touched.setdefault(place, []).append(phase)
        for place in map(place_of, phase.stores):
            self._writer[place], self._touched[place] = phase, [phase]

    def _put_off_results(self) -> None:
        """What nothing waits for, such as each weight's update, goes in the last wave, and so holds no other up."""
        last = len(self.waves) - 1
        if any(repeat.first + repeat.length > last for repeat in self.repeats):
            return
        for wave in self.waves[:last]:
            free = [phase for phase in wave if phase not in self._awaited and not phase.batched and not phase.loop]
            wave[:] = [phase for phase in wave if phase not in free]
            self.waves[last] += free
