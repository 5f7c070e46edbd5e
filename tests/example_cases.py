"""Every file in examples/ that trains, with what shrinks and feeds it. tests/textbook has those that do not."""

import re
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"
SMALL = {"hidden": 12, "latent": 3, "n1": 12, "n2": 7, "dim": 6, "side": 4, "width": 2, "kernel": 3}
SMALL |= {"context": 3, "heads": 1, "blocks": 1, "epoch_steps": 2, "window": 4, "horizon": 2}
# For the sizes that a model takes from its data.
OPEN_SIZES = {"n": 4, "k": 3, "vocabulary": 9}
# Each costs seconds to build, and has little that a quick one lacks.
SLOW = {
    "char_lstm",
    "conv_autoencoder",
    "convnet",
    "deep_autoencoder",
    "early_stopping",
    "forecaster",
    "mlp_multilabel",
    "mlp_regression",
    "row_gru",
    "score_matching",
    "siamese_2d",
    "sparse_autoencoder",
    "transformer",
}

each_example = pytest.mark.parametrize(
    "path",
    [
        pytest.param(path, id=path.stem, marks=[pytest.mark.slow] * (path.stem in SLOW))
        for path in sorted(EXAMPLES.glob("*.nn"))
        if re.search(r"^train\b", path.read_text(), re.MULTILINE)
    ],
)


def small_consts(source):
    consts = {name: value for name, value in SMALL.items() if f"const {name} " in source}
    return consts | {name: size for name, size in OPEN_SIZES.items() if _is_open(name, source)}


def _is_open(size, source):
    return re.search(rf"^input \w+: \w+[\[(]{size}[\])]", source, re.MULTILINE) and f"const {size} " not in source


def random_data(inputs, rows):
    """For a model's `inputs`."""
    random = np.random.default_rng(0)
    return {name: _random_rows(text, rows, random) for name, text in inputs.items()}


def _random_rows(type_text, rows, random):
    classes, sizes = re.fullmatch(r"\w+(?:\((\d+)\))?(?:\[([\d, ]+)\])?", type_text).groups()
    shape = tuple(map(int, sizes.split(","))) if sizes else ()
    if not type_text.startswith("real"):
        return random.integers(int(classes or 2), size=(rows, *shape))
    return random.integers(17 if shape == (64,) else 256, size=(rows, *shape)) if shape else random.random(rows)
