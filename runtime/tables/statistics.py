"""The values that an encoding takes from the rows that are trained on: fills and origins."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from backpass.runtime.core.functions import Array
from backpass.runtime.tables.encoder import Encoder, measured


def measure(encoder: Encoder, trained: Array, features: Collection[str]) -> None:
    """`trained` marks some of the usable rows. Only `features` get an origin: a target must keep its own units."""
    inputs, labels, done = encoder.encoding.inputs, encoder.encoding.labels, 0
    classes = {mapping: np.zeros(len(some)) for mapping, some in labels.items()}
    spreads: dict[tuple[str, int], Spread] = defaultdict(Spread)
    for piece in map(encoder.read, encoder.table.pieces):
        rows = trained[done : (done := done + max((len(found[0]) for found in piece.values()), default=0))]
        for name, each in inputs.items():
            for number, (field, values) in enumerate(zip(each.fields, piece[name], strict=True)):
                if each.mapping:
                    classes[each.mapping] += np.bincount(values[rows & (values >= 0)], None, len(labels[each.mapping]))
                elif field.categories is None:
                    spreads[name, number].add(measured(values[rows & ~np.isnan(values)], field), encoder.dtype)
    for name, each in inputs.items():
        for number, field in enumerate(each.fields):
            if each.mapping:
                field.fill = int(classes[each.mapping][: -1 if None in labels[each.mapping] else None].argmax())
            elif (spread := spreads[name, number]).count:
                if name in features and (field.kind == "date" or spread.needs_origin(encoder.dtype)):
                    middle = (spread.low + spread.high) / 2
                    field.origin = round(middle) if spread.high - spread.low > 1 else middle
                mean = spread.total / spread.count - field.origin
                field.fill = round(mean) if each.kind == "binary" else mean


@dataclass
class Spread:
    count: int = 0
    total: float = 0
    low: float = np.inf
    high: float = -np.inf
    is_rounded: bool = False

    def add(self, values: Array, dtype: str) -> None:
        # A running sum is the same to the bit however the table is cut into pieces.
        self.total, self.count = float(np.append(self.total, values).cumsum()[-1]), self.count + len(values)
        self.low, self.high = float(values.min(initial=self.low)), float(values.max(initial=self.high))
        self.is_rounded |= bool((values.astype(dtype) != values).any())

    def needs_origin(self, dtype: str) -> bool:
        """Whether the model's reals would merge values that are far from zero and close together, like Unix times."""
        near, far = sorted([abs(self.low), abs(self.high)])
        step, width = far * float(np.finfo(dtype).eps), self.high - self.low
        return self.is_rounded and width < near and (step > 64 or step > width / 1000 > far * 1e-15)
