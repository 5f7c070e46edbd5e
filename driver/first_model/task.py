"""Chooses the task and the columns of a first model for a table."""

import re
from collections.abc import Sequence

import numpy as np

from backpass.base.errors import DataError
from backpass.first_model.network import table_model
from backpass.first_model.series import series_model
from backpass.runtime.tables import kinds
from backpass.runtime.tables.learn import Tell, as_source
from backpass.runtime.tables.table import Column, Table

MOST_NUMERIC_CLASSES = 10
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|no|nr|number|index)\.?)$|(Id|ID|No|Nr)$")


def first_model(
    table: Table,
    target: str,
    task: str | None,
    excepted: Sequence[str],
    categories: Sequence[str],
    tell: Tell,
    horizon: int | None = None,
) -> str:
    """With a `horizon`, a forecaster of so many rows."""
    column = table.chosen(target)
    left_out, chosen = ([*dict.fromkeys(map(table.chosen, keys))] for keys in (excepted, categories))
    if column in left_out:
        raise DataError(f"'{column.name}' is the target, so --except cannot leave it out")
    if kinds.is_empty(column):
        raise DataError(f"{table.name} has no values in '{column.name}' to learn from")
    if horizon and task == "classifier":
        raise DataError("a forecaster predicts a quantity, so --horizon does not go with --task classifier")
    task = "regressor" if horizon else task or ("classifier" if column in chosen else _task_for(column, tell))
    field = kinds.quantity(column, must_be_one=True) if task == "regressor" else None
    if len(kinds.values_of(column, field or kinds.TEXT, most=2)) < 2:
        tell(f"warning: '{column.name}' has only one value, so the model can only repeat it")
    others = [other for other in table.columns if other is not column and other not in left_out]
    for other in others:
        if flaw := _flaw(other, other in chosen, is_alone=len(others) == 1):
            tell(f"left out '{other.name}', which {flaw}")
            left_out.append(other)
    if not (used := [other for other in others if other not in left_out]) and not horizon:
        advice = "; if it should have several, give --separator" * (len(table.columns) == 1)
        tell(f"warning: {table.name} has no column to learn '{column.name}' from, so all rows get one answer{advice}")
    clauses = {"except": left_out, "category": [other for other in chosen if other in used]}
    features = "".join(f" {word} {', '.join(map(as_source, some))}" for word, some in clauses.items() if some)
    if horizon:
        return series_model(table, horizon, as_source(column), "rest" + features)
    return table_model(task, table.rows, as_source(column), "rest" + features)


def _task_for(column: Column, tell: Tell) -> str:
    if (field := kinds.quantity(column)) is None:
        if flaw := kinds.flaw_as_categories(column):
            raise DataError(f"{column.table.name}: '{column.name}' {flaw}; if these are classes, add --task classifier")
        return "classifier"
    values = kinds.values_of(column, field, MOST_NUMERIC_CLASSES)
    if len(values) > MOST_NUMERIC_CLASSES or (field.kind == "number" and any(isinstance(x, float) for x in values)):
        return "regressor"
    if len(values) > 2:
        tell(f"'{column.name}' has {len(values)} values, taken as classes; for a quantity, add --task regressor")
    return "classifier"


def _flaw(column: Column, is_category: bool, is_alone: bool) -> str | None:
    """Why the model cannot use it."""
    try:
        column.table.find(column.name)
        if kinds.is_empty(column):
            return "has no values"
        if is_category or (field := kinds.quantity(column)) is None:
            return kinds.flaw_as_categories(column, is_category)
        for part in column.parts():
            part.refuse_any(np.abs(part.values(field)) > np.finfo(np.float32).max, "is too large for float32")
    except DataError as error:
        return f"cannot be read: {error}"
    is_named_so = column.may_be_index or bool(ID_NAME.search(column.name))
    is_id = (is_named_so or not is_alone) and kinds.numbers_rows(column, field, is_named_so)
    return "only numbers the rows" if is_id else None
