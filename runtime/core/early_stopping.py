"""Keeps a stage's best weights, and says when it has waited long enough for better ones."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from backpass.base.functions import Array
from backpass.runtime.core.clock import Clock
from backpass.runtime.core.engine import State
from backpass.runtime.core.spec import Stage

# Between fits a weight's own name holds its best value, and this prefix its latest.
LATEST = "stopping/latest/"


def forget_stopping(state: State) -> None:
    for name in [name for name in state if name.startswith("stopping/")]:
        del state[name]


class EarlyStopping:
    """Lasts for one stage of one fit. Without patience, it only returns to the latest weights."""

    def __init__(
        self, state: State, number: int, stage: Stage, now: Clock, validate: Callable[[Clock], dict[str, float]]
    ) -> None:
        self.state, self.number, self.stage = state, number, stage
        self.best: dict[str, Array] = {}
        self.entry: dict[str, Any] | None = None  # the best epoch's; if an earlier fit ran that, only its valid_ values
        self.loss, self.best_step, self.best_epoch, self.waited = math.inf, 0, 0, 0
        if "stopping/stage" not in state:
            return
        if state["stopping/stage"] == number:
            if stage.patience:
                self.best_step, self.best_epoch, self.waited = state["stopping/position"].tolist()
                # Measured again, since the validation rows may be other ones now.
                self._keep(validate(replace(now, step=self.best_step, epoch=self.best_epoch)))
            state.update({name[len(LATEST) :]: state[name] for name in list(state) if name.startswith(LATEST)})
        forget_stopping(state)

    def _keep(self, values: dict[str, float]) -> None:
        self.loss, self.entry = values["valid_loss"], {"stage": self.stage.name, "epoch": self.best_epoch, **values}
        self.best = {name: np.array(self.state[name]) for name in self.stage.weights}

    def should_stop(self, values: dict[str, float], now: Clock) -> bool:
        self.waited += 1
        if self.stage.patience and values["valid_loss"] < self.loss:
            self.best_step, self.best_epoch, self.waited = now.step, now.epoch, 0
            self._keep(values)
        return 0 < self.stage.patience <= self.waited

    def at_rest(self) -> dict[str, Array]:
        """The changes that put the best weights in use, and keep all that a later fit needs to go on."""
        if not self.best:
            return {}
        # A fit after one that gave up is patient anew.
        position = [self.best_step, self.best_epoch, self.waited % self.stage.patience]
        progress = {"stopping/stage": np.array(self.number), "stopping/position": np.array(position)}
        return {LATEST + name: np.array(self.state[name]) for name in self.best} | self.best | progress
