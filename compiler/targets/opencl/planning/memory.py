"""Gives every stored value its place. All of it is allocated once, as a few large buffers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from backpass.compiler.ir.index import UNBOUNDED, Index
from backpass.compiler.ir.leaves import Input
from backpass.compiler.ir.node import Node
from backpass.compiler.targets.opencl.lowering.primitives import (
    Copy,
    Partial,
    Place,
    is_exchanged,
    is_row_major,
    place_of,
)
from backpass.compiler.targets.opencl.phases.expressions import ROWS, Load
from backpass.compiler.targets.opencl.phases.layout import Layouts, run_of
from backpass.compiler.targets.opencl.phases.phase import Operand
from backpass.compiler.targets.opencl.planning.homes import Home, homes_of
from backpass.compiler.targets.opencl.planning.reuse import Need, tenants
from backpass.compiler.targets.opencl.planning.tasks import Team
from backpass.compiler.targets.opencl.planning.waves import Waves
from backpass.compiler.targets.opencl.profile import Machine


@dataclass(frozen=True)
class Memory:
    homes: Mapping[Place, Home]
    nodes: Mapping[Place, Node]
    sizes: dict[str, int]  # of each arena
    inputs: dict[str, Node]
    outputs: dict[str, Node]
    parts: int
    by_rows: bool  # a GPU's tiles span many blocks, so there each row's values lie together

    def buffer(self, node: Node) -> str:
        if isinstance(node.op, Input):
            return f"input{list(self.inputs).index(node.op.name)}"
        if isinstance(node.op, Copy) and node.op.output is not None:
            return f"output{list(self.outputs).index(node.op.output)}"
        return self.homes[place_of(node)].arena

    def lies_along(self, operand: Operand, axis: int) -> bool:
        """Whether neighbours along a loop axis are neighbours in the memory that an operand is read from."""
        loads = [step for step in operand.steps if isinstance(step, Load) and not is_row_major(step.node)]
        homes = [self.homes[place_of(load.node)] for load in loads]
        runs = [(run_of(load, axis, home.lanes), home) for load, home in zip(loads, homes, strict=True)]
        return any(run and run.axis == home.vector_axis != ROWS for run, home in runs)

    def address(self, node: Node, row: Index, at: Sequence[Index], part: Index) -> Index:
        home = self.homes[place_of(node)]
        at = [index for index, size in zip(at, node.shape, strict=True) if size > 1]
        if home.gap_axis is not None:
            at[home.gap_axis] += Index.variable("part", self.parts) * 2 * home.lanes
        if self.by_rows and node.batched:
            return Index.of(f"(long){row} * BLOCK_SIZE", UNBOUNDED) + home.address(Index(), at)
        return home.address(row, at) + part * home.stride


def allocate(waves: Waves, layouts: Layouts, machine: Machine, team: Team) -> Memory:
    tasks = waves.tasks
    # Values that the ranks add up lie side by side, so that each exchange is of one piece of memory.
    exchanged = [node for together in waves.exchanges.values() for node in together]
    touched = [*exchanged, *(node for task in tasks for node in (*task.phase.reads, *task.phase.writes))]
    nodes = {place_of(node): node for node in reversed(touched) if not is_row_major(node)}
    in_order = {place: nodes[place] for place in map(place_of, touched) if place in nodes}
    homes = homes_of(in_order, waves, layouts, machine, team)
    needs: dict[Place, Need] = {
        place: Need(home.arena, home.size, home.strip or home)
        for place, home in homes.items()
        if isinstance(place, Node) and home.size > 1 and not (isinstance(place.op, Partial) or is_exchanged(place))
    }
    sizes = dict.fromkeys(("state", "sums", "shared", "block", "scratch"), 0)
    for group in (*([place] for place in homes if place not in needs), *tenants(waves, needs)):
        arena, size = homes[group[0]].arena, max(homes[place].stride * homes[place].copies for place in group)
        # Scalars share cache lines, so that a core fetches many at once.
        offset = machine.vectors(sizes[arena]) * machine.lanes if size > 1 else sizes[arena]
        homes |= {place: replace(homes[place], offset=offset) for place in group}
        sizes[arena] = offset + size
    return Memory(
        homes,
        nodes,
        {arena: machine.vectors(size) * machine.lanes for arena, size in sizes.items()},
        {node.op.name: node for node in touched if isinstance(node.op, Input)},
        {node.op.output: node for node in touched if isinstance(node.op, Copy) and node.op.output is not None},
        team.workers,
        machine.is_gpu,
    )
