"""A model that has been built: its modules, and the one state that they all work on."""

from collections.abc import Generator, Mapping
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, cast

from backpass.base.errors import CompileError, DataError, TrainingError
from backpass.base.functions import Array
from backpass.building import build
from backpass.building.arguments import split_settings, whole_number
from backpass.building.cache import compiled_once
from backpass.building.energies import EnergyTools
from backpass.building.kept_tunings import with_known_tuning
from backpass.compiler import pipeline
from backpass.compiler.diagnostics import did_you_mean
from backpass.compiler.pipeline import Request
from backpass.compiler.targets.opencl.profile import Tuning
from backpass.runtime.core.dataset import checked_parameters
from backpass.runtime.core.engine import Engine
from backpass.runtime.core.loop import Progress, Trainer
from backpass.runtime.core.run import Run, new_state
from backpass.runtime.core.spec import ModelSpec
from backpass.runtime.devices import Device
from backpass.runtime.ranks.world import world
from backpass.runtime.running.recovery import Diverged, RecoveringTrainer
from backpass.runtime.running.repeated import RepeatedPrediction
from backpass.runtime.streaming.numpy_engine import StreamingNumPyEngine

if TYPE_CHECKING:
    from backpass.runtime.opencl.engine import OpenCLEngine

# Odd, and far from any small multiple of 2^64, so that no call meets the seed of another call or of a nearby model.
SEED_STRIDE = 0xD1342543DE82EF95


