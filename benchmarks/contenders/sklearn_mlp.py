"""scikit-learn's MLPClassifier, which keeps its weights from one fit to the next (but restarts Adam)."""

import sys
import warnings

import numpy as np
import sklearn
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

from benchmarks.cases import EPOCHS
from benchmarks.contenders import Fit, Ready, Setup
from benchmarks.network_cases import LEARNING_RATE, Mlp

CHOICES = {}

warnings.simplefilter("ignore", ConvergenceWarning)


def prepare(setup: Setup) -> Ready:
    return Ready(sklearn.__version__, "cpu", False)


def trainer(case: Mlp, setup: Setup) -> Fit:
    classifier = MLPClassifier(
        hidden_layer_sizes=case.widths[1:-1],
        activation="logistic" if case.activation == "sigmoid" else case.activation,
        solver="adam" if case.optimizer == "adam" else "sgd",
        momentum=0 if case.optimizer == "sgd" else 0.9,
        nesterovs_momentum=case.optimizer == "nesterov",
        alpha=0,
        batch_size=case.batch,
        learning_rate_init=LEARNING_RATE,
        max_iter=EPOCHS,
        n_iter_no_change=sys.maxsize,  # Stopping early would look like speed.
        warm_start=True,
        random_state=np.random.RandomState(0),  # An integer would repeat the same shuffles in each fit.
    )

    def fit(x: np.ndarray, y: np.ndarray) -> float:
        if np.bincount(y, minlength=case.widths[-1]).all():
            return float(classifier.fit(x, y).loss_)
        classifier.warm_start = False  # which would refuse the classes that have no row, as `fit` would drop them
        for _ in range(EPOCHS):
            classifier.partial_fit(x, y, classes=np.arange(case.widths[-1]))
        return float(classifier.loss_)

    return fit
