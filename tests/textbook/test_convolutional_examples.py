"""The convolutional examples have the sizes that they claim, and small versions of them are right and learn."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import correlate2d
from scipy.special import softmax
from sklearn.datasets import load_digits
from textbook import example

PIXELS, LABELS = load_digits(return_X_y=True)
IMAGES = PIXELS.reshape(-1, 8, 8) * 255 / 16


def test_their_sizes(build_reference):
    assert sum(weights.size for weights in build_reference(example("convnet")).params.values()) < 100_000
    blank = {"x": np.zeros((1, 784))}
    codes = [build_reference(example(name)).predict(blank)["code"] for name in ("autoencoder", "conv_autoencoder")]
    assert codes[0].size == codes[1].size


def test_the_rbms_conditionals_match_enumeration(build):
    model, random = build(example("conv_rbm"), consts={"side": 3, "kernel": 2, "width": 2}), np.random.default_rng(0)
    W, a, b = random.normal(size=(2, 2, 2)), 0.3, np.array([-0.5, 0.2])
    model.set_params({"W": W, "a": a, "b": b})
    every_v = np.reshape(list(product([0, 1], repeat=9)), (-1, 3, 3))
    every_h = np.reshape(list(product([0, 1], repeat=8)), (-1, 2, 2, 2))
    drive = np.array([np.stack([correlate2d(v, each, "valid") for each in W], -1) + b for v in every_v])

    def minus_energy(h):
        return np.einsum("vijn,hijn->vh", drive, h) + a * every_v.sum((1, 2))[:, None]

    features = np.tensordot(softmax(minus_energy(every_h), axis=1), every_h, 1)
    reconstruction = np.tensordot(softmax(minus_energy(features), axis=0).T, every_v, 1)
    outputs = model.predict({"x": 255 * every_v})
    assert_allclose(outputs["features"], features, atol=1e-5)
    assert_allclose(outputs["reconstruction"], reconstruction, atol=1e-5)


@pytest.mark.slow
def test_the_classifier_reads_digits(build_reference):
    model = build_reference(example("convnet", {"random_flip(x / 255)": "x / 255"}), consts={"side": 8, "width": 8})
    model.fit({"x": IMAGES[:1400], "y": LABELS[:1400]}, batch=32, epochs=3)
    assert model.evaluate({"x": IMAGES[1400:], "y": LABELS[1400:]})["accuracy"] >= 0.9
