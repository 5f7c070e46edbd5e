"""Models that were saved in format 1, with what they then predicted. The files are never written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import backpass

SAMPLES = Path(__file__).with_name("format1")
PREDICTED = json.loads((SAMPLES / "predictions.json").read_text())


@pytest.mark.parametrize("name", PREDICTED)
def test_it_predicts_as_it_did_also_when_saved_again(name, tmp_path):
    model = backpass.load(SAMPLES / f"{name}.safetensors", device="numpy")
    model.save(tmp_path / "again")
    for opened in (model, backpass.load(tmp_path / "again", device="numpy")):
        found = opened.predict(SAMPLES / f"{name}.csv")
        assert found["features"].tolist() == PREDICTED[name]["features"]
        assert found["label"].tolist() == PREDICTED[name]["label"]
        np.testing.assert_allclose(found["p"], PREDICTED[name]["p"], rtol=1e-4, atol=1e-9)


def test_times_that_were_categories_are_still_known():
    model = backpass.load(SAMPLES / "times.safetensors", device="numpy")
    for table in (SAMPLES / "times.parquet", pl.read_parquet(SAMPLES / "times.parquet")):
        assert model.predict(table)["features"].tolist() == [[1, 0] * 6, [0, 1] * 6] * 2


def test_a_sweep_resumes_with_the_fills_that_it_began_with(tmp_path):
    record = shutil.copy(SAMPLES / "gaps.sweep", tmp_path)
    for _ in range(2):  # the second time, from the record as it is now written
        sweep = backpass.sweep(SAMPLES / "sweep.nn", SAMPLES / "sweep.csv", seeds=2, device="numpy", checkpoint=record)
        assert sweep.best.arrays(SAMPLES / "sweep.csv")["x"][0].tolist() == [4, 1_700_000_000]
