"""How a tile takes its terms, so that a long float32 sum does not drift."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto

from backpass.compiler.ir.sums import LONGEST_PLAIN_SUM
from backpass.compiler.targets.opencl.code.lines import Lines
from backpass.compiler.targets.opencl.cpu.loops import Loops

RUN = 64  # terms of a long sum that are added in a register, before they join its total
MOST_PLAIN_RUNS = 256


class Summing(Enum):
    PLAIN = auto()
    IN_RUNS = auto()
    COMPENSATED = auto()  # in runs, whose total keeps what rounding leaves out

    def start(self, code: Lines, type: str, totals: str, count: int) -> None:
        if self is Summing.COMPENSATED:
            code.add(f"{type} lost[{count}];")
        if self is not Summing.PLAIN:
            lost = "lost[slot] = " * (self is Summing.COMPENSATED)
            code.add(f"for (int slot = 0; slot < {count}; slot++) {totals}[slot] = {lost}0;")

    @contextmanager
    def run(self, code: Lines, type: str, totals: str, slots: Mapping[str, object], start: str) -> Iterator[None]:
        """Accumulators by name, which end in these slots of the totals. `start` may mention `{slot}`."""
        with code.block(""):
            code.add(f"{type} {', '.join(f'{name} = {start.format(slot=slot)}' for name, slot in slots.items())};")
            yield
            code.add(
                " ".join(self._ending(type, f"{totals}[{slot}]", f"lost[{slot}]", name) for name, slot in slots.items())
            )

    def _ending(self, type: str, total: str, lost: str, run: str) -> str:
        if self is Summing.COMPENSATED:
            return f"{lost} += {run}; CARRY({type}, {total}, {lost})"
        return f"{total} {'=' if self is Summing.PLAIN else '+='} {run};"


def summing_for(loops: Loops) -> Summing:
    space = loops.space
    reduction, summed = space.task.phase.reduction, space.task.lanes.summed
    if not (reduction and reduction.is_long):
        return Summing.PLAIN
    side_by_side = 1 if summed is None else space.group([summed]).most // space.group([summed], summed).most
    if (terms := reduction.terms // side_by_side) <= LONGEST_PLAIN_SUM:
        return Summing.PLAIN
    return Summing.IN_RUNS if terms // min(RUN, loops.k[-1].most) <= MOST_PLAIN_RUNS else Summing.COMPENSATED
