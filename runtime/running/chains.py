"""Drives the small models that sample an energy and find its partition function, a piece at a time."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from backpass.base.functions import Array
from backpass.base.names import BETA, BETA_STEP, CENTRE, FREE_ENERGY, LOG_WEIGHT, MEAN, ROUNDS, ROUNDS_AT_ONCE
from backpass.runtime.core.run import Run
from backpass.runtime.core.spec import Port

STATES_AT_ONCE = 2**16
# The search for modes has so many chains for each one of annealing, and takes one step for so many of annealing's.
SEARCH_CHAINS, SEARCH_DIVISOR = 8, 100
MOST_MODES = 512
# Annealing starts from the means of this share of the search's chains, the likeliest.
BASE_SHARE = 1 / 64


@dataclass(frozen=True)
class LogPartition:
    """log Z. An estimate's interval is three standard errors of Z to each side; an exact one's has no width.

    The interval knows only the modes that were found, so an estimate that is wrong is too low.
    """

    value: float
    low: float
    high: float


def _units(run: Run) -> dict[str, Port]:
    return {name: port for name, port in run.spec.inputs.items() if " " not in name}


def _uniform_start(run: Run, chains: int, random: np.random.Generator) -> dict[str, Array]:
    draws = {name: (port, random.random((chains, *port.shape))) for name, port in _units(run).items()}
    return {
        name: u if port.kind == "real" else (u * (port.classes or 2)).astype(int) for name, (port, u) in draws.items()
    }


def _pieces(steps: int) -> Iterator[tuple[int, int]]:
    return ((done, min(ROUNDS_AT_ONCE, steps - done)) for done in range(0, steps, ROUNDS_AT_ONCE))


def _advance(
    run: Run, state: dict[str, Array], chains: int, shared: Mapping[str, ArrayLike], random: np.random.Generator
) -> dict[str, Array]:
    given = {name: state[name] for name in _units(run)}
    given |= {
        name: np.full((chains, *run.spec.inputs[name].shape), value)
        for name, value in shared.items()
        if name in run.spec.inputs
    }
    return run.predict(given, seed=int(random.integers(2**63)))


def _centred(run: Run, state: dict[str, Array], chains: int, random: np.random.Generator) -> dict[str, Array]:
    """Moves real units to where their energy is centred, which may be far from 0."""
    shifted = [name for name in state if CENTRE.format(name) in run.spec.outputs]
    found = _advance(run, state, chains, {ROUNDS: 0}, random) if shifted else {}
    return state | {name: state[name] + found[CENTRE.format(name)] for name in shifted}


def sample_units(run: Run, count: int, steps: int, random: np.random.Generator) -> dict[str, Array]:
    state = _centred(run, _uniform_start(run, count, random), count, random)
    for _, rounds in _pieces(steps):
        state = _advance(run, state, count, {ROUNDS: rounds}, random)
    return {name: values for name, values in state.items() if name in _units(run)}


def _log_sum_exp(values: Array) -> float:
    peak = values.max()
    return float(peak + np.log(np.exp(values - peak).sum()))


def enumerated_log_partition(run: Run) -> LogPartition:
    units = _units(run)
    total = math.prod((port.classes or 2) ** math.prod(port.shape) for port in units.values())
    sums = []
    for start in range(0, total, STATES_AT_ONCE):
        numbers, states = np.arange(start, min(start + STATES_AT_ONCE, total), dtype=np.int32), {}
        for name, port in units.items():
            digits = np.empty((len(numbers), math.prod(port.shape)), np.int32)
            for position in range(digits.shape[1]):
                numbers, digits[:, position] = np.divmod(numbers, port.classes or 2)
            states[name] = digits
        sums.append(_log_sum_exp(-run.predict(states)[FREE_ENERGY].astype(np.float64)))
    value = _log_sum_exp(np.array(sums))
    return LogPartition(value, value, value)


def _keys(state: Mapping[str, Array], names: Iterable[str]) -> list[bytes]:
    columns = [state[name].reshape(len(state[name]), -1) for name in names]
    return [row.tobytes() for row in np.hstack(columns, dtype=np.float64)] if columns else []


def _varied_start(run: Run, chains: int, random: np.random.Generator) -> dict[str, Array]:
    """Each chain has its own share of ones. Uniform noise has about half, and never reaches a mode far from that."""
    state = _uniform_start(run, chains, random)
    for name, port in _units(run).items():
        if port.kind == "binary":
            shares = random.random((chains, *[1] * len(port.shape)))
            state[name] = (random.random(state[name].shape) < shares).astype(int)
    return state


def _search(
    run: Run, chains: int, steps: int, random: np.random.Generator
) -> tuple[dict[str, ArrayLike], dict[str, Array]]:
    """Runs chains down from noise. Gives each group's mean over the best, and the likeliest distinct states met."""
    state, met = _centred(run, _varied_start(run, chains, random), chains, random), []
    for _, rounds in _pieces(steps):
        state = _advance(run, state, chains, {ROUNDS: rounds}, random)
        met.append({name: state[name] for name in (FREE_ENERGY, *_units(run))})
    pooled = {name: np.concatenate([piece[name] for piece in met]) for name in met[0]}
    distinct = {key: row for row, key in enumerate(_keys(pooled, _units(run)))}
    best = sorted(distinct.values(), key=lambda row: pooled[FREE_ENERGY][row])[:MOST_MODES]
    leaders = np.argsort(state[FREE_ENERGY])[: math.ceil(chains * BASE_SHARE)]
    means = {name: value[leaders].mean(axis=0) for name, value in state.items() if name.endswith(MEAN.format(""))}
    return means, {name: pooled[name][best] for name in _units(run)}


