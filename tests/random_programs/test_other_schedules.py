"""Schedules for other vector widths and numbers of cores give PyTorch's results, the same bits each time."""

import program_operations as op
import pytest
from other_processors import builder_for, share_at_random
from twin_comparison import check_random_program

LARGE = {
    "sizes": (33, 130, 257),
    "most_elements": 1000,
    "operations": 12,
    "only": [*[op.product] * 6, op.unary, op.binary, op.softmax, op.reduction, op.subscript, op.batch_mean, op.states],
}
# vector bytes, workers, one launch for each wave, (rows, batch), dtype
QUICK = [
    (16, 3, False, (130, 67), "float64"),
    (64, 8, True, (35, 17), "float32"),
    (32, 64, True, (300, 257), "float64"),
]
SLOW = [
    (16, 1, True, (130, 128), "float32"),
    (16, 64, False, (17, 7), "float64"),
    (32, 3, True, (300, 257), "float32"),
    (32, 8, False, (130, 128), "float64"),
    (64, 1, False, (130, 67), "float64"),
    (64, 64, True, (130, 128), "float64"),
]
CASES = [pytest.param(seed, *case, marks=[pytest.mark.slow] * (case in SLOW)) for seed, case in enumerate(QUICK + SLOW)]
NAMES = ("seed", "vector_bytes", "workers", "launch_each_wave", "rows_and_batch", "dtype")


@pytest.mark.parametrize(NAMES, CASES)
@pytest.mark.slow
def test_large_products(monkeypatch, seed, vector_bytes, workers, launch_each_wave, rows_and_batch, dtype):
    build = builder_for(monkeypatch, vector_bytes, workers, launch_each_wave)
    check_random_program(build, 2000 + seed, dtype, rows_and_batch, repeats=2, **LARGE)


@pytest.mark.parametrize(NAMES, CASES)
def test_all_operations(monkeypatch, seed, vector_bytes, workers, launch_each_wave, rows_and_batch, dtype):
    """Even small phases are shared out, so that every kind of operation is split among the workers."""
    share_at_random(monkeypatch, seed)
    build = builder_for(monkeypatch, vector_bytes, workers, launch_each_wave)
    check_random_program(build, 3000 + seed, dtype, rows_and_batch, repeats=2, operations=10)


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=[pytest.mark.slow] * (seed > 2)) for seed in range(12)])
def test_any_way_of_sharing(monkeypatch, seed):
    """Narrow vectors let small values have several owners, and wide ones make the last range ragged."""
    share_at_random(monkeypatch, seed)
    vector_bytes, sizes = [(16, (5, 9, 14)), (64, (33, 70, 130)), (32, (17, 40, 67))][seed % 3]
    build = builder_for(monkeypatch, vector_bytes, 2 + seed // 3 % 2, launch_each_wave=seed % 2)
    rows_and_batch = [(130, 67), (17, 7), (40, 32), (5, 2)][seed % 4]
    dtype = "float32" if vector_bytes == 64 else "float64"
    check_random_program(build, 4000 + seed, dtype, rows_and_batch, repeats=2, **LARGE | {"sizes": sizes})
