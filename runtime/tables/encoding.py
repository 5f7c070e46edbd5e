"""What a model's first table fixes for all later ones."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from backpass.base.errors import DataError
from backpass.runtime.core.labels import Label, Labelling
from backpass.runtime.tables.spelling import GAPS, NUMBER_GAPS, SHEET_ERROR, any_number

#: How many values each cycle of a date adds to its trend.
CYCLE_WIDTHS = {"season": 2, "weekday": 7, "hour": 2}


@dataclass
class Form:
    """How a table is written. None leaves it open."""

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    missing: list[str] = field(default_factory=list)  # beside the usual words

    @cached_property
    def missing_numbers(self) -> set[float]:
        return {found[0] for word in self.missing if (found := any_number(word))}

    def is_gap(self, cell: str | float, among_words: bool = False) -> bool:
        if not isinstance(cell, str):
            return cell in self.missing_numbers
        is_usual = cell in GAPS or SHEET_ERROR.fullmatch(cell) or (not among_words and cell.lower() in NUMBER_GAPS)
        return bool(is_usual) or cell in self.missing


@dataclass
class Field:
    """One column's part in an input: a number, a date's features, one-hot categories, or a class."""

    column: str
    kind: str = "number"  # or "date", "duration" or "text"
    style: str = ""  # a number's decimal mark, a date's order, or "m:ss"; empty if no cell showed it
    unit: str = ""
    origin: float = 0  # is subtracted from each value
    fill: float = 0  # the mean of what that leaves, or the commonest class
    categories: list[Label] | None = None
    cycles: list[str] = field(default_factory=list)

    @property
    def width(self) -> int:
        return 1 + sum(map(CYCLE_WIDTHS.__getitem__, self.cycles)) if self.categories is None else len(self.categories)


@dataclass
class InputEncoding:
    kind: str
    optional: bool
    single: bool  # it is one cell, so a training row is no use without it
    fields: list[Field]
    mapping: str | None = None
    window: int = 0  # in a series: so many rows after the example's, or if negative, up to it

    @property
    def width(self) -> int:
        """An input that no column is left for is one zero."""
        return sum(one.width for one in self.fields) if self.fields else 1


@dataclass
class Encoding(Labelling):
    columns: list[str]  # all of the first table's, in its order
    form: Form
    inputs: dict[str, InputEncoding]

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Encoding":
        try:
            inputs = {
                name: InputEncoding(**each | {"fields": [Field(**one) for one in each["fields"]]})
                for name, each in saved["inputs"].items()
            }
            return replace(cls(**saved), form=Form(**saved["form"]), inputs=inputs)
        except (KeyError, TypeError, AttributeError) as error:
            raise DataError(f"the saved model is damaged: it does not describe its table ({error})") from error

    @property
    def fields(self) -> list[Field]:
        return [one for each in self.inputs.values() for one in each.fields]

    @property
    def mappings(self) -> dict[str, str]:
        return {name: each.mapping for name, each in self.inputs.items() if each.mapping is not None}

    @property
    def is_series(self) -> bool:
        return any(each.window for each in self.inputs.values())

    @property
    def all_labels(self) -> set[Label]:
        return set[Label]().union(*self.labels.values(), *(one.categories or () for one in self.fields))

    @property
    def is_plain(self) -> bool:
        are_numbers = all(one.categories is None and one.kind == "number" and not one.origin for one in self.fields)
        return are_numbers and super().is_plain

    def labels_of(self, each: InputEncoding, one: Field) -> list[Label] | None:
        return one.categories if each.mapping is None else self.labels[each.mapping]