class _Modes:
    """Known states, among which chains jump however high the barriers between them are."""

    def __init__(self, scorer: Run, states: dict[str, Array]) -> None:
        self.scorer, self.states = scorer, states
        self.keys = set(_keys(states, states))

    def jump(
        self, state: dict[str, Array], shared: Mapping[str, ArrayLike], random: np.random.Generator
    ) -> dict[str, Array]:
        """Redraws each chain that is in the set, given that it is: a Gibbs step, so Z's estimate stays unbiased."""
        inside = [row for row, key in enumerate(_keys(state, self.states)) if key in self.keys]
        if not inside:
            return state
        scores = -_advance(self.scorer, self.states, len(self.keys), shared, random)[FREE_ENERGY].astype(np.float64)
        picked = random.choice(len(scores), len(inside), p=np.exp(scores - _log_sum_exp(scores)))
        moved = {name: state[name].copy() for name in self.states}
        for name, value in moved.items():
            value[inside] = self.states[name][picked]
        return moved


def annealed_log_partition(
    search: Run, scorer: Run, run: Run, chains: int, steps: int, random: np.random.Generator
) -> LogPartition:
    base, found = _search(search, chains * SEARCH_CHAINS, math.ceil(steps / SEARCH_DIVISOR), random)
    modes = _Modes(scorer, found)
    # At beta 0 the groups are independent, so one round gives exact draws.
    start = _uniform_start(run, chains, random)
    state = _advance(run, start, chains, base | {ROUNDS: 1, BETA: 0, BETA_STEP: 0}, random)
    log_weights = -state[FREE_ENERGY].astype(np.float64)
    for done, rounds in _pieces(steps):
        # Steps shrink towards beta 1, since a mode far from the base gains its mass only at the very end.
        first, last = (1 - (1 - step / steps) ** 2 for step in (done, done + rounds))
        shared = base | {ROUNDS: rounds, BETA: first, BETA_STEP: (last - first) / rounds}
        state = _advance(run, modes.jump(state, shared, random), chains, shared, random)
        log_weights += state[LOG_WEIGHT]
    value = _log_sum_exp(log_weights) - math.log(chains)
    margin = 3 * float(np.exp(log_weights - value).std(ddof=1)) / math.sqrt(chains)
    return LogPartition(value, value + math.log1p(-margin) if margin < 1 else -math.inf, value + math.log1p(margin))
