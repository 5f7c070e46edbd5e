"""Counts a classifier's answers against the true classes."""

import math
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from backpass.base.atomic import StrPath
from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.data.predictions import write_predictions
from backpass.pictures.charts import check_chart, write_confusion
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.core.labels import Labelling
from backpass.runtime.core.run import Run
from backpass.runtime.core.spec import Port

MOST_CLASSES = 4096


@dataclass(frozen=True)
class Confusion:
    output: str
    target: str
    labels: list[str]
    counts: Array  # a row for each true class, and a column for each predicted one

    @property
    def title(self) -> str:
        return f"{self.output} against {self.target}: {self.counts.trace():,} of {self.counts.sum():,} right"

    def save(self, path: StrPath) -> None:
        """Writes a .csv table, or draws a .png, .svg or .pdf chart."""
        if _is_table(path):
            columns = {"true": np.array(self.labels), "predicted": self.counts}
            write_predictions(path, columns, {"predicted": self.labels})
        else:
            write_confusion(path, self.counts, self.labels, self.title)


def _is_table(path: StrPath) -> bool:
    return Path(path).suffix.lower() == ".csv"


def check_confusion_file(path: StrPath) -> None:
    if not _is_table(path):
        check_chart(path)


def count_confusion(
    run: Run,
    arrays: Mapping[str, Any],
    labelling: Labelling | None,
    output: str | None,
    target: str | None,
    seed: int | None,
) -> Confusion:
    data = Dataset(run.spec, arrays)
    output, target = _chosen_pair(run, data, labelling, output, target)
    count = _classes(run.spec.inputs[target])
    if count > MOST_CLASSES:
        raise DataError(f"'{target}' has {count:,} classes, and a confusion matrix may have {MOST_CLASSES:,}")
    known = data.array(f"{target}/known").ravel() != 0
    truth = data.array(target).ravel()[known].astype(np.int64)
    answers = [_decided(output, run.spec.outputs[output], piece[output]) for piece in run.predict_pieces(arrays, seed)]
    counts = np.bincount(truth * count + np.concatenate(answers)[known], minlength=count**2)
    labels = np.arange(count)
    if labelling and (mapping := labelling.mappings.get(target)):
        labels = replace(labelling, outputs={target: mapping}).with_labels({target: labels})[target]
    return Confusion(output, target, list(map(str, labels)), counts.reshape(count, count))


def _classes(port: Port) -> int:
    """How many classes a value chooses among, if it is one choice."""
    return 0 if math.prod(port.shape) > 1 or port.kind == "real" else port.classes or 2


def _scores(port: Port) -> int:
    """How many classes a real value would decide among: by its largest element, or as the probability of a 1."""
    size = math.prod(port.shape)
    return max(size, 2) if port.kind == "real" and size == max(port.shape, default=1) else 0


def _chosen_pair(
    run: Run, data: Dataset, labelling: Labelling | None, output: str | None, target: str | None
) -> tuple[str, str]:
    """An output, and an input with as many classes that it does not read. A decision goes before scores."""
    spec, needs = run.spec, run.spec.predict.needs if run.spec.predict else {}

    def share_labels(name: str, truth: str) -> bool:
        mappings = labelling.outputs | labelling.scores if labelling else {}
        return not labelling or name not in mappings or mappings[name] == labelling.mappings.get(truth)

    pairs = [
        (name, truth)
        for count_of in (_classes, _scores)
        for name, port in reversed(spec.outputs.items())
        for truth in data.given
        if count_of(port) == _classes(spec.inputs[truth]) > 0
        and truth not in needs[name]
        and data.has(needs[name])
        and share_labels(name, truth)
    ]
    if not pairs:
        raise DataError(
            "a confusion matrix needs rows with a class or binary input, and an output that predicts it: "
            "a class, a score for each class, or a probability"
        )
    asked = [name and unicodedata.normalize("NFKC", name) for name in (output, target)]
    for pair in pairs:
        if all(wanted in (None, name) for wanted, name in zip(asked, pair, strict=True)):
            return pair
    raise DataError(f"a confusion matrix can compare only {', or '.join(f'{a} with {b}' for a, b in pairs)}")


def _decided(name: str, port: Port, answers: Array) -> Array:
    rows = answers.reshape(len(answers), math.prod(port.shape))
    if np.isnan(rows).any():
        raise DataError(f"'{name}' is NaN for some rows, so it predicts no class for them")
    if rows.shape[1] > 1:
        return rows.argmax(axis=1)
    if port.kind == "real" and ((rows < 0) | (rows > 1)).any():
        raise DataError(f"'{name}' is no probability; add an output that decides, as in `output yes = {name} > 0`")
    return (rows[:, 0] > 0.5 if port.kind == "real" else rows[:, 0]).astype(np.int64)
