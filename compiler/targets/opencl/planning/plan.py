"""All that has been decided about one routine on one device. Printing it decides nothing."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

from backpass.compiler.ir.program import Routine
from backpass.compiler.targets.opencl.lowering.primitives import Partial
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.phases.phase import Phase
from backpass.compiler.targets.opencl.planning.memory import Memory
from backpass.compiler.targets.opencl.planning.tasks import Task, Team
from backpass.compiler.targets.opencl.planning.waves import Waves
from backpass.compiler.targets.opencl.profile import Machine

#: A style's own decisions about one task. Its text describes them.
Tiling = TypeVar("Tiling", covariant=True)


@dataclass(frozen=True)
class Plan(Generic[Tiling]):
    routine: Routine
    machine: Machine
    rows: int  # the batch that it is tuned for; it runs any that the routine may be given
    team: Team
    waves: Waves
    memory: Memory
    tilings: Mapping[Task, Tiling]

    def summary(self, task: Task) -> str:
        phase = task.phase
        words = [f"[{', '.join(['rows'] * phase.batched + [str(size) for size in phase.shape])}]"]
        if any(isinstance(node.op, Partial) for node in phase.reads) and not task.accumulates:
            words.append("combines the parts' results")
        elif reduction := phase.reduction:
            kind = "product" if phase.is_product else "scatter" if phase.is_scatter else reduction.how
            terms = ["rows"] * reduction.over_rows + [str(size) for size in reduction.extents]
            words.append(f"{kind} over [{', '.join(terms)}]")
        words += [f"{phase.rounds} rounds"] * bool(phase.loop) + [str(self.tilings[task])]
        ranges = "its terms" if task.splits_its_sum else f"axis {task.axis}"
        words.append(
            {"alone": "one worker", "ranges": f"split along {ranges}"}.get(task.split, f"split by {task.split}")
        )
        cut = "the rows" if task.strip_axis == ROWS else f"axis {task.strip_axis}"
        words += [f"{task.strip.length} of {cut} at a time"] if task.strip else []
        return ", ".join(filter(None, words))

    def __str__(self) -> str:
        lines = [f"{self.routine.name}: {self.team.workers} workers, blocks of {self.team.block_rows} rows"]
        for number, wave in enumerate(self.waves.waves):
            lines += [f"  wave {number}", *(f"    {title(task.phase)}: {self.summary(task)}" for task in wave)]
        return "\n".join(lines) + "\n"


def title(phase: Phase) -> str:
    names = [node.name for node in phase.nodes if node.name] or [node.hint for node in phase.nodes if node.hint]
    return c_name(names[0] if names else "phase")


def c_name(word: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", word).lstrip("_0123456789").rstrip("_") or "t"
