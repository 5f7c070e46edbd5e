"""The data files that go with each example. The first of them is the one to train on."""

import io
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import numpy as np

from backpass.base.errors import DataError
from backpass.data.files import Arrays
from backpass.datasets import fashion, made_up, tasks
from backpass.datasets.words import python_reference, word_pairs

Files = dict[str, bytes]
Task = Callable[[Arrays], Arrays]

EXAMPLES = resources.files("backpass.examples")
MEASURES = ["bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g"]


def _archive(name: str, arrays: Arrays) -> Files:
    np.savez(file := io.BytesIO(), **arrays)
    return {f"{name}.npz": file.getvalue()}


def _shipped(*names: str) -> Files:
    return {name: (EXAMPLES / "data" / name).read_bytes() for name in names}


def _penguins(target: str) -> Files:
    """One column, from the measurements, for the penguins whose records are whole."""
    lines = [line for line in _shipped("penguins.csv")["penguins.csv"].decode().splitlines() if ",NA," not in line]
    table = np.genfromtxt(lines, delimiter=",", names=True, dtype=None)
    y = table[target] if target in MEASURES else np.unique(table[target], return_inverse=True)[1]
    x = np.column_stack([table[measure] for measure in MEASURES if measure != target])
    return _archive(f"penguins-{target}", {"x": x, "y": y})


def _digits_in_ink() -> Files:
    files: Files = {}
    for name, contents in _shipped("digits-train.npz", "digits-test.npz").items():
        digits = np.load(io.BytesIO(contents))
        files |= _archive(f"ink-{Path(name).stem}", {"x": digits["x"] > 8, "y": digits["y"]})
    return files


def _bits() -> Files:
    return _archive("bits", {"x": made_up.BITS})


def _english() -> Files:
    return {"python-reference.txt": python_reference().encode()}


SELF_CONTAINED: dict[str, Callable[[], Files]] = {
    "char_lstm": _english,
    "clusters": lambda: _archive("clusters", made_up.long_clusters()[0]),
    "digits": lambda: _shipped("digits-train.npz", "digits-test.npz"),
    "forecaster": lambda: _shipped("el-nino.csv"),
    "gaussian_naive_bayes": lambda: _penguins("species"),
    "linear_regression": lambda: _penguins("body_mass_g"),
    "logistic_regression": lambda: _penguins("sex"),
    "mcculloch_pitts": _bits,
    "naive_bayes": _digits_in_ink,
    "oscillator": lambda: _archive("times", made_up.TIMES),
    "penguins": lambda: _shipped("penguins.csv"),
    "perceptron": lambda: _archive("separable", made_up.separable_points(200)),
    "score_matching": lambda: _archive("mixture", made_up.mixture_draws(10_000)),
    "sigmoid_neuron": lambda: _archive("two-points", made_up.TWO_POINTS),
    "tower": lambda: _archive("line", {"x": np.linspace(-2, 2, 17)}),
    "transformer": _english,
    "xor": _bits,
}
FROM_TEXT = {"word2vec"}
# The rest use Fashion-MNIST as it is, but for these: a name, and what becomes of the training and the test images.
IMAGE_TASKS: dict[str, tuple[str, Task, Task]] = {
    "early_stopping": ("few", tasks.few_rows, dict),
    "mlp_multilabel": ("overlaid", tasks.overlaid, tasks.overlaid),
    "mlp_weighted": ("doubtful", tasks.doubtful_labels, dict),
    "regularisation": ("few", tasks.few_rows, dict),
    "semi_supervised": ("unlabelled", tasks.few_labels, dict),
    "siamese": ("pairs", tasks.balanced_pairs, tasks.balanced_pairs),
    "siamese_2d": ("pairs", tasks.balanced_pairs, tasks.balanced_pairs),
}


def from_images(example: str, folder: Path) -> Files:
    name, training, testing = IMAGE_TASKS.get(example, ("fashion", dict, dict))
    files = _archive(f"{name}-train", training(fashion.read(folder, "train")))
    return files | _archive(f"{name}-test", testing(fashion.read(folder, "t10k")))


def from_text(path: Path | None) -> Files:
    try:
        vocabulary, pairs = word_pairs(path.read_text("utf-8") if path else python_reference())
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text") from error
    return _archive("word-pairs", pairs) | {"vocabulary.txt": "".join(f"{word}\n" for word in vocabulary).encode()}
