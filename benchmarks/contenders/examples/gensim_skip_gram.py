"""gensim's skip-gram with negative sampling, on every core, and on the same pairs as word2vec.nn."""

import gensim
import numpy as np

from benchmarks.cases import EPOCHS
from benchmarks.contenders import Ready, Setup
from benchmarks.contenders.examples import Fit
from benchmarks.example_cases import ExampleCase
from benchmarks.example_data import VOCABULARY, WINDOW, Data
from benchmarks.processes import core_count

CHOICES = {}

SENTENCE = 800  # words; long, so that the pairs lost at its ends do not count


def prepare(setup: Setup) -> Ready:
    return Ready(gensim.__version__, "cpu", False)


def trainer(case: ExampleCase, setup: Setup) -> Fit:
    model = gensim.models.Word2Vec(
        vector_size=100,
        sg=1,
        negative=5,
        window=max(WINDOW),
        shrink_windows=False,  # this and `sample` would drop pairs
        sample=0,
        min_count=0,
        workers=core_count(),
        batch_words=4 * SENTENCE,  # jobs enough to keep each worker busy to the end
    )
    sentences = []

    def fit(data: Data) -> dict[str, float]:
        if not sentences:
            text = data["word"][:: len(WINDOW)]
            counts = np.bincount(text, minlength=VOCABULARY).clip(1)  # gensim divides by each
            model.build_vocab_from_freq({str(word): int(count) for word, count in enumerate(counts)})
            # All epochs as one, since each starts its threads anew.
            sentences.extend(
                [text[i : i + SENTENCE].astype(str).tolist() for i in range(0, len(text), SENTENCE)] * EPOCHS
            )
        model.train(sentences, total_examples=len(sentences), epochs=1)
        return {}

    return fit
