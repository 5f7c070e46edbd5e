"""Which draws the methods of a model make outside training."""

import copy
import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

SOURCE = """
input x: real
param w: real = 1
param v: real = 1
noise: real ~ normal(0, 1)
coin ~ bernoulli(0.5 + 0 * x)
output noise
output coin
metric drawn = noise + x
train first { minimize (v * x - 1)^2 }
train last { minimize w * noise + x }
"""
ROWS = {"x": np.zeros(40, np.float32)}


def test_an_even_policy_takes_both_actions(build):
    model = build(SOURCE)
    assert 5 < sum(model.predict({"x": ROWS["x"][:1]})["coin"][0] for _ in range(30)) < 25


def test_predict_pieces_and_sample_share_one_count_that_a_copy_does_not_keep(build):
    model = build(SOURCE, seed=7)
    whole = [model.predict(ROWS)["noise"] for _ in range(3)]
    assert len({each.tobytes() for each in whole}) == 3
    assert_array_equal(whole[0], model.predict(ROWS, seed=7)["noise"])
    other = copy.copy(model)
    assert_array_equal(other.sample(40)["noise"], whole[0])
    assert_array_equal(next(other.predict_pieces(ROWS))["noise"], whole[1])
    assert_allclose(other.sample(40)["noise"], whole[2], atol=1e-6)
    assert_array_equal(other.sample(40, seed=7)["noise"], other.sample(40, seed=7)["noise"])


def test_each_sample_of_an_energy_is_new(build_reference):
    model = build_reference("energy e(v: binary[30]) { return 0 * sum(v) }")
    first, second = (model.sample(4, 2)["v"] for _ in range(2))
    assert (first != second).any() and (first == model.sample(4, 2, seed=0)["v"]).all()


def test_gradients_scores_and_predictions_make_the_same_draws(build):
    model = build(SOURCE, seed=3)
    for stage in (None, "first", "last"):
        if stage:
            model.fit(ROWS, stage=stage, epochs=3)
        for seed in (3, 11):
            mean = pytest.approx(model.predict(ROWS, seed)["noise"].mean(), abs=1e-5)
            assert model.evaluate(ROWS, seed)["drawn"] == mean and model.gradients(ROWS, seed)["w"] == mean
        assert model.evaluate(ROWS) == model.evaluate(ROWS, 3)


def test_a_generated_module_takes_a_seed(cli, build_reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = "input x: real\nparam w: real = 1\nz ~ normal(x, 1)\noutput z\ntrain { minimize w * z }"
    (tmp_path / "m.nn").write_text(source)
    cli("compile m.nn -o m.py")
    module, data = runpy.run_path("m.py"), {"x": [0]}
    state, [z] = module["init"](), build_reference(source).predict(data, seed=5)["z"]
    assert module["predict"](state, data, seed=5)["z"] == z != module["predict"](state, data)["z"]
    assert module["evaluate"](state, data, seed=5)["loss"] == module["gradients"](state, data, seed=5)["w"] == z