class Built:
    def __init__(self, request: Request, device: Device, seed: int, state: dict[str, Array] | None = None) -> None:
        self.device = device
        self._keeps_tuning = state is not None or bool(request.profile and request.profile.tuning != Tuning())
        request = self._tuned(request)
        try:
            compiled = compiled_once(request)
        except CompileError:
            if state is None:
                raise
            compiled = compiled_once(request := replace(request, lenient=True))
        spec, self.warnings = build.spec_of(compiled.text), compiled.warnings
        self._use(request, spec, make_engine(device, new_state(spec, seed) if state is None else _checked(spec, state)))
        self._saved_shapes = {name: array.shape for name, array in (state or {}).items()}
        self._check_saved(spec.from_data)
        for stage in spec.stages:
            self._check_saved(stage.chains, by_row=True)
        self._seeds = count(self.run.count("seed"), SEED_STRIDE)

    def _check_saved(self, shapes: Mapping[str, tuple[int, ...]], by_row: bool = False) -> None:
        """For values that a saved model need not have yet."""
        for name, shape in shapes.items():
            if name in self._saved_shapes and (found := self._saved_shapes[name][by_row:]) != shape:
                raise DataError(f"the model needs '{name}' with the shape {shape}, but the saved file has {found}")

    def seed_for_call(self, seed: int | None) -> int:
        """The one given, or else a new one each time, of which the first is the run's own."""
        return next(self._seeds) & (2**64 - 1) if seed is None else whole_number("seed", seed, 0, 2**64)

    def _use(self, request: Request, spec: ModelSpec, engine: Engine) -> None:
        self.request, self.run = request, Run(spec, engine)
        self.repeated = RepeatedPrediction(self.run, cast("OpenCLEngine", engine)) if self.device.opencl else None
        has_float64 = self.device.opencl is None or self.device.opencl.has_float64
        self.energies = EnergyTools(request, self.run, partial(make_engine, self.device) if has_float64 else None)
        self._trainers: dict[str, Trainer] = {"": RecoveringTrainer(self.run)}

    def _tuned(self, request: Request) -> Request:
        """A new run that brings no choices takes those that `backpass tune` found, and then keeps them."""
        return request if self._keeps_tuning else with_known_tuning(request, self.device)

    def fit(
        self,
        data: Mapping[str, Any],
        valid: Mapping[str, Any] | None,
        stage: str | None,
        watched: bool,
        resume: bool,
        on_ranks: bool,
        settings: Mapping[str, Any],
    ) -> Generator[Progress, None, None]:
        stages = [each.name for each in self.run.spec.stages]
        if stage is not None and stage not in stages:
            hint = did_you_mean(str(stage), stages) or f"; its stages are {', '.join(stages) or 'none'}"
            raise TrainingError(f"the model has no stage '{stage}'{hint}")
        for_loop, for_compiler = split_settings(settings)
        by_stage = dict.fromkeys([stage] if stage else stages, for_compiler)
        trainer = self.trainer(by_stage, on_ranks)
        for each in trainer.run.spec.stages:
            self._check_saved(each.optimizer_keeps)
        try:
            yield from trainer.fit(data, valid, stage, watched, for_loop, resume)
        except Diverged as diverged:
            raise self.explained(diverged, by_stage) from None

    def trainer(self, settings: dict[str, dict[str, str]], on_ranks: bool = False) -> Trainer:
        """Other settings, by stage, make another module, which trains the same state. So do several ranks."""
        if on_ranks and world().size > 1:
            return self._rank_trainer(settings)
        key = repr(settings) if any(settings.values()) else ""
        if key not in self._trainers:
            request = self._tuned(replace(self.request, settings=settings))
            spec, plain = build.spec_of(compiled_once(request).text), replace(request, settings={})
            if plain.profile != self.request.profile:  # a saved run has one tuning, so all its modules must
                self._use(plain, build.spec_of(compiled_once(plain).text), self.run.engine)
            self._trainers[key] = RecoveringTrainer(Run(spec, self.run.engine))
        self._keeps_tuning = True
        return self._trainers[key]

    def _rank_trainer(self, settings: dict[str, dict[str, str]]) -> Trainer:
        """Every rank runs rank 0's kernels, whatever its own device, since they add up each other's memory."""
        from backpass.runtime.ranks.cores import own_cores
        from backpass.runtime.ranks.training import RankTrainer, require_same

        request, cores = replace(self.request, settings=settings), len(own_cores())
        require_same("model, constants, settings and dtype", replace(request, filename="", profile=None))
        require_same("back end (NumPy or OpenCL)", request.profile is None)
        profile = request.profile
        if profile and self.device.opencl and self.device.opencl.is_cpu:
            profile = replace(profile, workers=min(profile.workers, cores))
        request = replace(request, profile=world().from_first(profile), ranks=world().size)
        if (key := repr(request)) not in self._trainers:
            self._trainers[key] = RankTrainer(build.spec_of(compiled_once(request).text), self.run.engine)
        self._keeps_tuning = True
        return self._trainers[key]

    def state_at_rest(self) -> dict[str, Array]:
        """The state as it would be if the fit in progress ended here."""
        stoppings = [trainer.stopping for trainer in self._trainers.values() if trainer.stopping]
        return {**self.run.state, **(stoppings[0].at_rest() if stoppings else {})}

    def explained(self, diverged: Diverged, settings: dict[str, dict[str, str]]) -> TrainingError:
        """Runs the bad step once more, with a look at every value in it."""
        from backpass.compiler.routines.trace import Trace

        request = replace(self.request, settings=settings)
        trace = Trace(pipeline.differentiated(pipeline.elaborated(request)), diverged.stage)
        spec = build.spec_of(pipeline.generate(request, trace.derived).text)
        assert spec.gradients
        flags = Run(spec, make_engine(self.device, diverged.state))
        culprit = trace.culprit(flags.means_of(spec.gradients, diverged.batch, diverged.clock))
        if not (culprit or spec.precisions):
            culprit = trace.overflow()
        precisions = "".join(f"check that the precision of {units} is positive, " for units in spec.precisions)
        clock, stage = diverged.clock, self.run.spec.stages[diverged.stage].name
        place = f"step {clock.step} (epoch {clock.epoch} of '{stage}')"
        advice = f"{precisions}try a lower learning rate, or scale the inputs"
        return TrainingError(
            f"training diverged at {place}; the last good weights are kept; {advice}\n{culprit}".rstrip()
        )


def make_engine(device: Device, state: dict[str, Array]) -> Engine:
    if device.opencl is None:
        return StreamingNumPyEngine(state)
    from backpass.runtime.opencl.engine import OpenCLEngine

    return OpenCLEngine(state, device.opencl)


def _checked(spec: ModelSpec, state: dict[str, Array]) -> dict[str, Array]:
    """A saved state, held to what this model's source declares."""
    from backpass.runtime.saved.damage import counter_faults, refuse

    refuse("the saved model", counter_faults(state, spec))
    for name, fresh in new_state(spec, 0).items():
        if not name.endswith("/follows") and (name not in state or state[name].shape != fresh.shape):
            found = f"has the shape {state[name].shape}" if name in state else "is missing"
            raise DataError(f"the model needs '{name}' with the shape {fresh.shape}, but in the saved file it {found}")
    state = state | checked_parameters(spec, {name: state[name] for name in spec.parameters if name in state})
    return {name: array.astype(spec.real) if array.dtype.kind == "f" else array for name, array in state.items()}
