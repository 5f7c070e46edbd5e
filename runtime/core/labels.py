"""What a model's classes are called, which its first data fixes."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from backpass.base.functions import Array
from backpass.runtime.core.tokens import joined

#: None is the class of a table's empty cells, where they have one.
Label = str | int | float | None


@dataclass(kw_only=True)
class Labelling:
    """A mapping is the name of a list of labels, which several inputs and outputs may share."""

    labels: dict[str, list[Label]]
    outputs: dict[str, str] = field(default_factory=dict)  # the mapping of an output that is a class
    scores: dict[str, str] = field(default_factory=dict)  # and of one that has a value for each class

    @property
    def mappings(self) -> dict[str, str]:
        """Of each input that has labels."""
        raise NotImplementedError

    @property
    def is_plain(self) -> bool:
        """Whether every value reaches the model as the number that it is."""
        return all(labels == list(range(len(labels))) for labels in self.labels.values())

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def with_labels(self, outputs: dict[str, Array]) -> dict[str, Array]:
        return {
            name: _named(self.labels[self.outputs[name]], values) if name in self.outputs else values
            for name, values in outputs.items()
        }

    def score_names(self) -> dict[str, list[str]]:
        return {
            name: ["" if label is None else str(label) for label in self.labels[mapping]]
            for name, mapping in self.scores.items()
        }


@dataclass
class ClassNames(Labelling):
    """Of data that has no columns: the subfolders of images, or the vocabulary of a text."""

    inputs: dict[str, str]
    tokens: str = ""  # of a text: "characters" or "words"

    @property
    def mappings(self) -> dict[str, str]:
        return self.inputs

    @property
    def is_plain(self) -> bool:
        return not self.tokens and super().is_plain

    @property
    def vocabulary(self) -> list[Label]:
        [labels] = self.labels.values()
        return labels

    def with_labels(self, outputs: dict[str, Array]) -> dict[str, Array]:
        """A run of tokens becomes one text."""
        named = super().with_labels(outputs)
        for name in (name for name in named if self.tokens and name in self.outputs and named[name].ndim > 1):
            runs = named[name].reshape(-1, named[name].shape[-1]).tolist()
            named[name] = np.array([joined(run, self.tokens) for run in runs], str).reshape(named[name].shape[:-1])
        return named


def _named(labels: list[Label], classes: Array) -> Array:
    # A model may declare more classes than its data had.
    spare = [f"class {number}" for number in range(len(labels), int(classes.max(initial=0)) + 1)]
    named: Array = np.array(["" if label is None else label for label in labels] + spare)[classes]
    return named
