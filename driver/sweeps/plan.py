"""Compiles a sweep's whole grid and checks its data, so that no mistake waits for a late run."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from backpass.base.errors import Error
from backpass.base.functions import Array
from backpass.building import build
from backpass.building.arguments import split_settings
from backpass.building.sizes import sizes_from
from backpass.compiler import pipeline
from backpass.compiler.diagnostics import did_you_mean
from backpass.compiler.open_sizes import SizesNeeded
from backpass.compiler.pipeline import Request
from backpass.compiler.targets.opencl.profile import Tuning
from backpass.data.intake import Data, arrays_of, validation_arrays
from backpass.data.outputs import with_outputs
from backpass.data.tabular import Training
from backpass.model import Model
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.lazy import covering_slices
from backpass.runtime.devices import Device
from backpass.sweeps.builds import Build, builds_for
from backpass.sweeps.ledger import Ledger
from backpass.sweeps.training import Task


class Plan:
    def __init__(
        self, request: Request, ledger: Ledger, data: Data, valid: Data | None, settings: Mapping[str, Any]
    ) -> None:
        self.request, self.ledger = request, ledger
        self.loop_settings, self.settings = split_settings(settings)
        points = [build.as_sources(point) for point in ledger.points]
        training = Training(ledger.seeds, valid is not None, settings, points)
        arrays, self.labelling = arrays_of(
            self._at(0), data, None, training=None if ledger.measures_all_rows else training
        )
        held_out = validation_arrays(self._at(0), arrays, valid, self.labelling)
        try:
            builds = self._builds()
        except SizesNeeded as needed:
            self.request = replace(request, consts={**request.consts, **sizes_from(arrays, needed)})
            builds = self._builds()
        self.warnings = list(dict.fromkeys(line for each in builds for line in each.compiled(Tuning()).warnings))
        checked: dict[str, tuple[Dataset, Dataset | None]] = {}  # one copy, however many builds take the same inputs
        self.tasks = []
        for each in builds:
            spec = each.spec()
            if (inputs := repr(spec.inputs)) not in checked:
                checked[inputs] = Dataset(spec, arrays), None if held_out is None else Dataset(spec, held_out)
            self.tasks.append(Task(each, *checked[inputs], self.loop_settings))
            self._check_goal(self.tasks[-1])
        self.is_validated = valid is not None or all(each.spec().stages[-1].holdout for each in builds)

    def _at(self, point: int) -> Request:
        return replace(self.request, consts={**self.request.consts, **build.as_sources(self.ledger.points[point])})

    def _builds(self) -> list[Build]:
        stages = pipeline.elaborated(self._at(0)).stages if self.settings else []
        by_stage = {stage.name: self.settings for stage in stages}
        return builds_for([replace(self._at(point), settings=by_stage) for point in range(len(self.ledger.points))])

    def _check_goal(self, task: Task) -> None:
        spec, name = task.build.spec(), self.ledger.goal.name
        if not spec.stages:
            raise Error(f"{self.request.filename} has nothing to learn; add a block such as `train {{ minimize ... }}`")
        if name not in (known := list(dict.fromkeys(["loss", *spec.metrics]))):
            raise Error(
                f"the model has no metric '{name}'{did_you_mean(name, known) or '; it has ' + ', '.join(known)}"
            )
        if name == "loss" and not spec.stages[-1].measures_fit:
            choice = (
                f"one of {', '.join(known[1:])}" if known[1:] else "one that you add, such as a reconstruction error"
            )
            raise Error(
                "the value of cd or pcd does not measure fit, so it cannot rank a sweep; "
                f"give minimize or maximize a metric: {choice}"
            )
        parts = spec.stages[-1].evaluate.needs
        inputs = [each for part, names in parts.items() if part.partition("/")[0] == name for each in names]
        (task.valid or task.data).require(dict.fromkeys(inputs), f"ranking by '{name}'")

    def terms(self) -> dict[str, str]:
        """A digest of each thing that decides the sweep, under the words that a refusal to resume uses."""
        ledger, task = self.ledger, self.tasks[0]
        terms = {
            "model": self.request.source,
            "choice of constants": [self._at(point).consts for point in range(len(ledger.points))],
            "choice of seeds": ledger.seeds,
            "choice of settings": [self.settings, self.loop_settings],
            "dtype": self.request.dtype,
            "ranking": [ledger.goal.name, ledger.goal.maximize],
            "set of training rows": _digests(task.data),
            "set of validation rows": task.valid and _digests(task.valid),
        }
        return {
            what: hashlib.sha256(json.dumps(term, sort_keys=True).encode()).hexdigest() for what, term in terms.items()
        }

    def model(self, point: int, device: Device, state: dict[str, Array] | None) -> Model:
        request = self._at(point)
        return Model(request, device, 0, state, self.labelling and with_outputs(request, self.labelling))


def _digests(data: Dataset) -> dict[str, str]:
    found = {}
    for name in (*data.given, *(f"{name}/known" for name in data.given if data.spec.inputs[name].optional)):
        array, digest = data.stored(name), hashlib.sha256()
        for rows in covering_slices(array):
            digest.update(array[rows].tobytes())
        found[name] = digest.hexdigest()
    return found
