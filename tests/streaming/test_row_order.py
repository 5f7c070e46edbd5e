"""The order of rows and the holdout, on both sides of the row count where they change their method."""

import json

import numpy as np
import pytest
import safetensors.numpy

import backpass
from backpass.runtime.core.order import MOST_SHUFFLED_WHOLE, kept_and_held, row_order, run_rows, window_rows

LARGE = [MOST_SHUFFLED_WHOLE + 1, 163_841, 700_001]


def test_small_data_keeps_the_order_that_saved_runs_began_with():
    bits = np.random.PCG64([1, 2, 3]).random_raw(100_000) >> np.uint64(17)
    np.testing.assert_array_equal(row_order(3, 1, 2, 100_000), bits.argsort(kind="stable"))


def test_a_large_run_resumes_from_format_1_which_has_a_field_for_its_windows(tmp_path):
    source = "input x: real\nparam w: real = 0\nmetric mean = x\n"
    source += "train { minimize (w - x)^2\noptimizer = sgd(lr = 0.5)\nholdout = 0.25\nbatch = 50000 }"
    x, path = np.arange(200_000.0), tmp_path / "run"
    model = backpass.compile(source, "numpy", 7, "float64")
    model.fit({"x": x}, epochs=1)
    model.save(path)
    with safetensors.safe_open(path, "numpy") as file:
        description = json.loads(file.metadata()["backpass"]) | {"format_version": 1, "windows": True}
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, {"backpass": json.dumps(description)})
    resumed = backpass.load(path, "numpy")
    [expected], [entry] = model.fit({"x": x}, epochs=1), resumed.fit({"x": x}, epochs=1)
    assert (entry["valid_mean"], resumed.params["w"]) == (expected["valid_mean"], model.params["w"])


@pytest.mark.parametrize("rows", LARGE)
def test_each_row_comes_once_however_the_order_is_sliced(rows):
    whole, order = np.asarray(row_order(0, 0, 1, rows)), row_order(0, 0, 1, rows)
    np.testing.assert_array_equal(np.sort(whole), np.arange(rows))
    for start in (rows - 5, 0, window_rows(rows) - 1, 77_777):
        np.testing.assert_array_equal(order[start : start + 40_000], whole[start : start + 40_000])
    for other in ((1, 0, 1), (0, 1, 1), (0, 0, 2)):
        assert (np.asarray(row_order(*other, rows)) == whole).mean() < 0.001


@pytest.mark.parametrize("rows", LARGE)
def test_a_window_is_read_in_runs_and_mixes_sorted_rows_like_a_full_shuffle(rows):
    order, size = row_order(5, 0, 1, rows), window_rows(rows)
    for first in range(0, rows, size):
        window = np.sort(order[first : first + size])
        assert (np.diff(window) > 1).sum() <= size // run_rows(rows)
        shares = np.bincount(window * 10 // rows) / len(window)
        np.testing.assert_allclose(shares, 0.1, atol=0.004)
    in_first_class = (order[: rows // 128 * 128] < rows // 10).reshape(-1, 128).sum(axis=1)
    assert in_first_class.var() == pytest.approx(128 * 0.1 * 0.9, rel=0.15)  # the binomial's


@pytest.mark.parametrize("rows", [2, 1000, *LARGE])
def test_a_holdout_parts_the_rows(rows):
    kept, held = (subset[:] for subset in kept_and_held(rows, 0.1, seed=4))
    np.testing.assert_array_equal(np.sort(np.concatenate([kept, held])), np.arange(rows))
    assert len(held) == pytest.approx(rows / 10, rel=0.01, abs=1)
    assert np.isin(held, kept_and_held(rows, 0.3, seed=4)[1][:]).all()


@pytest.mark.parametrize("k", [10, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_file_sorted_by_class_trains_as_well_as_a_shuffled_one(build_reference, k):
    source = "input x: real[4]\ninput y: class(k)\ntrain { minimize cross_entropy(softmax(dense(x, k)), y)\n"
    source += "optimizer = sgd(lr = 0.5)\nbatch = 256 }"
    random, y = np.random.default_rng(0), np.arange(200_000) * k // 200_000
    x = (random.normal(size=(k, 4))[y] + random.normal(size=(len(y), 4))).astype(np.float32)
    losses = []
    for rows in (slice(None), random.permutation(len(y))):
        model = build_reference(source)
        model.fit({"x": x[rows], "y": y[rows]}, epochs=1)
        losses.append(model.evaluate({"x": x[::10], "y": y[::10]})["loss"])
    assert losses[0] == pytest.approx(losses[1], rel=0.01)
