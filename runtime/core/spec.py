"""How a generated module describes itself to the training loop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from backpass.base.functions import Array

#: Takes the state and a clock, and gives new arrays by name.
HostFunction = Callable[..., dict[str, Array]]


@dataclass(frozen=True)
class Port:
    """The type of one row of an input or an output."""

    kind: str
    shape: tuple[int, ...] = ()
    classes: int = 0
    optional: bool = False

    def __str__(self) -> str:
        return (f"class({self.classes})" if self.classes else self.kind) + (str(list(self.shape)) if self.shape else "")


@dataclass(frozen=True, eq=False)
class Routine:
    """Code that runs on one batch at a time."""

    code: Any
    reads: list[str]  # the inputs that it looks at
    needs: dict[str, list[str]]  # for each result, the inputs without which it is left out
    row_elements: int  # in all the values of one row
    whole_batch: bool = False  # its rows depend on each other, so all that are given form one batch
    data_means: list[str] = field(default_factory=list)  # what it reads that only a first fit provides


@dataclass(frozen=True)
class Stage:
    name: str
    step: Routine
    evaluate: Routine
    needs: list[str]
    weights: list[str]  # the parameters and states that it changes
    batch: int
    epochs: int
    shuffle: bool
    steps: int = 0  # in an epoch; 0 for one pass over the rows
    full_batches: bool = False  # whether a pass leaves out the rows that would make a short one
    holdout: float = 0
    patience: int = 0
    measures_fit: bool = True  # whether a lower loss means a better model
    refusal: list[str] = field(default_factory=list)  # why a saved model may no longer train it, line by line
    state_reads: list[str] = field(default_factory=list)  # further inputs, which move its states if they are given
    optimizer_state: HostFunction | None = None
    optimizer_keeps: dict[str, tuple[int, ...]] = field(default_factory=dict)  # with their shapes
    retake: HostFunction | None = None
    first_chains: Routine | None = None
    chains: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the shape of one row of each


@dataclass(frozen=True)
class ModelSpec:
    real: Any
    inputs: dict[str, Port]
    outputs: dict[str, Port]
    parameters: dict[str, tuple[int, ...]]
    kept_elements: int  # in its parameters and states
    stages: list[Stage]
    metrics: list[str] = field(default_factory=list)
    followers: list[str] = field(default_factory=list)  # parameters whose initial value reads others
    precisions: list[str] = field(default_factory=list)  # the real units of its energies
    clamps: dict[str, str] = field(default_factory=dict)  # for each mean that tests one, what to say if it is not 0
    check_clamps: Routine | None = None  # has those tests that depend on the data alone
    initial: HostFunction | None = None
    data_means: list[Routine] = field(default_factory=list)
    from_data: dict[str, tuple[int, ...]] = field(default_factory=dict)  # the shapes of what a first fit provides
    initial_from_data: HostFunction | None = None
    finish: HostFunction | None = None
    predict: Routine | None = None
    evaluate: Routine | None = None
    gradients: Routine | None = None
