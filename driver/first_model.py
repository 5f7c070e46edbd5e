"""Writes a first model for a table."""

from backpass.runtime.core.errors import DataError
from backpass.runtime.tables import kinds
from backpass.runtime.tables.column import Column
from backpass.runtime.tables.learn import Tell, as_source
from backpass.runtime.tables.table import Table
from backpass.table_model import table_model

MOST_NUMERIC_CLASSES = 10


def first_model(table: Table, target: str, task: str | None, tell: Tell) -> str:
    column = table.chosen(target)
    if table.rows < 2 or kinds.is_empty(column):
        raise DataError(f"{table.name} has too few values in '{column.name}' to learn from")
    task = task or _task_for(table, column, tell)
    if len(column.values(as_numbers=task == "regressor", most=2)) < 2:
        raise DataError(f"{table.name}: '{column.name}' has only one value, so there is nothing to learn")
    excepted = []
    for other in table.columns:
        if other is not column and (flaw := _flaw(table, other)):
            tell(f"left out '{other.name}', which {flaw}")
            excepted.append(as_source(table, other))
    features = "rest" + f" except {', '.join(excepted)}" * bool(excepted)
    columns = len(table.columns) - 1 - len(excepted)
    return table_model(task, table.rows, columns, as_source(table, column), features)


def _task_for(table: Table, column: Column, tell: Tell) -> str:
    if not kinds.holds_numbers(column):
        if flaw := kinds.flaw_as_feature(column):
            raise DataError(f"{table.name}: '{column.name}' {flaw}; if these are classes, add --task classifier")
        return "classifier"
    values = column.values(as_numbers=True, most=MOST_NUMERIC_CLASSES)
    if len(values) > MOST_NUMERIC_CLASSES or not all(isinstance(value, int) for value in values):
        return "regressor"
    if len(values) > 2:
        tell(f"'{column.name}' has {len(values)} whole numbers, taken as classes; for a quantity, add --task regressor")
    return "classifier"


def _flaw(table: Table, column: Column) -> str | None:
    if table.has_header and not column.is_named:
        return "has no name"
    if not kinds.holds_numbers(column):
        return kinds.flaw_as_feature(column)
    is_id = column.name.lower().replace("_", " ").split()[-1:] == ["id"] or column.name.endswith(("Id", "ID"))
    if kinds.counts_rows(column) or (is_id and kinds.never_repeats(column)):
        return "only numbers the rows"
    return None
