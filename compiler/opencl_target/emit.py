"""Plans to source: OpenCL C, inside the Python that describes it to the runtime."""

import re
from dataclasses import dataclass
from itertools import count, groupby
from typing import get_args

from backpass.compiler.ir.leaves import Constant, Uniform, Variable
from backpass.compiler.ir.movement import resized
from backpass.compiler.ir.node import Node
from backpass.compiler.module import BackEndCode
from backpass.compiler.numpy_target.functions import quotation
from backpass.compiler.opencl_target.cpu import code as cpu
from backpass.compiler.opencl_target.gpu import code as gpu
from backpass.compiler.opencl_target.lower import ERROR, SUM
from backpass.compiler.opencl_target.memory import Home
from backpass.compiler.opencl_target.phase import Phase, Split
from backpass.compiler.opencl_target.profile import Machine, ceil_div
from backpass.compiler.opencl_target.schedule import Plan, summary, title
from backpass.compiler.templating import render


@dataclass
class Function:
    number: int
    name: str
    comments: list[str]
    buffers: list[str]
    body: list[str]
    phase: Phase


@dataclass
class Wave:
    functions: list[Function]
    by_blocks: list[tuple[int | None, list[Function]]]  # runs of functions, with their rounds if they are a loop
    by_tiles: list[Function]
    by_ranges: list[Function]
    alone: list[Function]
    block_groups: int
    local_elements: int

    @property
    def groups(self) -> int:
        return self.block_groups + sum(each.phase.group_tile.groups for each in self.by_tiles) + bool(self.alone)


def _comment(text: str) -> str:
    """Users' text, unable to end a C comment, to splice lines, or to end the Python string around it."""
    plain = text.encode("ascii", "replace").decode().replace("\\", " ").replace('"', "'")
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", plain)


def _function(phase: Phase, number: int, plan: Plan) -> Function:
    comments = [*dict.fromkeys(_comment(quotation(span)) for span in phase.spans), summary(phase, plan.machine)]
    body = (gpu.phase_lines if plan.machine.is_gpu else cpu.phase_lines)(phase, plan.memory, plan.machine)
    buffers = sorted(set(re.findall(r"\b(state|sums|shared|input\d+|output\d+)\b", "\n".join(body))))
    return Function(number, f"{title(phase)}_phase{number}", comments, buffers, body, phase)


def _wave(functions: list[Function], plan: Plan) -> Wave:
    blocks, ranges, tiles, alone = ([each for each in functions if each.phase.split == how] for how in get_args(Split))
    runs = groupby(blocks, lambda each: each.phase.loop if each.phase.loop in plan.waves.within_a_wave else None)
    return Wave(
        functions,
        [(loop and loop.rounds or None, list(run)) for loop, run in runs],
        tiles,
        ranges,
        alone,
        ceil_div(plan.rows, plan.team.block_rows) if blocks else 0,
        max([4, *(gpu.local_elements(each.phase, plan.machine) for each in functions)]),
    )


def _slot(home: Home, node: Node, plan: Plan) -> str:
    long_axes = [axis for axis, size in enumerate(node.shape) if size > 1]
    vector_axis = "" if home.vector_axis is None else f", {long_axes[home.vector_axis]}, {home.panel}"
    if home.gap_axis is None:
        return f"Slot({home.offset}, {node.shape}{vector_axis})"
    axis, gap = long_axes[home.gap_axis], plan.machine.widest_panel
    shape, shares = (
        resized(node.shape, axis, home.shape[home.gap_axis]),
        plan.machine.shares(node.shape[axis], plan.team.workers),
    )
    return f"Slot({home.offset}, {shape}{vector_axis}, ranges=({axis}, {shares}, {gap}))"


def _launches(waves: list[Wave], plan: Plan) -> list[tuple[list[tuple[str, int]], int]]:
    """A step, as runs of (kernel, work-groups), each with how many times it is repeated."""
    if not plan.machine.is_gpu or plan.team.workers == 1:
        return [([("run", plan.team.workers)], plan.waves.per_step)]
    each = [(f"wave{number}", max(wave.groups, 1)) for number, wave in enumerate(waves)]
    runs, done = [], 0
    for repeat in plan.waves.repeats:
        runs += [(each[done : repeat.first], 1), (each[repeat.first : repeat.first + repeat.length], repeat.rounds)]
        done = repeat.first + repeat.length
    return [run for run in (*runs, (each[done:], 1)) if run[0]]


def _kernels(plan: Plan) -> dict[str, object]:
    memory, numbers = plan.memory, count()
    waves = [_wave([_function(phase, next(numbers), plan) for phase in wave], plan) for wave in plan.waves.waves]
    slots = {
        place: _slot(home, memory.nodes[place], plan)
        for place, home in memory.homes.items()
        if home.arena in ("state", "sums")
    }
    variables = {place.name: slot for place, slot in slots.items() if isinstance(place, Variable)}
    source = render(
        f"{plan.machine.profile.style}_routine.cl.j2",
        plan=plan,
        waves=waves,
        inputs=[_comment(name) for name in memory.inputs],
        outputs=[_comment(name) for name in memory.outputs],
        draws=any(isinstance(node.op, Uniform) for wave in plan.waves.waves for phase in wave for node in phase.reads),
    )
    return {
        "plan": plan,
        "source": source,
        "row_loop": max(
            gpu.row_loop(phase) if plan.machine.is_gpu else 1 for wave in plan.waves.waves for phase in wave
        ),
        "launches": _launches(waves, plan),
        "exchanges": {
            wave: range(memory.homes[nodes[0]].offset, memory.homes[nodes[-1]].offset + memory.homes[nodes[-1]].size)
            for wave, nodes in plan.waves.exchanges.items()
        },
        "variables": {name: slot for name, slot in variables.items() if not name.startswith((SUM, ERROR))},
        "sums": {name.removeprefix(SUM): slot for name, slot in variables.items() if name.startswith(SUM)},
        "constants": [(slot, op.numpy(memory.nodes[op], [])) for op, slot in slots.items() if isinstance(op, Constant)],
        "outputs": {name: node.shape for name, node in memory.outputs.items()},
    }


def opencl_code(plans: list[Plan], machine: Machine) -> BackEndCode:
    common = render(f"{machine.profile.style}_common.cl.j2", machine=machine)
    return BackEndCode(
        "OpenCLEngine",
        "It needs Backpass's runtime and an OpenCL device.",
        text=render("kernels.py.j2", common=common, routines=[_kernels(plan) for plan in plans]),
        imports=[
            "from backpass.runtime.opencl.engine import OpenCLEngine",
            "from backpass.runtime.opencl.kernels import Kernels, Slot",
        ],
    )
