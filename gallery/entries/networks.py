"""Feedforward networks, with each kind of output."""

import numpy as np
from sklearn.linear_model import Ridge

from backpass.datasets.tasks import doubtful_labels, overlaid
from gallery.pictures import grid

SHIRT = 6


def mlp(studio):
    """Multi-class network.

    Two hidden layers and a softmax, with every weight written out.
    """
    studio.at_least("accuracy", studio.train("mlp", studio.fashion).evaluate(studio.fashion_test)["accuracy"], 0.87)


def regression(studio):
    """Regression network.

    Linear outputs give an image's lower half from its upper half.
    """
    model = studio.train("mlp_regression", {"x": studio.fashion["x"]})
    test = {"x": studio.fashion_test["x"]}
    seen, (upper, lower) = (np.hsplit(part["x"] / np.float32(255), 2) for part in (studio.fashion, test))
    linear = ((Ridge().fit(*seen).predict(upper) - lower) ** 2).sum(1).mean()
    error = model.evaluate(test)["error"]
    studio.figure("`error` of ridge regression", linear)
    studio.figure("`error`", error, "below that", error < linear)
    completed = np.c_[upper, model.predict(test)["lower"]]
    grid(studio.picture("Test images, and the same with the lower half predicted"), test["x"] / 255, completed)


def multilabel(studio):
    """Multi-label network.

    Two images are laid over each other, and ten sigmoid outputs say which classes are there.
    """
    train, test = overlaid(studio.fashion), overlaid(studio.fashion_test)
    model = studio.train("mlp_multilabel", train)
    scores = Ridge().fit(train["x"] / np.float32(255), train["tags"]).predict(test["x"] / np.float32(255))
    linear = ((scores >= np.sort(scores)[:, [-2]]) == test["tags"]).all(1).mean()
    all_right = model.evaluate(test)["all_right"]
    studio.figure("all ten tags right, by a linear model's best two", linear)
    studio.figure("all ten tags right", all_right, "above that", all_right > linear)
    studio.figure("single tags right", ((model.predict(test)["p"] > 0.5) == test["tags"]).mean())
    grid(studio.picture("What it sees"), test["x"] / 255)


def weights(studio):
    """Class and sample weights.

    Both start from 20,000 images. For class weights, 19 shirts in 20 are removed. For sample weights, half the rows
    are given the next class's label, and a weight of either 1 or 0.05.
    """
    x, y, test = studio.fashion["x"][:20000], studio.fashion["y"][:20000], studio.fashion_test
    rows, ones = np.arange(len(y)), np.ones(len(y))

    def accuracy(label, data, asked, *options):
        return studio.train("mlp_weighted", data, *options, label=label).evaluate(asked)["accuracy"]

    def compare(what, plain, weighted):
        studio.figure(f"{what}, unweighted", plain)
        studio.figure(f"{what}, weighted", weighted, "0.1 higher", weighted >= plain + 0.1)

    kept = (y != SHIRT) | (rows % 20 == 0)
    rare = {"x": x[kept], "y": y[kept], "weight": ones[kept]}
    shirts = {name: column[test["y"] == SHIRT] for name, column in test.items()}
    compare(
        "shirts recognised", accuracy("rare", rare, shirts, "--set", "balance=0"), accuracy("balanced", rare, shirts)
    )
    doubted = doubtful_labels({"x": x, "y": y})
    noisy = doubted | {"weight": ones}
    compare("accuracy after wrong labels", accuracy("noisy", noisy, test), accuracy("doubted", doubted, test))
