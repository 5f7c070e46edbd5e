"""Clamps to optional inputs, against enumeration over what is missing."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny_energies import CLASSIFIER, DEEP, GAUSSIAN, RBM, SOFTMAX, log_sum_exp, slopes

import backpass

X, LABELS = CLASSIFIER.rows(4), np.array([2, -1, 0, -1])
LABELLED = """
input label: class(3) optional
output f = free_energy(m(v = x, y = label))
output h = infer(m(v = x, y = label)).h
output y = gibbs(m(v = x, y = label)).y
train {{ minimize (1 + 0 * known(label)) * {} }}
"""


def clamps(v, label):
    return {"v": v} if label < 0 else {"v": v, "y": label}


def mean_free_energy(params):
    return np.mean([CLASSIFIER.free_energy(params, **clamps(*row)) for row in zip(X, LABELS, strict=True)])


def summed_out(tiny, row):
    """The free energy of a row of v with gaps, and the mean of h."""
    units = tiny.groups["v"]
    choices = [range(units.classes or 2) if np.isnan(value) else [int(value)] for value in row]
    states = [np.array(state) for state in itertools.product(*choices)]
    scores = np.array([-tiny.free_energy(v=v) for v in states])
    return -log_sum_exp(scores), np.exp(scores - log_sum_exp(scores)) @ [tiny.means(v=v)["h"] for v in states]


@pytest.mark.slow_on_opencl
def test_a_missing_label_is_summed_out(build):
    model, data = (
        CLASSIFIER.model(build, LABELLED.format("(f + 0 * cd(m(v = x, y = label)))")),
        {"x": X, "label": LABELS},
    )
    found = model.predict(data)
    for row, given in enumerate(map(clamps, X, LABELS)):
        assert found["f"][row] == pytest.approx(CLASSIFIER.free_energy(**given))
        assert_allclose(found["h"][row], CLASSIFIER.means(**given)["h"])
    assert_allclose(model.predict({"x": X})["f"], [CLASSIFIER.free_energy(v=v) for v in X])
    gradients = model.gradients(data)
    for name, slope in slopes(mean_free_energy, CLASSIFIER.params).items():
        assert_allclose(gradients[name], slope, atol=1e-7)
    [likelihood] = model.likelihood(data)
    assert (likelihood.value, likelihood.kind) == (pytest.approx(CLASSIFIER.free_energy() - found["f"].mean()), "exact")


@pytest.mark.parametrize("query", ["cd", "pcd"])
@pytest.mark.slow_on_opencl
def test_contrastive_divergence_follows_the_likelihood_of_what_is_known(build, query):
    source = LABELLED.format(f"{query}(m(v = x, y = label), k = 15)\nbatch = 20000")
    found = CLASSIFIER.model(build, source).gradients({"x": np.tile(X, (5000, 1)), "label": np.tile(LABELS, 5000)})
    exact = slopes(lambda params: mean_free_energy(params) - CLASSIFIER.free_energy(params), CLASSIFIER.params)
    for name, slope in exact.items():
        assert_allclose(found[name], slope, atol=0.015)


def test_a_chain_starts_a_missing_label_at_a_draw(build_reference):
    def after_one_round(rest, data):
        drawn = CLASSIFIER.model(build_reference, rest).predict({"x": np.tile(X[0], (40_000, 1)), **data})["y"]
        return np.bincount(drawn) / len(drawn)

    labels = np.random.default_rng(0).choice(3, 40_000, p=CLASSIFIER.means(v=X[0])["y"])
    source = LABELLED.format("f")
    assert_allclose(after_one_round(source, {}), after_one_round(source, {"label": labels}), atol=0.01)


@pytest.mark.parametrize(
    ("tiny", "declared", "value", "scale"),
    [
        (RBM, "binary[3]", "z", 1),
        (RBM, "real[3]", "z > 127", 255),
        (RBM, "real[3, 1]", "flatten(z / 255)", 255),
        (SOFTMAX, "class(3)[2]", "z", 1),
        (SOFTMAX, "class(3)[2]", "onehot(z)", 1),
    ],
)
def test_some_units_of_a_group_are_summed_out(build_reference, tiny, declared, value, scale):
    rest = f"input z: {declared} optional\noutput f = free_energy(m(v = {value}))\noutput h = infer(m(v = {value})).h"
    model = tiny.model(build_reference, rest + f"\ntrain {{ minimize max(known(z)) * cd(m(v = {value})) }}")
    rows = tiny.rows(4).astype(float)
    rows[1, 0] = rows[2, 1:] = rows[3] = np.nan
    found = model.predict({"z": rows * scale})
    for row, (f, h) in enumerate(summed_out(tiny, row) for row in rows):
        assert_allclose([found["f"][row], *found["h"][row]], [f, *h])
    [likelihood] = model.likelihood({"z": rows * scale})
    assert (likelihood.value, likelihood.kind) == (pytest.approx(tiny.free_energy() - found["f"].mean()), "exact")


def test_missing_probabilities_are_no_wrong_clamp(build_reference):
    rest = "input q: real[3] optional\ntrain { minimize cd(m(v = x, y = q)) }"
    model, q = CLASSIFIER.model(build_reference, rest), np.where(LABELS[:, None] < 0, np.nan, np.eye(3)[LABELS])
    [likelihood] = model.likelihood({"x": X, "q": q})
    assert likelihood.value == pytest.approx(CLASSIFIER.free_energy() - mean_free_energy(CLASSIFIER.params))
    assert np.isfinite(model.fit({"x": X, "q": q}, epochs=1)[0]["loss"])


@pytest.mark.slow_on_opencl
def test_missing_real_units_give_a_bound_and_leave_whole_rows_exact(build):
    rest = "input z: real[2] optional\noutput f = free_energy(m(v = z))\ntrain { minimize cd(m(v = z)) }"
    model, grid = GAUSSIAN.model(build, rest), np.arange(-30, 31) * 0.4
    whole, gap = model.predict({"z": [[0.3, -1], [0.3, np.nan]]})["f"]
    truth = -log_sum_exp([-GAUSSIAN.free_energy(v=[0.3, other]) for other in grid]) - np.log(0.4)
    h = np.full(2, 0.5)
    for _ in range(50):
        scores = np.array([-GAUSSIAN.free_energy(v=[0.3, other], h=h) for other in grid])
        h = GAUSSIAN.means(v=[0.3, np.exp(scores - log_sum_exp(scores)) @ grid])["h"]
    bound = -log_sum_exp(scores) - np.log(0.4) + h @ np.log(h) + (1 - h) @ np.log(1 - h)
    assert whole == pytest.approx(GAUSSIAN.free_energy(v=[0.3, -1]))
    assert truth < gap == pytest.approx(bound)
    assert [model.likelihood({"z": [[0.3, last]]})[0].kind for last in (-1, np.nan)] == ["exact", "bound"]


def test_whole_rows_keep_their_mean_field_and_filled_gaps_stay_filled(build_reference):
    rest = """
        input z: binary[3] optional
        output optional = free_energy(m(v = z))
        output plain = free_energy(m(v = x))
        output filled = free_energy(m(v = z + (1 - known(z)) * x))
    """
    x = DEEP.rows(5)
    whole, absent = (DEEP.model(build_reference, rest).predict(data) for data in ({"x": x, "z": x}, {"x": x}))
    assert_allclose(whole["optional"], whole["plain"])
    assert_allclose(absent["filled"], whole["plain"])


def test_an_objective_must_still_read_known(build_reference):
    with pytest.raises(backpass.CompileError, match=r"known\(label\)"):
        CLASSIFIER.model(build_reference, "input label: class(3) optional\ntrain { minimize cd(m(v = x, y = label)) }")
