"""Builds one module for each family of a grid's points, and decides how many of its runs train at once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

from backpass.base.functions import Array
from backpass.building import build
from backpass.building.cache import answered_once
from backpass.compiler import pipeline
from backpass.compiler.pipeline import Compiled, Request
from backpass.compiler.targets.opencl.profile import Tuning
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.spec import ModelSpec
from backpass.runtime.devices import Device

if TYPE_CHECKING:
    from backpass.compiler.families import Family


@dataclass(frozen=True)
class Build:
    points: dict[int, dict[str, Array]]  # each one's values of the module's swept variables
    compiled: Callable[[Tuning], Compiled]

    def spec(self, tuning: Tuning | None = None) -> ModelSpec:
        return build.spec_of(self.compiled(tuning or Tuning()).text)

    def arranged(self, runs: int, data: Sequence[Dataset], device: Device) -> tuple[ModelSpec, int]:
        """The module for so many runs, and how many of them go side by side."""
        spec = self.spec()
        if device.opencl is None:
            return spec, 1
        from backpass.runtime.sweeps.side_by_side import lanes_that_fit

        turns = -(-runs // lanes_that_fit(spec, data, device.opencl))
        lanes = -(-runs // turns)
        launches = [launch for stage in spec.stages for run, _ in stage.step.code.launches for launch in run]
        workers = min(max(groups for _, groups in launches), device.opencl.cores)
        if lanes >= workers > 1:  # workers that each have a run of their own never wait for each other
            return self.spec(Tuning(workers=1)), lanes
        is_gpu_style = spec.stages[0].step.code.items is not None
        return spec, lanes if workers == 1 or is_gpu_style else 1


def builds_for(requests: Sequence[Request]) -> list[Build]:
    @cache
    def derived() -> list["Family"]:
        from backpass.compiler.families import families

        return families(requests)

    # To the cache, the whole grid is one request.
    whole = replace(requests[0], consts={str(point): repr(each.consts) for point, each in enumerate(requests)})

    def one(number: int, points: dict[int, dict[str, Array]]) -> Build:
        request = requests[min(points)]

        @cache
        def compiled(tuning: Tuning) -> Compiled:
            profile = request.profile and replace(request.profile, tuning=tuning)
            tuned = replace(request, profile=profile)
            key = replace(whole, profile=profile, filename=f"{number} {whole.filename}")
            return answered_once("sweeps", key, lambda _: pipeline.generate(tuned, derived()[number].derived))

        return Build(points, compiled)

    members = answered_once("families", whole, lambda _: [family.members for family in derived()])
    return [one(number, points) for number, points in enumerate(members)]
