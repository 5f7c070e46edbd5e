"""The forecaster that `backpass new table --horizon` writes."""

import numpy as np

from backpass.base.errors import DataError
from backpass.runtime.tables import kinds
from backpass.runtime.tables.table import Table

LONGEST_WINDOW, STEPS = 192, 5000
MODEL = """\
# A forecaster for a time series: from the latest rows, the target's next values. The data decides n.
const window = {window}
const horizon = {horizon}
input history: real[window] past from {target}
input x: real[n] from {features}
input actual: real[horizon] future from {target}

const width = 64
const lr = 0.003

# It learns the change from the last value, so it starts by repeating that, and follows a series to new levels.
last = history[-1]
recent = history - last
scale = sqrt(data_mean(mean(recent^2))) + 1e-20
features = concat(recent / scale, tanh(standardize(concat(x, [last])) / 2))
h = dropout(relu(dense(features, width)), 0.1)
param direct: real[horizon, window] = 0
param W: real[horizon, width] = 0
output forecast = last + scale * (direct @ recent / scale + W @ h)

metric rmse = sqrt(batch_mean(mean((forecast - actual)^2)))
metric rmse_of_repeating = sqrt(batch_mean(mean((last - actual)^2)))

train {{
  minimize mean(((forecast - actual) / scale)^2)
  optimizer = adamw(lr = lr / sqrt(1 + step / 500), weight_decay = 0.1)
  batch = {batch}
  epochs = {epochs}
  holdout = 0.2  # the last rows
  patience = {patience}
}}
"""


def series_model(table: Table, horizon: int, target: str, features: str) -> str:
    """`target` and `features` are what follows `from` in the declarations of the inputs."""
    if table.rows < (least := max(20, 10 * horizon)):
        raise DataError(f"{table.name} has {table.rows:,} rows, and a horizon of {horizon:,} needs {least:,} or more")
    _require_oldest_first(table)
    batch = 32 if table.rows < 20_000 else 128
    epochs = min(max(STEPS * batch // table.rows, 10), 300)
    window = min(table.rows // 10, max(LONGEST_WINDOW, 2 * horizon))
    return MODEL.format(
        window=window,
        horizon=horizon,
        target=target,
        features=features,
        batch=batch,
        epochs=epochs,
        patience=epochs // 4,
    )


def _require_oldest_first(table: Table) -> None:
    """As far as dates show it: one column of them must rise, and never repeat."""
    flaws = []
    for column in table.columns:
        try:
            field = kinds.quantity(column)
        except DataError:
            continue
        if field and field.kind == "date":
            dates = np.concatenate([part.values(field) for part in column.parts()])
            steps = np.diff(dates[dates == dates])
            # The hour that autumn's change of the clocks repeats is no disorder.
            if (steps > 0).mean() > 0.9 and steps.min() >= -3600:
                return
            flaws.append(column.name)
    if flaws:
        raise DataError(
            f"{table.name}: the dates in '{flaws[0]}' do not rise from row to row; "
            "a forecaster needs one series, sorted with the oldest row first"
        )
