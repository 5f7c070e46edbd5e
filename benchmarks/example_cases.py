"""The model files of examples/ that are timed, as they are written."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.cases import Arguments, Workload
from benchmarks.example_data import MAKERS, VOCABULARY

FOLDER = Path(__file__).parents[1] / "examples"

SKIPPED = {
    "mlp": "is 784-256-128-10@128",
    "rbm": "is 784-500@100/cd1",
    "early_stopping": "has the network of regularisation.nn",
    "penguins": "has the network of 16-32-32-3@32, and stops early",
    "convnet": "is of the kind that the `images` family times",
    "conv_autoencoder": "is `strided_autoencoder` with a narrower code",
    "conv_rbm": "has no twin",
    "transformer": "is `transformer4` with a tied embedding; text_twins.py trains it whole",
    "char_lstm": "is the case `char_lstm`; text_twins.py trains it whole",
    "row_gru": "is of the kind that the `sequences` family times",
    "forecaster": "is a small dense network, as 16-32-32-3@32 is",
} | dict.fromkeys(["naive_bayes", "gaussian_naive_bayes", "mcculloch_pitts", "xor", "tower"], "does not train")


@dataclass(frozen=True)
class ExampleCase(Workload):
    """One stage of a model file."""

    name: str  # the file's stem, then the stage if there are several
    maker: str  # which of `example_data.MAKERS`
    batch: int
    steps: int  # an epoch; chosen so that a fit takes about 0.1 s on two cores

    package = "examples"
    fits_per_turn = 1
    searches_variants = False

    def __str__(self) -> str:
        return f"examples/{self.name}"

    @property
    def traits(self) -> frozenset[str]:
        return frozenset({self.name})

    @property
    def path(self) -> Path:
        return FOLDER / f"{self.name.partition('/')[0]}.nn"

    @property
    def stage(self) -> str | None:
        return self.name.partition("/")[2] or None

    @property
    def consts(self) -> dict[str, int]:
        """The rarest words may not occur, so the data alone would give a smaller vocabulary."""
        return {"vocabulary": VOCABULARY} if self.maker == "words" else {}

    @property
    def steps_per_epoch(self) -> int:
        return self.steps

    @property
    def prefers_one_thread(self) -> bool:
        """Waking a second thread costs more than it saves in a step this short."""
        return self.steps >= 200

    def data(self, images: np.ndarray, labels: np.ndarray) -> Arguments:
        rows = np.arange(self.rows) % len(images)
        return (MAKERS[self.maker](images[rows], labels[rows].astype(np.int32)),)

    def score(self, outcome: dict[str, float], x: np.ndarray) -> float | None:
        return outcome.get("loss")


EXAMPLE_CASES = [
    ExampleCase("perceptron", "two_kinds", 1, 8000),
    ExampleCase("sigmoid_neuron", "curve", 128, 4000),
    ExampleCase("linear_regression", "amounts", 1024, 500),
    ExampleCase("logistic_regression", "two_kinds", 1024, 500),
    ExampleCase("clusters", "clusters", 1024, 50),
    ExampleCase("score_matching", "points", 128, 200),
    ExampleCase("oscillator", "times", 32, 1000),
    ExampleCase("digits", "digits", 32, 1500),
    ExampleCase("regularisation", "labelled", 50, 50),
    ExampleCase("mlp_regression", "images", 128, 25),
    ExampleCase("mlp_multilabel", "tagged", 128, 30),
    ExampleCase("mlp_weighted", "weighted", 128, 50),
    ExampleCase("autoencoder", "images", 128, 12),
    ExampleCase("deep_autoencoder", "images", 128, 12),
    ExampleCase("sparse_autoencoder", "images", 128, 25),
    ExampleCase("contractive_autoencoder", "images", 128, 16),
    ExampleCase("vae", "images", 128, 7),
    ExampleCase("semi_supervised", "few_labels", 128, 10),
    ExampleCase("siamese", "pairs", 128, 16),
    ExampleCase("siamese_2d", "pairs", 128, 25),
    ExampleCase("word2vec", "words", 256, 200),
    ExampleCase("classification_rbm", "labelled", 100, 10),
    ExampleCase("gaussian_rbm", "images", 100, 10),
    ExampleCase("inpainting", "images", 100, 1),
    ExampleCase("dbm", "images", 100, 5),
    ExampleCase("dbn/first", "labelled", 128, 6),
    ExampleCase("dbn/second", "labelled", 128, 7),
    ExampleCase("dbn/finetune", "labelled", 128, 8),
]


def named_examples(text: str) -> list[ExampleCase]:
    """The inverse of `str(case)`. A model's name alone stands for all of its stages."""
    if cases := [case for case in EXAMPLE_CASES if f"{case}/".startswith(f"{text.removesuffix('.nn')}/")]:
        return cases
    raise ValueError(f"{text!r} is not timed; after examples/ comes one of {', '.join(c.name for c in EXAMPLE_CASES)}")
