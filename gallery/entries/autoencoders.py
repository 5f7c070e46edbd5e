"""Networks that rebuild their input."""

import numpy as np
from sklearn.decomposition import PCA

from backpass.pictures import filters
from gallery.pictures import grid


def _trained(studio, example, *options, label=""):
    """The model, its scores on the test images, and its outputs for them."""
    model = studio.train(example, {"x": studio.fashion["x"]}, *options, label=label)
    test = {"x": studio.fashion_test["x"]}
    return model, model.evaluate(test), model.predict(test)


def autoencoder(studio):
    """Denoising autoencoder.

    `error` is the squared error summed over an image, with pixels from 0 to 1.
    """
    model, scores, outputs = _trained(studio, "autoencoder")
    studio.at_most("`error`", scores["error"], 7.5)
    rows = [studio.fashion_test["x"] / 255, outputs["reconstruction"], filters(model.params["W"])]
    grid(studio.picture("Test images, their reconstructions, and filters"), *rows)


def deep_autoencoder(studio):
    """Deep autoencoder.

    Both it and scikit-learn's PCA squeeze an image into 30 numbers.
    """
    _, scores, outputs = _trained(studio, "deep_autoencoder")
    pixels = studio.fashion_test["x"] / np.float32(255)
    pca = PCA(30, svd_solver="covariance_eigh").fit(studio.fashion["x"] / np.float32(255))
    linear = pca.inverse_transform(pca.transform(pixels))
    linear_error = ((linear - pixels) ** 2).sum(1).mean()
    studio.figure("`error` of PCA", linear_error)
    studio.figure("`error`", scores["error"], "below PCA's", scores["error"] < linear_error)
    caption = "Test images, the autoencoder's reconstructions, and PCA's"
    grid(studio.picture(caption), pixels, outputs["reconstruction"], linear)


def _with_and_without(studio, example, metric):
    """Trains with the penalty and without, and shows what it does to `metric`."""
    plain, plain_scores, _ = _trained(studio, example, "--set", "penalty=0", label="plain")
    model, scores, _ = _trained(studio, example)
    studio.figure("`error` without the penalty", plain_scores["error"])
    studio.figure("`error` with it", scores["error"])
    studio.figure(f"`{metric}` without the penalty", plain_scores[metric])
    studio.figure(f"`{metric}` with it", scores[metric], "under half that", scores[metric] < plain_scores[metric] / 2)
    weights = [filters(each.params["code.W"]) for each in (plain, model)]
    grid(studio.picture("Filters without the penalty (two rows), and with it"), *weights, rows=2)


def sparse_autoencoder(studio):
    """Sparse autoencoder.

    `activity` is the mean of the code, which the penalty pulls towards 0.05.
    """
    _with_and_without(studio, "sparse_autoencoder", "activity")


def contractive_autoencoder(studio):
    """Contractive autoencoder.

    `sensitivity` is the squared Frobenius norm of the code's Jacobian by the pixels.
    """
    _with_and_without(studio, "contractive_autoencoder", "sensitivity")


def vae(studio):
    """Variational autoencoder.

    The loss is the negative of the evidence lower bound, in nats.
    """
    model, scores, _ = _trained(studio, "vae")
    studio.at_most("loss", scores["loss"], 247)
    studio.figure("of which `kl`", scores["kl"])
    grid(studio.picture("New designs, from `sample`"), model.sample(56)["fantasy"], rows=4)
