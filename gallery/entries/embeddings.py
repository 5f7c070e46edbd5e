"""Models that put like things near each other."""

import numpy as np

from backpass.datasets.tasks import balanced_pairs
from backpass.datasets.words import word_pairs
from gallery.datasets import CLOTHES, read_text
from gallery.pictures import plot

NEIGHBOURS = {"gold": "silver", "east": "north", "three": "two"}


def siamese(studio):
    """Siamese network.

    Each image is paired with a random one: of the same class for half of them, and of another for the rest.
    """
    train, test = balanced_pairs(studio.fashion), balanced_pairs(studio.fashion_test)
    studio.at_least("accuracy on test pairs", studio.train("siamese", train).evaluate(test)["accuracy"], 0.87)
    flat = studio.train("siamese_2d", train)
    studio.figure("the same in two dimensions", flat.evaluate(test)["accuracy"])
    points = flat.predict({"sample": test["sample"][:3000]})["position"]
    with plot(studio.picture("3,000 test images, where the 2-D variant puts them"), size=(7, 4.6)) as axes:
        for label, name in enumerate(CLOTHES):
            axes.scatter(*points[studio.fashion_test["y"][:3000] == label].T, s=5, linewidths=0, label=name)
        axes.legend(markerscale=3, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def word2vec(studio):
    """word2vec.

    Skip-gram on the King James text, with a window of 2, over the words that occur at least five times. Neighbours are
    by the cosine of their vectors, nearest first.
    """
    vocabulary, pairs = word_pairs(read_text(studio.text))
    index = {word: number for number, word in enumerate(vocabulary)}
    if missing := {*NEIGHBOURS, *NEIGHBOURS.values()} - index.keys():
        raise SystemExit(f"error: the text has too little of '{min(missing)}'; is it the King James Bible?")
    model = studio.train("word2vec", pairs)
    vectors = model.params["E"] / np.linalg.norm(model.params["E"], axis=1, keepdims=True)
    studio.figure("words; pairs", f"{len(vocabulary):,}; {len(pairs['word']):,}")
    for word, expected in NEIGHBOURS.items():
        nearest = [vocabulary[number] for number in np.argsort(-vectors @ vectors[index[word]])[1:6]]
        studio.figure(f"nearest to *{word}*", ", ".join(nearest), f"*{expected}* among them", expected in nearest)
