"""A pickle names modules, so those stay where they are."""

import json
import pickle
from pathlib import Path

import numpy as np

from backpass.sklearn import Classifier

SAMPLES = Path(__file__).parents[1] / "tables" / "format1"


def test_a_model_that_was_pickled_in_format_1_predicts_as_it_did():
    expected = json.loads((SAMPLES / "predictions.json").read_text())["gaps"]
    found = pickle.loads((SAMPLES / "gaps.pickle").read_bytes()).predict(SAMPLES / "gaps.csv")
    assert (found["features"].tolist(), found["label"].tolist()) == (expected["features"], expected["label"])


def test_an_estimator_takes_its_seed_from_the_saved_model_in_its_pickle(tmp_path):
    source = "input x: real[n]\ninput y: class(k)\nz ~ normal(dense(x, k), 1)\noutput p = softmax(z)\n"
    (tmp_path / "m.nn").write_text(source + "train { minimize -log(p[y]) }")
    fitted = Classifier(str(tmp_path / "m.nn"), device="numpy", random_state=5).fit(np.eye(4), [0, 1, 0, 1])
    opened = Classifier.__new__(Classifier)
    opened.__setstate__({key: value for key, value in fitted.__getstate__().items() if key != "_seed"})
    np.testing.assert_array_equal(opened.predict_proba(np.eye(4)), fitted.predict_proba(np.eye(4)))
