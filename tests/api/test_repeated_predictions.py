"""Calls of `predict` on a few rows, one after another, give what a call on all the rows does."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import backpass
from backpass.runtime.opencl import direct

SOURCE = """
input x: real[20]
input c: class(4)
param E: real[4, 20] ~ normal(0, 1)
output p = softmax(dense(relu(dense(x + E[c], 70)), 3))
output best = argmax(p)
noise: real ~ normal(0, 1)
output noisy = p[0] + noise
train { minimize -log(p[0]) }
"""
RANDOM = np.random.default_rng(0)
ROWS = {"x": RANDOM.normal(size=(12, 20)), "c": RANDOM.integers(4, size=12)}


def row(number, **changes):
    return {name: values[number : number + 1] for name, values in ROWS.items()} | changes


def assert_rows_match(model):
    together, apart = model.predict(ROWS), [model.predict(row(number)) for number in range(12)]
    np.testing.assert_allclose(np.concatenate([each["p"] for each in apart]), together["p"], rtol=1e-5)
    np.testing.assert_array_equal(np.concatenate([each["best"] for each in apart]), together["best"], strict=True)


def test_results_follow_the_rows_and_every_change_of_the_weights(build):
    model = build(SOURCE)
    assert_rows_match(model)
    model.fit(ROWS, epochs=3)
    assert_rows_match(model)
    model.set_params({"E": np.ones((4, 20))})
    assert_rows_match(model)


def test_each_call_draws_anew_unless_it_has_a_seed(build, build_reference):
    def draws(model, seeds):
        return [model.predict(row(0), seed)["noisy"][0] for seed in seeds]

    seeds = [None, None, 0, None, 5, 5, None, 2**64 - 1, None]
    found = draws(build(SOURCE), seeds)
    assert found[2] == found[0] and found[4] == found[5] and len(set(found)) == len(seeds) - 2
    np.testing.assert_allclose(found, draws(build_reference(SOURCE), seeds), atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": np.full((1, 20), np.nan)}, "not a finite float32"),
        ({"x": np.full((1, 20), 1e39)}, "not a finite float32"),
        ({"x": np.zeros((1, 19))}, "each row needs 20 values"),
        ({"c": np.array([4])}, "whole numbers from 0 to 3"),
        ({"c": np.array([-1])}, "whole numbers from 0 to 3"),
    ],
)
def test_bad_rows_are_still_refused(changes, message):
    model = backpass.compile(SOURCE, device="opencl")
    for number in range(4):
        model.predict(row(number))
    with pytest.raises(backpass.DataError, match=message):
        model.predict(row(0, **changes))


def test_the_third_call_needs_no_launch(monkeypatch):
    model = backpass.compile(SOURCE, device="opencl", schedule="cpu")
    if model.device.opencl.pocl_version not in direct.TESTED_VERSIONS:
        pytest.skip("only the kernels of some versions of PoCL can be called directly")
    expected = [model.predict(row(number))["p"] for number in range(2)]
    gc.collect()
    monkeypatch.setattr("pyopencl.enqueue_nd_range_kernel", None)
    np.testing.assert_array_equal([model.predict(row(number))["p"] for number in range(2)], expected)


@pytest.mark.parametrize("version", ["4.0", "7.2", "7.10", "7.1-pre", None])
def test_an_untested_driver_is_never_called_directly(monkeypatch, version):
    model = backpass.compile(SOURCE, device="opencl", schedule="cpu")
    monkeypatch.setattr(model.device.opencl, "pocl_version", version)
    monkeypatch.setattr(direct, "ctypes", None)
    assert_rows_match(model)


def test_threads_get_their_own_answers(build):
    model = build(SOURCE)
    expected = model.predict(ROWS)["p"]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda number: model.predict(row(number % 12))["p"][0], range(240)))
    np.testing.assert_allclose(found, np.tile(expected, (20, 1)), rtol=1e-5)
