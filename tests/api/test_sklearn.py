"""`backpass.sklearn`: scikit-learn's own checks, its tools, and the same answers as the plain interface."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from joblib import Parallel, delayed, parallel_config
from scipy import sparse
from sklearn.datasets import load_iris, make_regression
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import backpass
from backpass.runtime.devices import find_device
from backpass.sklearn import Classifier, Regressor, Transformer

EXAMPLES = Path(__file__).parents[2] / "examples"
TRAIN = "\ntrain {{\n minimize {}\n optimizer = adam(lr = rate)\n epochs = 30\n}}"
START = "const hidden = 8\nconst rate = 0.05\ninput x: real[n]\nh = tanh(dense(standardize(x), hidden))\n"
CLASSIFIER = START + "input y: class(k)\noutput p = softmax(dense(h, k))" + TRAIN.format("-log(p[y])")
REGRESSOR = START + "input y: real[m]\noutput guess = dense(h, m)" + TRAIN.format("sum((guess - y)^2)")
ENCODER = START + "output code = h\noutput again = dense(h, n)" + TRAIN.format("sum((again - standardize(x))^2)")

X, CODES = load_iris(return_X_y=True)
NAMES = np.array(["setosa", "versicolor", "virginica"])[CODES]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        pytest.param(Classifier(CLASSIFIER, hidden=6), id="classifier"),
        pytest.param(Regressor(REGRESSOR), id="regressor"),
        pytest.param(Transformer(ENCODER, epochs=2), id="transformer"),
        pytest.param(Classifier(EXAMPLES / "logistic_regression.nn", epochs=20), id="binary", marks=pytest.mark.slow),
        pytest.param(Regressor(EXAMPLES / "linear_regression.nn", epochs=20), id="scalar", marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_scikit_learns_own_checks_pass(estimator):
    results = check_estimator(estimator.set_params(device="numpy"), on_fail=None)
    assert len(results) > 40
    assert {each["check_name"]: each["exception"] for each in results if each["status"] == "failed"} == {}


@pytest.mark.parametrize("device", ["numpy", "opencl"])
def test_a_classifier_is_the_plain_model_with_labels(device):
    fitted = Classifier(CLASSIFIER, device=device, random_state=3, hidden=5, batch=50).fit(pd.DataFrame(X), NAMES)
    plain = backpass.compile(CLASSIFIER, device, seed=3, consts={"hidden": 5})
    assert plain.fit({"x": X, "y": CODES}, batch=50) == fitted.history_
    np.testing.assert_allclose(fitted.predict_proba(X), plain.predict({"x": X})["p"], rtol=1e-5)
    assert pickle.loads(pickle.dumps(fitted)).score(X, NAMES) > 0.95


def test_linear_models_end_where_scikit_learns_do():
    rows, y = make_regression(60, 3, noise=5, random_state=0)
    ours = Regressor(EXAMPLES / "linear_regression.nn", device="numpy", epochs=300).fit(rows, y)
    np.testing.assert_allclose(ours.predict(rows), LinearRegression().fit(rows, y).predict(rows), atol=1e-2)
    rows, y = StandardScaler().fit_transform(X[50:]), NAMES[50:]
    ours = Classifier(EXAMPLES / "logistic_regression.nn", device="numpy", decay=0.1).fit(rows, y)
    theirs = LogisticRegression(C=0.1, tol=1e-8).fit(rows, y)
    np.testing.assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows), atol=1e-3)


def test_a_transformer_names_its_columns_in_a_pipeline():
    steps = make_pipeline(Transformer(ENCODER, device="numpy", hidden=2), Classifier(CLASSIFIER, device="numpy"))
    steps.set_output(transform="pandas").fit(pd.DataFrame(X, columns=list("abcd")), NAMES)
    assert list(steps[1].feature_names_in_) == ["transformer0", "transformer1"]
    assert Transformer(ENCODER, device="numpy", output="again").fit_transform(X).shape == X.shape


@pytest.mark.slow
def test_a_search_in_two_processes_agrees_with_one_after_opencl_has_started():
    steps = make_pipeline(StandardScaler(), Classifier(CLASSIFIER, device="opencl"))
    grid = {"classifier__epochs": [0, 30]}
    alone, shared = (GridSearchCV(steps, grid, cv=2, n_jobs=n, error_score="raise").fit(X, NAMES) for n in (1, 2))
    assert shared.best_params_ == {"classifier__epochs": 30}
    np.testing.assert_allclose(*(search.cv_results_["mean_test_score"] for search in (alone, shared)), atol=0.02)


@pytest.mark.slow
def test_a_worker_keeps_to_its_share_of_the_cores():
    with parallel_config("loky", inner_max_num_threads=1):
        [(is_cpu, cores)] = Parallel(2)([delayed(lambda: ((cl := find_device("opencl").opencl).is_cpu, cl.cores))()])
    assert cores == 1 or not is_cpu


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="this system cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_gets_an_error_and_does_not_hang():
    find_device("opencl")
    with multiprocessing.get_context("fork").Pool(1) as pool, pytest.raises(backpass.DeviceError, match="forked"):
        pool.apply_async(Classifier(CLASSIFIER, device="opencl").fit, (X, NAMES)).get(timeout=60)


def test_classes_that_the_rows_lack_get_no_column():
    fitted = Classifier(CLASSIFIER, device="numpy", k=5, epochs=0).fit(X, NAMES)
    p = fitted.model_.predict({"x": X})["p"][:, :3]
    np.testing.assert_allclose(fitted.predict_proba(X), p / p.sum(axis=1, keepdims=True), rtol=1e-5)


def test_scores_are_preferred_to_a_choice_and_only_probabilities_pass_as_such():
    source = START + "input y: class(k)\na = dense(h, k)\noutput best = argmax(a)\noutput a"
    source += TRAIN.format("-log(softmax(a)[y])")
    scores, choice = (Classifier(source, device="numpy", output=name).fit(X, NAMES) for name in (None, "best"))
    assert scores.output_ == "a"
    assert list(scores.predict(X)) == list(choice.predict(X))
    with pytest.raises(ValueError, match="'a' is not a probability"):
        scores.predict_proba(X)


def test_a_layer_of_the_right_size_is_not_taken_for_the_answer():
    binary = START + "input y: binary\noutput a = sum(dense(h, 1))\noutput p = sigmoid(a)" + TRAIN.format("(p - y)^2")
    for source, y, hidden in [(CLASSIFIER, CODES, 3), (binary, CODES > 0, 2)]:
        shown = source.replace("h = tanh", "output h = tanh")
        assert Classifier(shown, device="numpy", hidden=hidden, epochs=0).fit(X, y).output_ == "p"
    regressor = Regressor(REGRESSOR.replace("h = tanh", "output h = tanh"), device="numpy", hidden=1, epochs=0)
    with pytest.raises(ValueError, match="h, guess all suit a Regressor; choose one with output="):
        regressor.fit(X, CODES)
    assert regressor.set_params(output="guess").fit(X, CODES).output_ == "guess"


def test_a_classifier_refuses_a_model_for_quantities():
    with pytest.raises(ValueError, match="needs it to be a class"):
        Classifier(REGRESSOR, device="numpy").fit(X, NAMES)


@pytest.mark.slow
def test_a_pickle_opens_on_a_machine_with_no_driver(tmp_path):
    fitted = Classifier(CLASSIFIER).fit(X, NAMES)
    assert fitted.model_.device.opencl
    script = "import pickle, sys; c, X = pickle.load(sys.stdin.buffer); print(c.model_.device.spec, *c.predict(X))"
    bare = os.environ | {"OCL_ICD_VENDORS": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((fitted, X)), env=bare)
    assert printed.decode().split() == ["numpy", *fitted.predict(X)]


def test_other_inputs_go_by_name_and_a_constant_hides_a_setting():
    source = "const l2 = 0\ninput row: real[n]\ninput t: real\ninput weight: real\nparam c: real = 0\n"
    source += "output guess = c + l2\ntrain {\n minimize weight * (c - t)^2\n optimizer = sgd(lr = 0.2)\n}"
    fitted = Regressor(source, x_input="row", y_input="t", device="numpy", l2=100)
    fitted.fit([[0], [0]], [0, 4], weight=[1, 3])
    assert fitted.predict([[0]]) == pytest.approx(103)


def test_optional_inputs_take_gaps_and_unlabelled_rows():
    source = "input x: real[n] optional\ninput y: class(k) optional\nconst rate = 0.1\n"
    source += "output p = softmax(dense(x, k))" + TRAIN.format("-known(y) * log(p[y])")
    rows, y = X.copy(), np.where(np.arange(len(X)) % 2, -1, CODES + 7)
    rows[0, 0] = np.nan
    assert set(Classifier(source, device="numpy").fit(rows, y).predict(rows)) == {7, 8, 9}


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"hiden": 3}, "no constant or setting 'hiden'; did you mean 'hidden'"),
        ({"y_input": "label"}, "no input 'label'; it has x, y"),
        ({"output": "q"}, r"no output 'q' that suits a Classifier.* p: real\[3\]"),
        ({"k": 2}, r"y has 3 classes, but the input 'y' is class\(2\)"),
        ({"n": 9}, "each row needs 9 values"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing_fitted(params, message):
    estimator = Classifier(CLASSIFIER, device="numpy", epochs=0).fit(X, NAMES)
    with pytest.raises(backpass.Error, match=message):
        estimator.set_params(**params).fit(X, NAMES)
    with pytest.raises(NotFittedError):
        estimator.predict(X)


@pytest.mark.parametrize("device", ["numpy", "opencl"])
def test_sparse_rows_give_what_dense_ones_do(device):
    rows = np.where(X > 2, X, 0)
    dense, fitted = (Classifier(CLASSIFIER, device=device, hidden=5, batch=50, holdout=0.2) for _ in range(2))
    assert fitted.fit(sparse.csr_array(rows), NAMES).history_ == dense.fit(rows, NAMES).history_
    for form in (sparse.csc_matrix, sparse.coo_array, sparse.lil_matrix):
        np.testing.assert_allclose(fitted.predict_proba(form(rows)), dense.predict_proba(rows), rtol=1e-5)
    assert fitted.score(sparse.csr_matrix(rows), NAMES) > 0.9


@pytest.mark.parametrize("dtype", [bool, np.int64, np.uint8, np.float32])
def test_sparse_targets_and_transforms(dtype):
    rows, y = np.where(X > 3, X, 0).astype(dtype), np.eye(3)[CODES]
    regressor, encoder = Regressor(REGRESSOR, device="numpy", epochs=2), Transformer(ENCODER, device="numpy", epochs=2)
    expected = regressor.fit(rows, y).predict(rows), encoder.fit_transform(rows)
    rows = sparse.csr_matrix(rows)
    np.testing.assert_allclose(regressor.fit(rows, sparse.csr_matrix(y)).predict(rows), expected[0], atol=1e-5)
    np.testing.assert_allclose(encoder.fit_transform(rows), expected[1], atol=1e-5)


def test_sparse_rows_are_never_all_dense():
    size = 10_000  # 400 MB as float32
    y = np.arange(size) % 2
    rows = sparse.hstack([sparse.eye_array(size), sparse.csr_array(y[:, None])])
    source = "const rate = 0.1\ninput x: real[n]\ninput y: class(k)\noutput p = softmax(dense(x - data_mean(x), k))"
    estimator = Classifier(source + TRAIN.format("-log(p[y])"), device="numpy", epochs=1, batch=32)
    tracemalloc.start()
    try:
        accuracy, peak = estimator.fit(rows, y).score(rows, y), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert accuracy == 1
    assert peak < 200e6  # a few of prediction's batches
