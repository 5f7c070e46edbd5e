"""Models that were saved in format 1, with what they then predicted. The files are never written again."""

import json
from pathlib import Path

import numpy as np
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
