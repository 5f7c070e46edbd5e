"""Who takes part. Each contender's module here is imported only in a worker process, and defines:

- `prepare(setup) -> Ready`, which sets its library up for the process, or raises `Unavailable`;
- `CHOICES`, the values to try for each keyword of `trainer`, since the fastest depend on the case and the machine
  (or `choices(case, setup)`, where the values themselves do);
- `trainer(case, setup, **choices) -> Fit`, which makes a new network.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

# Trains for `EPOCHS` more on the case's host arrays, and returns the last epoch's mean loss when all work is done.
Fit = Callable[..., float]


class Unavailable(Exception):
    """A contender cannot run, or cannot use the device that it was asked to. It never takes another."""


class Ready(NamedTuple):
    """What a library itself reports, once it is set up."""

    version: str
    device: str
    is_gpu: bool


@dataclass(frozen=True)
class Setup:
    style: str = "cpu"  # the line-up
    on_gpu: bool = False
    tf32: bool = False
    graph: bool = False
    compiled: bool = False  # by torch.compile


@dataclass(frozen=True)
class Contender:
    title: str
    modules: tuple[str, ...]  # at most one in each package; the first has `prepare`
    setup: Setup = Setup()
    is_peer: bool = False  # whether Backpass is measured against it
    is_subject: bool = False  # the first of these that runs is the one that is measured
    needs: frozenset[str] = frozenset()  # it takes part in a case that has all of these traits,
    lacks: frozenset[str] = frozenset()  # and none of these
    spins: bool = False  # whether its idle threads stay busy for long, as those of OpenMP and OpenBLAS do
    script: str | None = None  # for a run from start to finish: a module in `scripts`, or Backpass's own command
    caches_code: bool = False  # on disk, so that a second run starts sooner
