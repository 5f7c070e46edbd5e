"""The functions that a generated module offers, and its command line."""

import argparse
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from backpass.base.errors import Error
from backpass.base.functions import Array
from backpass.runtime.core.dataset import checked_parameters
from backpass.runtime.core.engine import Engine, NumPyEngine
from backpass.runtime.core.loop import Trainer
from backpass.runtime.core.run import Run, new_state
from backpass.runtime.core.spec import ModelSpec

Arrays = dict[str, Array]


@dataclass
class Module:
    """`data` is a dict of arrays by input name. `state` is a flat dict of arrays, which no function changes."""

    spec: ModelSpec

    def engine(self, state: Arrays) -> Engine:
        return NumPyEngine(state)

    def init(self, seed: int = 0, data: Mapping[str, Any] | None = None) -> Arrays:
        state = new_state(self.spec, seed)
        return state if data is None else self.fit(state, data, epochs=0)

    def fit(
        self,
        state: Arrays,
        data: Mapping[str, Any] | None = None,
        epochs: int | None = None,
        log: Callable[[Any], Any] | None = None,
        steps: int | None = None,
    ) -> Arrays:
        if steps is not None and not (isinstance(steps, int | np.integer) and steps >= 1):
            raise Error(f"'steps' must be a whole number of at least 1, not {steps!r}")
        settings = {name: int(value) for name, value in {"epochs": epochs, "steps": steps}.items() if value is not None}
        run = self._run(state)
        for progress in Trainer(run).fit({} if data is None else data, settings=settings):
            if log and progress.rows_done == progress.rows:
                log(progress.entry)
        return {name: np.array(value) for name, value in run.state.items()}

    def predict(self, state: Arrays, data: Mapping[str, Any], seed: int | None = None) -> Arrays:
        return self._run(state).predict(data, seed)

    def evaluate(self, state: Arrays, data: Mapping[str, Any], seed: int | None = None) -> dict[str, float]:
        return self._run(state).evaluate(data, seed)

    def gradients(self, state: Arrays, data: Mapping[str, Any], seed: int | None = None) -> Arrays:
        return self._run(state).gradients(data, seed)

    def _run(self, state: Arrays) -> Run:
        given = {name: state[name] for name in self.spec.parameters if name in state}
        return Run(self.spec, self.engine({**state, **checked_parameters(self.spec, given)}))

    def parser(self) -> argparse.ArgumentParser:
        parser = argparse.ArgumentParser(description="Trains the model.")
        parser.add_argument("--data", nargs="+", action="extend", default=[], help="NAME=FILE.npy, or FILE.npz")
        parser.add_argument("--epochs", type=np.uint32)
        parser.add_argument("--steps", type=int, help="batches in an epoch")
        parser.add_argument("--seed", type=np.uint64, default=0)
        parser.add_argument("-o", "--output", help="a new .npz file for the trained state")
        return parser

    def train(self, options: argparse.Namespace) -> None:
        data: Arrays = {}
        for source in options.data:
            name, _, path = source.partition("=")
            data |= {name: np.load(path)} if name in self.spec.inputs else dict(np.load(source))
        if options.output and os.path.exists(options.output):
            raise Error(f"{options.output} exists already")
        state = self.init(int(options.seed))
        state = self.fit(state, data, options.epochs, lambda entry: print(_line(entry), flush=True), options.steps)
        if options.output:
            with open(options.output, "wb") as file:
                np.savez(file, **state)

    def main(self) -> None:
        options = self.parser().parse_args()
        try:
            self.train(options)
        except (Error, OSError, EOFError, TypeError, ValueError) as error:
            sys.exit(f"error: {error}")


def _line(entry: dict[str, Any]) -> str:
    return "  ".join(
        f"{key} {value:.5g}" if isinstance(value, float) else f"{key} {value}" for key, value in entry.items()
    )
