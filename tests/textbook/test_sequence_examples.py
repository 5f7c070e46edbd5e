"""The examples that read sequences, made small."""

import numpy as np
import pytest
import torch
from textbook import ROOT, example


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "consts"), [("transformer", {"dim": 8, "blocks": 2}), ("char_lstm", {"dim": 3, "hidden": 5})]
)
def test_a_language_model_trains_as_its_twin_does(name, consts, build_reference):
    from benchmarks import text_twins

    model = build_reference(example(name), consts=consts | {"k": 5, "context": 6}, dtype="float64")
    twin, net = text_twins.TWINS[name], text_twins.layers_of(model)
    batches = np.random.default_rng(0).integers(5, size=(24, twin.batch, 7))
    model.fit({"text": batches.reshape(-1, 7)}, steps=len(batches), epochs=1, holdout=0, shuffle=False)
    text_twins.train(twin, net, torch.tensor(batches))
    for parameter, value in model.params.items():
        np.testing.assert_allclose(value, net.weights[parameter].detach(), atol=1e-6, err_msg=parameter)


def test_the_forecaster_halves_the_error_of_repeating_the_last_value(build_reference):
    scores = build_reference(example("forecaster")).fit(ROOT / "examples/data/el-nino.csv", epochs=20)[-1]
    assert scores["valid_rmse"] < scores["valid_rmse_of_repeating"] / 2


def test_the_gru_remembers_an_images_first_row(build_reference):
    random = np.random.default_rng(0)
    x, y = random.integers(100, size=(600, 4, 4)), random.integers(4, size=600)
    x[np.arange(600), 0, y] = 255
    model = build_reference(example("row_gru"), consts={"side": 4, "hidden": 16})
    assert model.fit({"x": x, "y": y}, batch=16, holdout=0.2)[-1]["valid_accuracy"] > 0.95
