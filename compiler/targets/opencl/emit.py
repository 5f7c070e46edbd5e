"""Plans to source: OpenCL C, inside the Python that describes it to the runtime."""

import re
from dataclasses import dataclass
from itertools import count, groupby
from typing import get_args

from backpass.compiler.ir.leaves import Constant, Uniform, Variable
from backpass.compiler.ir.movement import resized
from backpass.compiler.ir.node import Node, Rounds
from backpass.compiler.targets.module import CORE, BackEndCode
from backpass.compiler.targets.numpy.functions import quotation
from backpass.compiler.targets.opencl.cpu import code as cpu
from backpass.compiler.targets.opencl.cpu.tiles import Tiling
from backpass.compiler.targets.opencl.gpu import code as gpu
from backpass.compiler.targets.opencl.gpu.tiles import GroupTile
from backpass.compiler.targets.opencl.lowering.primitives import RunningSum
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.planning.homes import Home
from backpass.compiler.targets.opencl.planning.plan import Plan, title
from backpass.compiler.targets.opencl.planning.tasks import Split, Task
from backpass.compiler.targets.opencl.planning.waves import Repeat
from backpass.compiler.targets.opencl.profile import Machine, Profile, ceil_div, shares
from backpass.compiler.templating import render

RUNTIME = (
    *CORE,
    "backpass.runtime.opencl.kernels",
    "backpass.runtime.opencl.module",
    "backpass.runtime.ranks.exchange",
)


@dataclass(frozen=True)
class Function:
    number: int
    name: str
    comments: list[str]
    buffers: list[str]
    body: list[str]
    task: Task


@dataclass(frozen=True)
class Run:
    """Functions that are called in turn: once, in each round of a loop, or for each piece of a strip."""

    functions: list[Function]
    pieces: int | None
    loops: tuple[Rounds, ...]
    opens: set[Rounds]  # those of them that start here
    closes: set[Rounds]


@dataclass(frozen=True)
class Launch:
    """What some of a wave's work-groups run on a GPU."""

    split: Split
    runs: list[Run]
    groups: int


def _comment(text: str) -> str:
    """Users' text, unable to end a C comment, to splice lines, or to end the Python string around it."""
    plain = text.encode("ascii", "replace").decode().replace("\\", " ").replace('"', "'")
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", plain)


def _function(task: Task, number: int, plan: Plan[object]) -> Function:
    phase, tiling, memory = task.phase, plan.tilings[task], plan.memory
    comments = [*dict.fromkeys(_comment(quotation(span)) for span in phase.spans), plan.summary(task)]
    if isinstance(tiling, GroupTile):
        body = gpu.task_lines(task, tiling, memory, plan.machine)
    else:
        assert isinstance(tiling, Tiling)
        body = cpu.task_lines(tiling, memory)
    buffers = {memory.buffer(each.node) for each in phase.accesses if not isinstance(each.node.op, Uniform)}
    buffers -= {"block", "scratch"}  # which depend on the block
    return Function(number, f"{title(phase)}_phase{number}", comments, sorted(buffers), body, task)


def _runs(functions: list[Function], plan: Plan[object]) -> list[Run]:
    def nest(function: Function) -> tuple[Rounds, ...]:
        return tuple(loop.rounds for loop in function.task.phase.nest if loop in plan.waves.within_a_wave)

    groups = [(*key, list(run)) for key, run in groupby(functions, lambda each: (nest(each), each.task.strip))]
    nests = [(), *(loops for loops, _, _ in groups), ()]
    return [
        Run(
            run, strip and strip.pieces, loops, *({each for each in loops if each not in other} for other in neighbours)
        )
        for (loops, strip, run), *neighbours in zip(groups, nests, nests[2:], strict=False)
    ]


def _on_a_cpu(wave: list[Function], plan: Plan[object]) -> dict[str, list[Run]]:
    return {split: _runs([each for each in wave if each.task.split == split], plan) for split in get_args(Split)}


def _on_a_gpu(wave: list[Function], plan: Plan[object]) -> list[Launch]:
    blocks, launches = ceil_div(plan.rows, plan.team.block_rows), []
    for is_cut in (False, True):
        same = [each for each in wave if each.task.split == "blocks" and (each.task.axis != ROWS) == is_cut]
        if runs := _runs(same, plan):
            launches.append(Launch("blocks", runs, blocks * (runs[0].pieces or 1)))
    for each in wave:
        if each.task.split == "tiles" and isinstance(tile := plan.tilings[each.task], GroupTile):
            launches.append(Launch("tiles", _runs([each], plan), tile.groups))
    alone = [each for each in wave if each.task.split == "alone"]
    return launches + [Launch("alone", _runs(alone, plan), 1)] * bool(alone)


