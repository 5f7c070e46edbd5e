"""Run by every rank: trains each example alone and together."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

from example_cases import each_example, random_data, small_consts
from split_models import assert_same_state

import backpass

for case in each_example.args[1]:
    source = case.values[0].read_text()
    alone, together = (backpass.compile(source, "numpy", dtype="float64", consts=small_consts(source)) for _ in "ab")
    data = random_data(alone.inputs, rows=11)
    alone.fit(data, epochs=1, batch=5)
    together.fit(data, epochs=1, batch=5, ranks=True)
    assert_same_state(together, alone, case.id, 1e-6)
