"""Finds what is wrong with a saved model, before any of it is used. Each check yields the faults in words."""

import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.runtime.core.early_stopping import LATEST
from backpass.runtime.core.labels import ClassNames, Labelling
from backpass.runtime.core.spec import ModelSpec
from backpass.runtime.tables.encoding import CYCLE_WIDTHS, Encoding, Field, Form

MOST_COUNTED = 2**53
STYLES = {"number": ("", ".", ","), "text": ("", ".", ","), "date": ("", "dmy", "mdy"), "duration": ("", "m:ss")}


def refuse(what: object, faults: Iterator[str]) -> None:
    if fault := next(faults, None):
        raise DataError(f"{what} is damaged: {fault}")


def type_faults(value: Any, hint: Any, place: str) -> Iterator[str]:
    """Holds JSON to a type hint, in which a dataclass stands for an object with its fields."""
    origin, parts = get_origin(hint), get_args(hint)
    if origin is UnionType:
        if all(any(type_faults(value, part, place)) for part in parts):
            yield f"{place} has a value of the wrong type"
    elif is_dataclass(hint) and type(value) is dict:
        hints = get_type_hints(hint)
        needed = {each.name for each in fields(hint) if each.default is each.default_factory is MISSING}
        yield from (f"{place}.{name} is missing" for name in sorted(needed - value.keys()))
        yield from (f"{place} has the unknown field {name!r}" for name in value.keys() - hints.keys())
        for name in value.keys() & hints.keys():
            yield from type_faults(value[name], hints[name], f"{place}.{name}")
    elif origin in (dict, list) and type(value) is origin:
        for key, item in value.items() if origin is dict else enumerate(value):
            yield from type_faults(item, parts[-1], f"{place}[{key!r}]")
    elif not (type(value) is hint or (hint is float and type(value) is int and abs(value) < sys.float_info.max)):
        yield f"{place} has a value of the wrong type"


def table_faults(table: dict[str, Any]) -> Iterator[str]:
    yield from type_faults(table, Encoding, "table")
    encoding = Encoding.from_json(table)
    yield from _mapping_faults(encoding, "table")
    if not _is_form(encoding.form):
        yield "table.form is no way to write a table"
    columns = set(encoding.columns)
    for name, each in encoding.inputs.items():
        if each.kind not in ("real", "binary", "class") or (each.single and len(each.fields) != 1):
            yield f"table.inputs[{name!r}] has no kind, or not its one column"
        for one in each.fields:
            labels = encoding.labels_of(each, one)
            can_fill = one.fill in range(len(labels or ())) if each.mapping else math.isfinite(one.fill)
            if not (one.column in columns and (can_fill or each.optional) and _is_field(one)):
                yield f"table.inputs[{name!r}] does not say how to read the column {one.column!r}"
    for labels in (*encoding.labels.values(), *(one.categories or [] for one in encoding.fields)):
        if len(set(labels)) < len(labels):
            yield "its table has the same label twice"


def class_faults(classes: dict[str, Any]) -> Iterator[str]:
    yield from type_faults(classes, ClassNames, "classes")
    yield from _mapping_faults(names := ClassNames(**classes), "classes")
    if any(len(set(labels)) < len(labels) for labels in names.labels.values()):
        yield "it has the same label twice"
    if names.tokens and not _is_vocabulary(names):
        yield "it has no vocabulary of characters or words"


def _is_vocabulary(names: ClassNames) -> bool:
    if not (names.tokens in ("characters", "words") and len(names.inputs) == len(names.labels) == 1):
        return False
    return all(isinstance(token, str) and (len(token) == 1 or names.tokens == "words") for token in names.vocabulary)


def _mapping_faults(labelling: Labelling, place: str) -> Iterator[str]:
    used = {*labelling.mappings.values(), *labelling.outputs.values(), *labelling.scores.values()}
    yield from (f"{place}.labels lacks {mapping!r}" for mapping in used - labelling.labels.keys())


def _is_form(form: Form) -> bool:
    try:
        " ".encode(form.encoding or "utf-8")
    except (LookupError, ValueError):
        return False
    return form.decimal in (None, ".", ",") and len(form.separator or ",") == 1


def _is_field(one: Field) -> bool:
    has_cycles = set(one.cycles) <= (CYCLE_WIDTHS.keys() if one.kind == "date" else set())
    return one.style in STYLES.get(one.kind, ()) and has_cycles and math.isfinite(one.origin)


def mismatches(labelling: Labelling, spec: ModelSpec) -> Iterator[str]:
    """Where labels or columns and the model that they were saved with disagree."""
    yield from (f"it has labels for '{name}', which is no input" for name in labelling.mappings.keys() - spec.inputs)
    for name, each in labelling.inputs.items() if isinstance(labelling, Encoding) else ():
        if name in spec.inputs and each.width * (abs(each.window) or 1) != math.prod(spec.inputs[name].shape):
            yield f"its table's columns do not add up to the input '{name}'"
    for name, port in spec.outputs.items():
        if name in labelling.outputs and not port.classes:
            yield f"it has labels for the output '{name}', which is no class"
        if name in labelling.scores and port.shape != (len(labelling.labels[labelling.scores[name]]),):
            yield f"it does not have one label for each value of the output '{name}'"


def counter_faults(state: Mapping[str, Array], spec: ModelSpec) -> Iterator[str]:
    stages = [stage.name for stage in spec.stages]
    limits = {"run/seed": 2**64, "run/stage": len(stages) or 1, "stopping/stage": len(stages) or 1}
    limits |= {"stopping/position": MOST_COUNTED} | {f"{name}/follows": 2 for name in spec.followers}
    folders = {f"run/{stage}" for stage in stages}
    for name, value in state.items():
        if name in limits or name.rpartition("/")[0] in folders:
            shape, limit = (3,) if name == "stopping/position" else (), limits.get(name, MOST_COUNTED)
            is_whole = value.dtype.kind in "iu" and value.shape == shape
            if not (is_whole and 0 <= int(value.min()) <= int(value.max()) < limit):
                yield f"'{name}' must hold {'3 whole numbers' if shape else 'a whole number'} from 0 to {limit - 1}"
        elif name.startswith(LATEST) and value.shape != getattr(state.get(name.removeprefix(LATEST)), "shape", None):
            yield f"'{name}' does not have the shape of a weight of that name"
    for stage in stages:
        if state.get(f"run/{stage}/began", 0) > state.get(f"run/{stage}/epoch", 0):
            yield f"'run/{stage}/began' is past 'run/{stage}/epoch'"
    if ("stopping/stage" in state) != ("stopping/position" in state):
        yield "it has only one of 'stopping/stage' and 'stopping/position'"