def _slot(home: Home, node: Node, plan: Plan[object]) -> str:
    long_axes = [axis for axis, size in enumerate(node.shape) if size > 1]
    vector_axis = "" if home.vector_axis is None else f", {long_axes[home.vector_axis]}, {home.panel}"
    if home.gap_axis is None:
        return f"Slot({home.offset}, {node.shape}{vector_axis})"
    axis, gap = long_axes[home.gap_axis], plan.machine.widest_panel
    shape, ranges = (
        resized(node.shape, axis, home.shape[home.gap_axis]),
        shares(node.shape[axis], plan.team.workers, gap),
    )
    return f"Slot({home.offset}, {shape}{vector_axis}, ranges=({axis}, {ranges}, {gap}))"


def _launches(waves: list[list[Function]], plan: Plan[object]) -> list[tuple[list[tuple[str, int]], int]]:
    """A step, as runs of (kernel, work-groups), each with how many times it is repeated."""
    if not plan.machine.is_gpu or plan.team.workers == 1:
        return [([("run", plan.team.workers)], plan.waves.per_step)]
    groups = [sum(launch.groups for launch in _on_a_gpu(wave, plan)) for wave in waves]
    each = [(f"wave{number}", max(count, 1)) for number, count in enumerate(groups)]

    def runs(done: int, end: int, repeats: list[Repeat]) -> list[tuple[list[tuple[str, int]], int]]:
        found = []
        for position, repeat in enumerate(repeats):
            if done <= repeat.first < end:
                body = runs(repeat.first, repeat.first + repeat.length, repeats[position + 1 :])
                rounds = (
                    [(body[0][0], body[0][1] * repeat.rounds.count)] if len(body) == 1 else body * repeat.rounds.count
                )
                found += [(each[done : repeat.first], 1), *rounds]
                done = repeat.first + repeat.length
        return [run for run in (*found, (each[done:end], 1)) if run[0]]

    return runs(0, len(each), plan.waves.repeats)


def _local_elements(wave: list[Task], plan: Plan[object]) -> int:
    tiles = [tile for task in wave if isinstance(tile := plan.tilings[task], GroupTile)]
    return max([4, *(gpu.local_elements(tile, plan.machine) for tile in tiles)])


def _kernels(plan: Plan[object]) -> dict[str, object]:
    memory, numbers = plan.memory, count()
    waves = [[_function(task, next(numbers), plan) for task in wave] for wave in plan.waves.waves]
    slots = {
        place: _slot(home, memory.nodes[place], plan)
        for place, home in memory.homes.items()
        if home.arena in ("state", "sums")
    }
    source = render(
        f"{plan.machine.profile.style}_routine.cl.j2",
        plan=plan,
        waves=waves,
        counters=sorted({loop.rounds.counter for task in plan.waves.tasks for loop in task.phase.nest}),
        shared_out=[(_on_a_gpu if plan.machine.is_gpu else _on_a_cpu)(wave, plan) for wave in waves],
        local_elements=[_local_elements(wave, plan) for wave in plan.waves.waves],
        inputs=[_comment(name) for name in memory.inputs],
        outputs=[_comment(name) for name in memory.outputs],
        draws=any(isinstance(node.op, Uniform) for task in plan.waves.tasks for node in task.phase.reads),
    )
    return {
        "plan": plan,
        "source": source,
        "row_loop": max(gpu.row_loop(task.phase) if plan.machine.is_gpu else 1 for task in plan.waves.tasks),
        "launches": _launches(waves, plan),
        "exchanges": {
            wave: range(memory.homes[nodes[0]].offset, memory.homes[nodes[-1]].offset + memory.homes[nodes[-1]].size)
            for wave, nodes in plan.waves.exchanges.items()
        },
        "variables": {place.name: slot for place, slot in slots.items() if type(place) is Variable},
        "sums": {
            place.name: slot for place, slot in slots.items() if isinstance(place, RunningSum) and not place.is_lost
        },
        "constants": [(slot, op.numpy(memory.nodes[op], [])) for op, slot in slots.items() if isinstance(op, Constant)],
        "outputs": {name: node.shape for name, node in memory.outputs.items()},
    }


def _with_notes(text: str, profile: Profile) -> BackEndCode:
    device = (
        f"a GPU of {profile.workers} compute units, with work-groups of {profile.group_items} items "
        f"and {profile.local_bytes // 1024} KB of local memory"
        if profile.style == "gpu"
        else f"a CPU of {profile.workers} core{'s' * (profile.workers > 1)}, with {profile.vector_bytes}-byte vectors"
    )
    notes = [
        f"Its kernels are tuned for {device}. They run on other devices too. "
        "The kernels follow the runtime, near the end of this file.",
        'It takes the best device that works, a GPU first. use_device("opencl:1") or --device opencl:1 names another.',
    ]
    requirements = "It needs only NumPy, pyopencl and an OpenCL driver."
    return BackEndCode("OpenCLModule", RUNTIME, requirements, text=text, notes=notes)


def opencl_code(plans: list[Plan[object]], machine: Machine) -> BackEndCode:
    common = render(f"{machine.profile.style}_common.cl.j2", machine=machine)
    text = render("kernels.py.j2", common=common, routines=[_kernels(plan) for plan in plans])
    return _with_notes(text, machine.profile)
