"""Samples and likelihoods. Each builds a small model from the user's, and runs it on the same weights."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from backpass.base.errors import CompileError
from backpass.base.functions import Array
from backpass.base.names import FREE_ENERGY
from backpass.building import build
from backpass.compiler import pipeline
from backpass.compiler.diagnostics import did_you_mean
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.engine import Engine
from backpass.runtime.core.run import Run
from backpass.runtime.running import chains
from backpass.runtime.running.chains import LogPartition

if TYPE_CHECKING:
    from backpass.compiler.ir.program import EnergyModel, Program

METHODS = ("exact", "ais")
CHAINS, STEPS = 128, 10_000


@dataclass(frozen=True)
class Likelihood:
    """The mean log-probability of some rows under one energy, with the interval that log Z's leaves it."""

    energy: str
    term: str  # the `cd` or `pcd` that says what is clamped to what
    value: float
    low: float
    high: float
    kind: str  # "exact", "estimate", "bound", "estimate of a bound", or "score"


class EnergyTools:
    def __init__(
        self, request: pipeline.Request, run: Run, float64_engine: Callable[[dict[str, Array]], Engine] | None = None
    ) -> None:
        """`float64_engine` makes one for a state, if the device has that type."""
        self.request, self.run, self.float64_engine = request, run, float64_engine
        self.built: dict[object, Run] = {}

    @cached_property
    def program(self) -> Program:
        return pipeline.elaborated(self.request)

    @cached_property
    def _in_float64(self) -> EnergyTools:
        assert self.float64_engine
        twin = EnergyTools(replace(self.request, dtype="float64"), Run(self.run.spec, self.float64_engine({})))
        twin.program = self.program
        return twin

    def _scoring_tools(self) -> EnergyTools:
        """Real units can make a free energy and log Z so large that float32 loses their difference."""
        if not (self.run.spec.precisions and self.float64_engine) or self.request.dtype == "float64":
            return self
        state = {name: np.asarray(value) for name, value in self.run.state.items()}
        self._in_float64.run.state.update(
            {
                name: value.astype(np.float64 if value.dtype.kind == "f" else value.dtype)
                for name, value in state.items()
            }
        )
        return self._in_float64

    def _tool(self, make: Callable[..., Program], *args: object) -> Run:
        if (make, args) not in self.built:
            with pipeline.reporting_mistakes():
                derived = pipeline.differentiated(make(self.program, *args))
            self.built[make, args] = Run(
                build.spec_of(pipeline.generate(self.request, derived).text), self.run.engine, self.run.spec
            )
        return self.built[make, args]

    def _seed(self, seed: int | None) -> int:
        return self.run.count("seed") if seed is None else seed

    def sample(self, count: int, steps: int, seed: int | None) -> dict[str, Array]:
        from backpass.compiler.routines import samplers

        free, energies = self._tool(samplers.free_outputs), list(self.program.energies.values())
        samples = free.predict({}, seed, rows=count) if free.spec.outputs else {}
        usable = [energy for energy in energies if not energy.per_example]
        if not samples and not energies:
            raise CompileError("there is nothing to sample: the model has no energy, and every output needs an input")
        random = np.random.default_rng(self._seed(seed))
        # With nothing else to give, an energy that reads per-example values gets to say why it cannot be sampled.
        for energy in usable if usable or samples else energies:
            units = chains.sample_units(self._tool(samplers.gibbs_rounds, energy), count, steps, random)
            prefix = f"{energy.name}." if len(energies) > 1 or samples.keys() & units.keys() else ""
            samples |= {prefix + name: value for name, value in units.items()}
        return samples

    def _energy(self, name: str | None) -> EnergyModel:
        energies = self.program.energies
        if name is None and len(energies) == 1:
            [name] = energies
        if name not in energies:
            hint = did_you_mean(str(name), energies) or f"; it has {', '.join(energies) or 'none'}"
            raise CompileError(
                (f"the model has no energy '{name}'" if name else "name one of the model's energies") + hint
            )
        return energies[name]

    def log_partition(self, name: str | None, method: str, count: int, steps: int, seed: int | None) -> LogPartition:
        from backpass.compiler.routines import samplers

        if (scoring := self._scoring_tools()) is not self:
            return scoring.log_partition(name, method, count, steps, seed)
        energy = self._energy(name)
        if method not in METHODS:
            raise CompileError(f"the method is 'exact' or 'ais', not {method!r}")
        if method == "exact":
            return chains.enumerated_log_partition(self._tool(samplers.enumeration, energy))
        random = np.random.default_rng(self._seed(seed))
        search, scorer = self._tool(samplers.mode_search, energy), self._tool(samplers.tempered_free_energy, energy)
        return chains.annealed_log_partition(
            search, scorer, self._tool(samplers.annealing, energy), count, steps, random
        )

    def likelihood(self, data: Mapping[str, Any], count: int, steps: int, seed: int | None) -> list[Likelihood]:
        from backpass.compiler.routines import samplers

        if (scoring := self._scoring_tools()) is not self:
            return scoring.likelihood(data, count, steps, seed)
        queries = samplers.fitted_energies(self.program)
        if not queries:
            raise CompileError("a likelihood needs an energy that a stage fits to data with cd or pcd")
        found, partitions = [], dict[str, LogPartition]()
        for node, query in queries.items():
            name = query.groups[0].energy
            energy, scorer = self.program.energies[name], self._tool(samplers.scoring, node, query)
            assert scorer.spec.evaluate and node.origin
            Dataset(scorer.spec, data).require(scorer.spec.evaluate.needs[FREE_ENERGY], "the likelihood")
            with pipeline.reporting_mistakes():
                can_enumerate = samplers.can_enumerate(self.program, energy)
            means = scorer.evaluate(data, seed)
            is_bound = samplers.is_bound(self.program, query, bool(means[samplers.INCOMPLETE]))
            if name not in partitions:
                partitions[name] = self.log_partition(name, "exact" if can_enumerate else "ais", count, steps, seed)
            kinds = ("bound", "estimate of a bound") if is_bound else ("exact", "estimate")
            kind = "score" if means[samplers.FRACTIONAL] else kinds[not can_enumerate]
            score, log_z = -means[FREE_ENERGY], partitions[name]
            found.append(
                Likelihood(
                    name, node.origin.span.text, score - log_z.value, score - log_z.high, score - log_z.low, kind
                )
            )
        return found
