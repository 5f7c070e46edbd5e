"""Times one case. Contenders take turns, so that a slow spell of the machine falls on all of them."""

import time
from dataclasses import dataclass, field
from itertools import groupby

from benchmarks import worker
from benchmarks.cases import Arguments, Workload
from benchmarks.processes import Process
from benchmarks.results import Figures
from benchmarks.tables import microseconds
from benchmarks.variants import Variants

QUALIFYING_ROUNDS = 3


@dataclass
class Entry:
    """One variant of a contender, with what it has measured so far."""

    process: Process
    variant: worker.Variant
    step_seconds: list[float] = field(default_factory=list)
    score: float | None = None

    def __str__(self) -> str:
        """One line with the spread of the rounds, and the variant."""
        spread = f"{microseconds(min(self.step_seconds))} to {microseconds(max(self.step_seconds))}"
        threads = "one thread" if self.process.one_thread else "all threads"
        choices = ", ".join([threads, *(f"{name}={value}" for name, value in self.variant.items())])
        return f"{self.process.contender.title}: {microseconds(self.figures.median)} µs ({spread}); {choices}"

    @property
    def figures(self) -> Figures:
        contender = self.process.contender
        return Figures(self.step_seconds, contender.is_peer, contender.is_subject, self.score)


def race(case: Workload, processes: list[Process], data: Arguments, rounds: int, variants: Variants) -> list[Entry]:
    """Find each contender's fastest variant, then time those on new networks.

    So in each round all are at the same point in training, on which both scores and the share of zeros depend.
    """
    processes = [
        process
        for process in processes
        if case.module(process.contender) and (case.tries_one_thread(process.contender) or not process.one_thread)
    ]
    finalists = [
        _chosen_variant(case, list(its_processes), data, variants)
        for _, its_processes in groupby(processes, lambda process: process.contender)
    ]
    for entry in finalists:
        entry.process.call(worker.start_case, entry.process.contender, case, data)
    # Compiling is not timed, so all may do it at once.
    for warming in [entry.process.executor.submit(worker.warm_up, entry.variant) for entry in finalists]:
        warming.result()
    _take_turns(finalists, rounds)
    return finalists


def _chosen_variant(case: Workload, processes: list[Process], data: Arguments, variants: Variants) -> Entry:
    first, by_threads = processes[0], {process.one_thread: process for process in processes}
    contender = first.contender
    choices = first.call(worker.choices, contender, case)
    options = choices | {"one_thread": list(by_threads)}
    if not case.searches_variants or all(len(values) == 1 for values in options.values()):
        return Entry(by_threads.get(case.prefers_one_thread, first), _defaults(choices))
    key = contender.title, contender.setup.style, first.ready.version, first.ready.device, str(case)
    if chosen := variants.known(key, options):
        return Entry(by_threads[chosen.pop("one_thread")], chosen)
    for process in processes:
        process.call(worker.start_case, contender, case.shortened(), data)
    best = _fastest_variant(processes, choices)
    variants.remember(key, options, best.variant | {"one_thread": best.process.one_thread})
    return best


def _fastest_variant(processes: list[Process], choices: dict[str, list[object]]) -> Entry:
    """Settle one choice at a time, the thread count first: trying every combination takes too long."""
    best = _winner([Entry(process, _defaults(choices)) for process in processes])
    for name, values in choices.items():
        best = _winner([Entry(best.process, best.variant | {name: value}) for value in values])
    return Entry(best.process, best.variant)


def _defaults(choices: dict[str, list[object]]) -> worker.Variant:
    return {name: values[0] for name, values in choices.items()}


def _winner(entries: list[Entry]) -> Entry:
    if len(entries) == 1:
        return entries[0]
    _take_turns(entries, QUALIFYING_ROUNDS)
    return min(entries, key=lambda entry: min(entry.step_seconds))


def _take_turns(entries: list[Entry], rounds: int) -> None:
    # Any process may have run just before the first.
    last = max((entry.process for entry in entries), key=lambda process: process.seconds_to_rest, default=None)
    for entry in entries * rounds:
        if entry.process is not last:
            time.sleep(last.seconds_to_rest)
        seconds, entry.score = entry.process.call(worker.take_turn, entry.variant)
        entry.step_seconds.append(seconds)
        last = entry.process
