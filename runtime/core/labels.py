"""What a model's classes are called, which its first data fixes."""

from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from backpass.base.functions import Array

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

    @property
    def mappings(self) -> dict[str, str]:
        return self.inputs


def _named(labels: list[Label], classes: Array) -> Array:
    # A model may declare more classes than its data had.
    spare = [f"class {number}" for number in range(len(labels), int(classes.max(initial=0)) + 1)]
    named: Array = np.array(["" if label is None else label for label in labels] + spare)[classes]
    return named
