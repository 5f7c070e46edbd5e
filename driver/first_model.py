"""Writes a first model for a table."""

from backpass.runtime.core.errors import DataError
from backpass.runtime.tables import kinds
from backpass.runtime.tables.column import Column
from backpass.runtime.tables.learn import Tell, as_source
from backpass.runtime.tables.table import Table

MOST_NUMERIC_CLASSES = 10

CLASSIFIER = """\
output p = softmax(dense(h, k))
output prediction = argmax(p)
metric accuracy = prediction == y
"""
REGRESSOR = """\
# The network works in standard deviations, and the prediction is in the column's own units.
centre = data_mean(y)
spread = sqrt(data_mean((y - centre)^2))
score = sum(dense(h, 1))
output prediction = centre + spread * score
metric rmse = sqrt(batch_mean((prediction - y)^2))
metric mae = abs(prediction - y)
"""
MODEL = """\
# A {task} for a table. The data decides {sizes}.
const widths = [{width}, {width}]
const lr = 0.003

input y: {type} from {target}
input x: real[n] from rest{excepted}

h = standardize(x)
for width in widths {{
  h = dropout(relu(dense(h, width)), 0.1)
}}
{head}
train {{
  minimize {objective}
  optimizer = adam(lr = lr)
  batch = {batch}
  epochs = {epochs}
  l2 = 1e-4
  holdout = {holdout}
  patience = {patience}
}}
"""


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
    is_classifier, scale = task == "classifier", sum(table.rows > rows for rows in (1000, 20_000, 500_000))
    return MODEL.format(
        task=task,
        sizes="n and k" if is_classifier else "n",
        type="class(k)" if is_classifier else "real",
        target=as_source(table, column),
        excepted=f" except {', '.join(excepted)}" * bool(excepted),
        head=CLASSIFIER if is_classifier else REGRESSOR,
        objective="cross_entropy(p, y)" if is_classifier else "(score - (y - centre) / spread)^2",
        width=(32, 64, 128, 256)[scale],
        batch=(32, 64, 256, 1024)[scale],
        epochs=(200, 200, 50, 20)[scale],
        holdout=(0.2, 0.2, 0.1, 0.05)[scale],
        patience=(20, 20, 5, 3)[scale],
    )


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
