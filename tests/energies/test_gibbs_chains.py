"""Gibbs sampling and contrastive divergence, against exact probabilities and transition matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from tiny_energies import CLASSIFIER, DEEP, GAUSSIAN, KINDS, MIXED, RBM, SOFTMAX, SPELLINGS, flat, slopes, two_groups

import backpass
from backpass.compiler.pipeline import Request, compile_source

ROWS = 40_000
EVERY = KINDS | {"deep": DEEP, "mixed": MIXED}


def assert_frequencies(tiny, drawn, expected):
    """Within five standard errors, state by state."""
    numbers = 0
    for name, values in drawn.items():
        for digit in flat(values).T.astype(int):
            numbers = numbers * (tiny.groups[name].classes or 2) + digit
    expected = expected.ravel()
    errors = np.bincount(numbers, minlength=len(expected)) / len(numbers) - expected
    assert (abs(errors) < 5 * np.sqrt(expected / len(numbers))).all()


def transitions(tiny):
    joint = tiny.joint().reshape(len(tiny.groups["v"].states()), -1)
    return (joint / joint.sum(1, keepdims=True)) @ (joint / joint.sum(0)).T


@pytest.mark.parametrize("tiny", [RBM, SOFTMAX, CLASSIFIER, DEEP], ids=["binary", "softmax", "classifier", "deep"])
@pytest.mark.slow_on_opencl
def test_samples_have_the_exact_probabilities(build, tiny):
    drawn = tiny.model(build, "output o = x").sample(ROWS, steps=30)
    assert {name: values.shape[1:] for name, values in drawn.items()} == {n: g.shape for n, g in tiny.groups.items()}
    assert [drawn[n].dtype.kind for n in tiny.groups] == ["i" if g.classes else "f" for g in tiny.groups.values()]
    assert_frequencies(tiny, {name: drawn[name] for name in tiny.groups}, tiny.joint())


def test_gaussian_samples_have_the_exact_moments(build):
    v = GAUSSIAN.model(build, "output o = x").sample(ROWS, steps=30)["v"]
    states, p = GAUSSIAN.table()[0]["v"], GAUSSIAN.joint().ravel()
    assert_allclose(v.mean(0), p @ states, atol=0.03)
    assert_allclose(np.cov(v.T), np.cov(states.T, aweights=p, ddof=0), atol=0.06)


@pytest.mark.parametrize("k", [1, 3])
def test_gibbs_and_cd_follow_the_transition_matrix(build, k):
    tiny = two_groups(
        "-5 * (h @ W @ v) - a @ v - b @ h", energy=lambda p, v, h: RBM.energy(p, v, h) - 4 * ((h @ p.W) * v).sum(1)
    )
    model = tiny.model(build, f"output v = gibbs(m(v = x), k = {k}).v\ntrain {{ minimize cd(m(v = x), k = {k}) }}")
    states = tiny.groups["v"].states()
    data, ends = {"x": np.tile(states[5], (ROWS, 1))}, np.linalg.matrix_power(transitions(tiny), k)[5]
    assert_frequencies(tiny, model.predict(data), ends)
    shares = np.eye(8)[5] - ends
    found = model.gradients(data)
    for name, slope in slopes(lambda p: shares @ [tiny.free_energy(p, v=v) for v in states], tiny.params).items():
        assert_allclose(found[name], slope, atol=0.05 if name == "W" else 0.01)


@pytest.mark.parametrize("objective", ["cd", "pcd"])
@pytest.mark.parametrize("name", [*KINDS, *SPELLINGS])
def test_a_long_chain_gives_the_gradient_of_the_likelihood(build_reference, name, objective):
    tiny, rows = (KINDS | SPELLINGS)[name], 10_000
    model = tiny.model(build_reference, f"train {{\nminimize {objective}(m(v = x), k = 12)\nbatch = {rows}\n}}")
    [v] = tiny.rows(1)
    found = model.gradients({"x": np.array([v] * rows)})
    for key, slope in slopes(lambda p: tiny.free_energy(p, v=v) - tiny.free_energy(p), tiny.params).items():
        assert_allclose(found.get(key, 0), slope, atol=0.05)


def test_draws_are_independent_across_rows_units_rounds_and_calls(build):
    """Each half round of `sticky` flips a unit by chance; a draw that is used twice would flip it less often."""
    model = build("""
        input x: binary[4]
        energy coins(v: binary[4], h: binary[4]) { return 0 * (h @ v) }
        energy sticky(v: binary[4], h: binary[4]) { return -1.1 * (2 * h - 1) @ (2 * v - 1) }
        one = gibbs(coins(v = x), k = 3)
        output draws = concat(one.v, one.h, gibbs(coins(v = x), k = 3).v, gibbs(coins(v = x)).v)
        output walk = gibbs(sticky(v = x), k = 5).v
    """)
    data = {"x": np.ones((ROWS, 4))}
    before = model.predict(data)
    draws = np.hstack([before["draws"], np.roll(before["draws"], 1, 0), model.predict(data, seed=1)["draws"]])
    assert_allclose(np.cov(draws.T), np.eye(48) / 4, atol=0.007)
    assert (2 * before["walk"] - 1).mean() == pytest.approx(np.tanh(1.1) ** 10, abs=0.012)


@pytest.mark.parametrize("objective", ["cd", "pcd"])
def test_each_step_draws_afresh(build, objective):
    """The bias is too light to matter, so it ends as a count of heads."""
    model = build(f"""
        input x: binary[500]
        param a: real[500] = 0
        energy m(v: binary[500], h: binary) {{ return -1e-6 * (a @ v) }}
        train {{
          minimize {objective}(m(v = x), k = 2)
          optimizer = sgd(lr = 1e6)
          batch = 2
        }}
    """)
    model.fit({"x": np.zeros((20, 500))}, epochs=5)
    heads = -2 * model.params["a"]
    assert (heads.mean(), heads.std()) == (pytest.approx(50, abs=1), pytest.approx(5, abs=0.7))


def trainer(objective, batch=10):
    return f"train {{\nminimize {objective}(m(v = x), k = 3)\noptimizer = sgd(lr = 0.05)\nbatch = {batch}\n}}"


@pytest.mark.parametrize("objective", ["cd", pytest.param("pcd", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", EVERY)
def test_13_rows_at_batch_10_train_alike_on_both_back_ends(name, objective):
    tiny = EVERY[name]
    models = [tiny.model(backpass.compile, trainer(objective), device=on) for on in ("numpy", "opencl")]
    histories = [[entry["loss"] for entry in model.fit({"x": tiny.rows(13)}, epochs=3)] for model in models]
    assert_allclose(*histories, atol=1e-9)
    for key, start in tiny.params.items():
        assert_allclose(*(model.params[key] for model in models), atol=1e-9)
        assert not np.allclose(models[0].params[key], start)


def test_both_back_ends_sample_the_same_chains():
    first, second = (
        MIXED.model(backpass.compile, "output o = x", device=on).sample(9, 30) for on in ("numpy", "opencl")
    )
    for name in MIXED.groups:
        assert_allclose(first[name], second[name])


@pytest.mark.parametrize("tiny", [RBM, DEEP], ids=["binary", "deep"])
def test_persistent_chains_go_on_across_fits_and_files(build, load, tiny, tmp_path):
    data = {"x": tiny.rows(13)}
    whole, halves = (tiny.model(build, trainer("pcd")) for _ in range(2))
    whole.fit(data, epochs=4)
    halves.gradients({"x": 1 - data["x"]})
    halves.fit(data, epochs=2)
    assert_array_equal(halves.gradients(data)["W"], halves.gradients(data)["W"])
    halves.save(tmp_path / "half.safetensors")
    for model in (halves, load(tmp_path / "half.safetensors")):
        model.fit(data, epochs=2)
        for name, value in whole.params.items():
            assert_array_equal(model.params[name], value)


def test_chains_start_at_the_first_batch_and_all_count_in_a_short_one(build):
    """Chains that never move keep the first batch's mean, 0.3, whatever the later rows are."""
    model = build("""
        input x: binary[1]
        param a: real[1] = 0
        energy m(v: binary[1], h: binary[1]) { return -40 * (2 * h - 1) @ (2 * v - 1) - a @ v }
        train {
          minimize pcd(m(v = x))
          optimizer = sgd(lr = 1)
          batch = 10
          shuffle = false
        }
    """)
    model.fit({"x": np.array([0] * 7 + [1] * 6)[:, None]}, epochs=2)
    assert model.params["a"] == pytest.approx(2 * 0.7, abs=1e-5)


def test_every_chain_advances_in_a_short_batch(build):
    """Each round adds 2 to v, all but exactly, so the four steps find the chains at 2, 4, 6 and 8."""
    source = """
        input x: real[1]
        param c: real[1] = 0
        energy m(v: real[1], h: real[1]) { return 1e6 * sum((v - h)^2 - 2 * (v + h)) - c @ v }
        train {
          minimize pcd(m(v = x))
          optimizer = sgd(lr = 1)
          batch = 10
        }
    """
    model = build(source, dtype="float64")
    model.fit({"x": np.zeros((13, 1))}, epochs=2)
    assert model.params["c"] == pytest.approx(-20, abs=0.02)


@pytest.mark.parametrize("objective", ["cd", "pcd"])
def test_code_does_not_grow_with_k(objective):
    sources = (DEEP.source(f"train {{ minimize {objective}(m(v = x), k = {k}) }}") for k in (3, 3000))
    assert len({compile_source(Request(source)).text.count("\n") for source in sources}) == 1
