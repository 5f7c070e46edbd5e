"""The tunings that are worth a trial, and each one's compiled model."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from backpass.building import build
from backpass.compiler import pipeline
from backpass.compiler.targets.opencl.profile import Profile, Tuning
from backpass.runtime.core.spec import ModelSpec


@dataclass(eq=False)
class Candidate:
    changes: dict[str, Any]
    spec: ModelSpec
    seconds: list[float] = field(default_factory=list)  # for a step, in each turn of its latest race
    fault: str | None = None

    @classmethod
    def compiled(cls, request: pipeline.Request, changes: dict[str, Any]) -> "Candidate":
        assert request.profile
        request = replace(request, profile=replace(request.profile, tuning=Tuning(**changes)))
        return cls(changes, build.spec_of(pipeline.compile_source(request).text))

    @property
    def title(self) -> str:
        return ", ".join(f"{knob}={value}" for knob, value in self.changes.items()) or "default"

    @property
    def steps(self) -> str:
        """The generated source of training. Candidates that agree in this can differ only by noise."""
        return repr([(stage.step.code.source, stage.step.code.launches) for stage in self.spec.stages])


def neighbours(profile: Profile, batch: int, has_real_rows: bool) -> Iterator[dict[str, Any]]:
    """One knob at a time."""
    knobs: dict[str, list[Any]] = {"split_products": [False, True]}
    if profile.style == "gpu":
        knobs |= {"workers": [1, 2], "block_rows": [1, 2, 4, 8, 16], "tile_elements": [256, 1024, 4096]}
    else:
        knobs |= {"workers": [1, max(1, profile.workers // 2), profile.workers], "block_rows": [8, 16, 32, 64]}
        # Random rows lack the zeros of real ones, so they would judge this unfairly.
        knobs["skip_zeros"] = [False] * has_real_rows
    knobs["block_rows"] = [min(rows, batch) for rows in knobs["block_rows"]]
    for knob, values in knobs.items():
        yield from ({knob: value} for value in dict.fromkeys(values))
