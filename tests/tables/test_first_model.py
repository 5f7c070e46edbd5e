"""The network that `backpass new table` writes: it learns, on every back end, whatever the table's shape."""

import runpy
import tracemalloc

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

from backpass.first_model.network import table_model


def source(task, rows):
    return table_model(task, rows, '"y"', "rest")


def made_up(rows, seed=0):
    """A line, a wave and a rare flag, beside a constant and a column of noise."""
    random = np.random.default_rng(seed)
    x = np.c_[random.normal(size=(rows, 3)), random.random(rows) < 0.05, np.full(rows, 3.3)]
    return {"x": x, "y": 1000 + x[:, 0] + np.sin(3 * x[:, 1]) + 2 * x[:, 3]}


@pytest.mark.parametrize("task", ["classifier", "regressor"])
def test_it_fits_on_one_screen(task):
    lines = source(task, 10**6).splitlines()
    assert len(lines) <= 45
    assert max(map(len, lines)) <= 120


@pytest.mark.slow_on_opencl
def test_a_regressor_learns_on_every_back_end(build):
    model = build(source("regressor", 400))
    model.fit(made_up(400), epochs=20)
    scores = model.evaluate(made_up(200, seed=1))
    assert scores["mae"] < scores["rmse"] < 0.3  # a straight line leaves 0.7
    assert not model.warnings


def test_a_classifier_gives_probabilities_and_exports(build_reference, tmp_path):
    train, test = (
        {"x": data["x"], "y": np.digitize(data["y"], [999.5, 1000.5])} for data in map(made_up, [400, 200], [0, 1])
    )
    model = build_reference(source("classifier", 400))
    model.fit(train, epochs=20)
    assert model.evaluate(test)["accuracy"] > 0.8
    found, x = model.predict(test), test["x"].astype(np.float32)
    assert_allclose(found["p"].sum(axis=1), 1, rtol=1e-5)
    assert np.array_equal(found["prediction"], found["p"].argmax(axis=1))
    model.export(tmp_path / "m.py")
    model.export(tmp_path / "m.onnx")
    assert_allclose(runpy.run_path(tmp_path / "m.py")["predict"]({"x": x})["p"], found["p"], atol=1e-4)
    assert_allclose(onnxruntime.InferenceSession(tmp_path / "m.onnx").run(["p"], {"x": x})[0], found["p"], atol=1e-4)


def test_outliers_neither_hide_a_column_nor_throw_a_prediction(build_reference):
    train, model = made_up(400), build_reference(source("regressor", 400))
    train["x"][:3, 0], train["x"][3:15, 1] = 1e6, -9999
    model.fit(train, epochs=20)
    assert model.evaluate(made_up(200, seed=1))["rmse"] < 0.4
    assert_allclose(model.predict({"x": np.eye(5) * 1e15})["prediction"], 1000, atol=20)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rows", [2, 6])
def test_a_handful_of_rows(build_reference, rows):
    data, model = made_up(rows), build_reference(source("regressor", rows))
    model.fit(data)
    assert_allclose(model.predict(data)["prediction"], data["y"], atol=np.ptp(data["y"]) + 1e-3)


def test_thousands_of_columns_take_little_memory(build_reference):
    x = np.random.default_rng(0).normal(size=(300, 4000)).astype(np.float32)
    data, model = {"x": x, "y": (x[:, 0] > 0).astype(int)}, build_reference(source("classifier", 300))
    tracemalloc.start()
    try:
        model.fit(data, epochs=2)
        accuracy, peak = model.evaluate(data)["accuracy"], tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert accuracy > 0.8
    assert peak < 200e6
