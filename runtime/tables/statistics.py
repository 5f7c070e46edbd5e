"""The values that an encoding takes from the rows that are trained on: fills and origins."""

from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from backpass.base.functions import Array
from backpass.runtime.core.labels import Label
from backpass.runtime.tables.encoder import measured
from backpass.runtime.tables.encoding import Encoding, Field
from backpass.runtime.tables.kinds import counts
from backpass.runtime.tables.table import Column, Table


def measure(table: Table, encoding: Encoding, trained: Sequence[Array], features: Collection[str], dtype: str) -> None:
    """`trained` marks some rows of each piece. Only `features` get an origin: a target must keep its own units."""
    for mapping, labels in encoding.labels.items():
        fields = [one for each in encoding.inputs.values() if each.mapping == mapping for one in each.fields]
        found = sum((counts(table.column(one.column), one, trained) for one in fields), Counter[Label]())
        for one in fields:
            one.fill = labels.index(max((label for label in labels if label is not None), key=found.__getitem__))
    for name, each in encoding.inputs.items():
        for one in (one for one in each.fields if encoding.labels_of(each, one) is None):
            mean, origin = _mean_and_origin(table.column(one.column), one, trained, dtype)
            one.origin = origin if name in features else 0
            one.fill = round(mean) if each.kind == "binary" else mean - one.origin


def _mean_and_origin(column: Column, one: Field, trained: Sequence[Array], dtype: str) -> tuple[float, float]:
    """An origin keeps the model's reals from merging values that are far from zero and close together."""
    count, total, low, high, is_rounded = 0, 0.0, np.inf, -np.inf, False
    for part, rows in zip(column.parts(), trained, strict=True):
        values = part.values(one)
        values = measured(values[rows & (np.abs(values) <= np.finfo(dtype).max)], one)
        # A running sum is the same to the bit however the table is cut into pieces.
        total, count = float(np.append(total, values).cumsum()[-1]), count + len(values)
        low, high = float(values.min(initial=low)), float(values.max(initial=high))
        is_rounded |= bool((values.astype(dtype) != values).any())
    (near, far), width, middle = sorted([abs(low), abs(high)]), high - low, (low + high) / 2
    step = far * float(np.finfo(dtype).eps)
    would_merge = is_rounded and width < near and (step > 64 or step > width / 1000 > far * 1e-15)
    has_origin = count and (one.kind == "date" or would_merge)
    return total / max(count, 1), (round(middle) if width > 1 else middle) if has_origin else 0
