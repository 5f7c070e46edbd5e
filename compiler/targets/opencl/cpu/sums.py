"""How a tile takes its terms, so that a long float32 sum does not drift."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from backpass.compiler.ir.sums import LONGEST_PLAIN_SUM
from backpass.compiler.targets.opencl.code.lines import Lines
from backpass.compiler.targets.opencl.cpu.loops import Loops
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.phases.phase import MOST_PLAIN_BLOCKS
from backpass.compiler.targets.opencl.profile import ceil_div

RUN = 64  # terms of a long sum that are added in a register, before they join its total
LONGEST_RUN = 3 * RUN
MOST_PLAIN_RUNS = LONGEST_PLAIN_SUM - LONGEST_RUN - MOST_PLAIN_BLOCKS


@dataclass(frozen=True)
class Summing:
    group: int | None = None  # the one of K whose loop is cut into runs; with None, all terms are one run
    length: int = RUN  # of a run, in that loop's rounds
    is_compensated: bool = False  # the total keeps what rounding leaves out

    @property
    def is_plain(self) -> bool:
        return self.group is None

    def start(self, code: Lines, type: str, totals: str, count: int) -> None:
        if self.is_compensated:
            code.add(f"{type} lost[{count}];")
        if not self.is_plain:
            lost = "lost[slot] = " * self.is_compensated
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
        if self.is_compensated:
            return f"{lost} += {run}; CARRY({type}, {total}, {lost})"
        return f"{total} {'=' if self.is_plain else '+='} {run};"


def summing_for(loops: Loops, skips_zeros: bool) -> Summing:
    """Where zeros may be skipped, a run is the terms of one mask, so that both ways give the same bits."""
    task, lengths = loops.space.task, [group.most for group in loops.k]
    reduction, most = task.phase.reduction, LONGEST_PLAIN_SUM - MOST_PLAIN_BLOCKS * task.accumulates
    if not (reduction and reduction.is_long):
        return Summing()
    terms = math.prod(lengths)
    if ROWS in task.phase.reduced_axes and not task.accumulates:
        terms *= ceil_div(reduction.terms // task.phase.size(task.phase.reduced_axes), loops.space.team.block_rows)
    if terms <= most:
        return Summing()
    group, longest = len(lengths) - 1, RUN if skips_zeros else LONGEST_RUN
    while group and math.prod(lengths[group:]) <= longest and not skips_zeros:
        group -= 1
    inner = math.prod(lengths[group + 1 :])
    return Summing(group, longest // inner, terms // (min(longest // inner, lengths[group]) * inner) > MOST_PLAIN_RUNS)
