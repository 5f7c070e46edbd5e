"""A routine to a plan for one device. The plan is plain data, and printing it decides nothing."""

from dataclasses import dataclass

from backpass.compiler.ir.node import Node
from backpass.compiler.ir.program import Routine
from backpass.compiler.ir.sums import terms_of
from backpass.compiler.opencl_target.cpu import arrange as cpu
from backpass.compiler.opencl_target.fuse import fuse
from backpass.compiler.opencl_target.gpu import arrange as gpu
from backpass.compiler.opencl_target.lower import lower
from backpass.compiler.opencl_target.memory import Memory
from backpass.compiler.opencl_target.phase import ROWS, Phase
from backpass.compiler.opencl_target.primitives import Lost
from backpass.compiler.opencl_target.profile import Machine, Team
from backpass.compiler.opencl_target.statements import c_name
from backpass.compiler.opencl_target.vectorise import vectorise
from backpass.compiler.opencl_target.waves import Waves


@dataclass
class Plan:
    routine: Routine
    machine: Machine
    rows: int  # the batch that it is tuned for; it runs any
    team: Team
    waves: Waves
    memory: Memory


def schedule(routine: Routine, machine: Machine) -> Plan:
    rows = routine.batch or (gpu.usual_rows if machine.is_gpu else cpu.usual_rows)(machine)
    phases = fuse(lower(routine, machine.dtype))
    if machine.dtype == "float32":
        _note_long_sums(phases, routine.most_rows(rows))
    phases, layouts = vectorise(phases, machine, rows)
    if machine.is_gpu:
        team = gpu.arrange(phases, machine, rows)
    else:
        phases, team = cpu.arrange(phases, machine, rows, trains=bool(routine.writes))
    return Plan(routine, machine, rows, team, Waves(phases), Memory(phases, layouts, machine, team))


def _note_long_sums(phases: list[Phase], rows: int) -> None:
    for phase in phases:
        if reduction := phase.reduction:
            reduction.terms = terms_of(node := reduction.node, rows)
            if reduction.is_scatter and reduction.is_long and reduction.scatter_passes != ("=",):
                phase.stores.append(Node(Lost(), (node,), node.shape))


def plans_text(plans: list[Plan]) -> str:
    lines = []
    for plan in plans:
        lines.append(f"{plan.routine.name}: {plan.team.workers} workers, blocks of {plan.team.block_rows} rows")
        for number, wave in enumerate(plan.waves.waves):
            lines += [f"  wave {number}", *(f"    {title(phase)}: {summary(phase, plan.machine)}" for phase in wave)]
    return "\n".join(lines) + "\n"


def title(phase: Phase) -> str:
    names = [node.name for node in phase.nodes if node.name] or [node.hint for node in phase.nodes if node.hint]
    return c_name(names[0] if names else "phase")


def summary(phase: Phase, machine: Machine) -> str:
    words = [f"[{', '.join(['rows'] * phase.batched + [str(size) for size in phase.shape])}]"]
    if phase.partial:
        words.append("combines the parts' results")
    elif reduction := phase.reduction:
        kind = "product" if phase.is_product else "scatter" if reduction.is_scatter else reduction.how
        words.append(f"{kind} over [{', '.join(['rows'] * reduction.over_rows + [str(n) for n in reduction.extents])}]")
    if phase.loop:
        words.append(f"{phase.loop.rounds} rounds")
    tile = phase.group_tile
    if tile.staged:
        words.append("tiles of {} x {}, {} x {} in registers".format(*tile.staged, *tile.each))
    if tile.slices > 1:
        words.append(f"summed in {tile.slices} slices")
    if phase.vector_axis is not None and not machine.is_gpu:
        axis = "rows" if phase.vector_axis == ROWS else f"axis {phase.vector_axis}"
        words.append(f"vectors along {axis}, tiles of {phase.tile[0]} x {phase.tile[1]} vectors")
    if phase.skipping:
        words.append("skips zeros")
    ranges = "its terms" if phase.is_first_half else f"axis {phase.split_axis}"
    splits = {"alone": "one worker", "ranges": f"split along {ranges}"}
    return ", ".join([*words, splits.get(phase.split, f"split by {phase.split}")])
