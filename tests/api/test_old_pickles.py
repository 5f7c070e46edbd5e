"""A pickle names modules, so those stay where they are."""

import json
import pickle
from pathlib import Path

SAMPLES = Path(__file__).parents[1] / "tables" / "format1"


def test_a_model_that_was_pickled_in_format_1_predicts_as_it_did():
    expected = json.loads((SAMPLES / "predictions.json").read_text())["gaps"]
    found = pickle.loads((SAMPLES / "gaps.pickle").read_bytes()).predict(SAMPLES / "gaps.csv")
    assert (found["features"].tolist(), found["label"].tolist()) == (expected["features"], expected["label"])
