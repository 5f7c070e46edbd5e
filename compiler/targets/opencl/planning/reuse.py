"""Lets a temporary take over the memory of one that is dead."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from backpass.compiler.targets.opencl.lowering.primitives import Place, place_of
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.planning.tasks import Task
from backpass.compiler.targets.opencl.planning.waves import Waves

MOST_CANDIDATES = 16  # the latest to die, which a cache is likeliest to hold


class Need(NamedTuple):
    arena: str
    size: int
    form: Hashable  # values of one form have each element at the same distance from their start


class _Use(NamedTuple):
    wave: int
    task: Task
    place: Place


def tenants(waves: Waves, needs: Mapping[Place, Need]) -> list[list[Place]]:
    """The places in groups, each of which can have one piece of memory in turn."""
    uses: dict[Place, list[_Use]] = {place: [] for place in needs}
    for number, wave in enumerate(waves.waves):
        for task in wave:
            for place in dict.fromkeys(map(place_of, (*task.phase.reads, *task.phase.writes))):
                if place in uses:
                    uses[place].append(_Use(number, task, place))
    # The next round of a loop may read or write it again.
    groups = [[place] for place in needs if any(use.task.phase.loop for use in uses[place])]
    uses = {place: own for place, own in uses.items() if not any(use.task.phase.loop for use in own)}
    group_of: dict[Place, list[Place]] = {}
    dead: list[Place] = []
    for task in waves.tasks:
        for place in (place for place in map(place_of, task.phase.writes) if place in uses):
            free = [old for old in dead[::-1][:MOST_CANDIDATES] if _can_follow(uses[old], uses[place][0], needs)]
            if free:
                dead.remove(old := min(free, key=lambda old: abs(needs[old].size - needs[place].size)))
            else:
                groups.append([])
            group_of[place] = group_of[old] if free else groups[-1]
            group_of[place].append(place)
        touched = dict.fromkeys(map(place_of, (*task.phase.reads, *task.phase.writes)))
        dead += [place for place in touched if place in uses and uses[place][-1].task is task]
    return groups


def _can_follow(old: list[_Use], new: _Use, needs: Mapping[Place, Need]) -> bool:
    before, after = needs[old[0].place], needs[new.place]
    is_alike = before.form == after.form
    return before.arena == after.arena and all(use.wave < new.wave or _is_done(use, new, is_alike) for use in old)


def _is_done(use: _Use, new: _Use, is_alike: bool) -> bool:
    """Within one wave: whether the part that writes each new element has itself finished with the old one there."""
    earlier, later = use.task, new.task
    if earlier.split != later.split or earlier.split == "tiles":
        return False
    if earlier.strip and earlier.strip is later.strip:
        return is_alike and earlier.in_pieces[use.place] == later.in_pieces[new.place] is not None
    if (earlier.split, earlier.axis) == (later.split, later.axis) in (("blocks", ROWS), ("alone", None)):
        return True
    same_ranges = earlier.granule == later.granule and earlier.owned[use.place] == later.owned[new.place] is not None
    return is_alike and same_ranges
