"""Small versions of the gallery's entries learn what they should."""

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from textbook import example, problems

PIXELS, LABELS = load_digits(return_X_y=True)
IMAGES = PIXELS * 255 / 16


@pytest.mark.slow_on_opencl
def test_one_label_is_enough_for_each_cluster(build):
    (data, _), (fresh, truth) = problems.long_clusters(), problems.long_clusters(seed=1)
    model = build(example("clusters"))
    model.fit(data)
    assert (model.predict({"x": fresh["x"]})["p"].argmax(1) == truth).mean() >= 0.99


@pytest.mark.slow_on_opencl
def test_the_oscillator_is_a_sine(build):
    model = build(example("oscillator"))
    model.fit(problems.TIMES)
    assert np.abs(model.predict(problems.TIMES)["u"] - np.sin(problems.TIMES["t"])).max() <= 0.1


@pytest.mark.slow
def test_score_matching_recovers_a_mixture(build):
    model = build(example("score_matching"))
    model.fit(problems.mixture_draws(10000))
    assert problems.distance_from_mixture(problems.learned_masses(model)) <= 0.1


def test_words_with_the_same_contexts_become_neighbours(build):
    random = np.random.default_rng(0)
    word = random.integers(12, size=4000)
    model = build(example("word2vec"), consts={"dim": 8})
    model.fit({"word": word, "context": word // 2 * 2 + random.integers(2, size=4000)}, epochs=10)
    vectors = model.params["E"] / np.linalg.norm(model.params["E"], axis=1, keepdims=True)
    assert np.argsort(vectors @ vectors.T)[:, -2].tolist() == [number ^ 1 for number in range(12)]


@pytest.mark.slow
def test_a_deep_autoencoder_beats_pca(build):
    model = build(example("deep_autoencoder", {"784": "64"}), consts={"n1": 48, "n2": 24, "latent": 2})
    model.fit({"x": IMAGES}, epochs=30, optimizer="adam(lr = 0.01)")
    pca = PCA(2).fit(pixels := PIXELS / 16)
    linear = ((pca.inverse_transform(pca.transform(pixels)) - pixels) ** 2).sum(1).mean()
    assert model.evaluate({"x": IMAGES})["error"] < 0.9 * linear


def test_each_remedy_lessens_overfitting(build_reference):
    """A fifth of the labels are wrong, so that there is something to overfit."""
    few = {"x": IMAGES[:200], "y": np.where(np.arange(200) % 5, LABELS[:200], LABELS[200:400])}

    def surprise(source, **consts):
        model = build_reference(source, consts={"hidden": 64} | consts)
        model.fit(few, optimizer="adam(lr = 0.01)")
        return model.evaluate({"x": IMAGES[400:], "y": LABELS[400:]})["surprise"]

    source = example("regularisation", {"side = 28": "side = 8"})
    plain = surprise(source)
    for remedy in [{"lasso": 1e-3}, {"decay": 1e-3}, {"rate": 0.5}, {"shift": 1}]:
        assert surprise(source, **remedy) < plain, remedy
    assert surprise(example("early_stopping", {"784": "64"})) < plain


@pytest.mark.slow
@pytest.mark.parametrize(("name", "sizes"), [("siamese", {"256": "32"}), ("siamese_2d", {"128": "32"})])
def test_twin_networks_tell_like_from_unlike(build, name, sizes):
    parts = np.split(np.arange(len(LABELS)), [1400])
    train, test = (problems.balanced_pairs({"x": IMAGES[rows], "y": LABELS[rows]}) for rows in parts)
    model = build(example(name, {"784": "64"} | sizes))
    model.fit(train, epochs=30, optimizer="adam(lr = 0.01)")
    assert model.evaluate(test)["accuracy"] >= 0.8
