"""Training rows for the examples. Each maker takes as many images and labels as it must make rows."""

import numpy as np

from benchmarks.images import features

VOCABULARY = 12_000
WINDOW = (-2, -1, 1, 2)

Data = dict[str, np.ndarray]


def _flat(images: np.ndarray) -> np.ndarray:
    return images.reshape(len(images), -1)


def _pairs(images: np.ndarray, labels: np.ndarray) -> Data:
    same = labels == np.roll(labels, 1)
    return {"sample": _flat(images), "evidence": np.roll(_flat(images), 1, axis=0), "same": same.astype(np.uint8)}


def zipf_text(vocabulary: int, length: int) -> np.ndarray:
    weight = 1 / np.arange(1, vocabulary + 1)
    return np.random.default_rng(0).choice(vocabulary, length, p=weight / weight.sum()).astype(np.int32)


def _words(images: np.ndarray, labels: np.ndarray) -> Data:
    """A text that follows Zipf's law, with each word in turn beside each of its neighbours."""
    text = zipf_text(VOCABULARY, len(labels) // len(WINDOW))
    neighbours = np.stack([np.roll(text, offset) for offset in WINDOW], axis=1)
    return {"word": text.repeat(len(WINDOW)), "context": neighbours.ravel()}


def _few(labels: np.ndarray) -> np.ndarray:
    return np.where(np.arange(len(labels)) % 60 == 0, labels, -1)


def _points(labels: np.ndarray) -> np.ndarray:
    """A cluster for each label, on a circle."""
    centres = 2 * np.stack([np.cos(2 * labels), np.sin(2 * labels)], axis=1)
    return np.random.default_rng(0).normal(centres, 0.3).astype(np.float32)


def _curve(images: np.ndarray, labels: np.ndarray) -> Data:
    x = _points(labels)[:, 0].copy()
    return {"x": x, "y": (1 + np.tanh(x)) / 2}


MAKERS = {
    "images": lambda x, y: {"x": _flat(x)},
    "labelled": lambda x, y: {"x": _flat(x), "y": y},
    "few_labels": lambda x, y: {"x": _flat(x), "y": _few(y)},
    "tagged": lambda x, y: {"x": _flat(x), "tags": (y[:, None] >> np.arange(4) & 1).astype(np.uint8)},
    "weighted": lambda x, y: {"x": _flat(x), "y": y, "weight": np.linspace(0.5, 1.5, len(y), dtype=np.float32)},
    "amounts": lambda x, y: {"x": features(x, 16), "y": y.astype(np.float32)},
    "points": lambda x, y: {"x": _points(y)},
    "clusters": lambda x, y: {"x": _points(y % 3), "y": _few(y % 3)},
    "curve": _curve,
    "digits": lambda x, y: {"x": 16 * features(x, 64), "y": y},
    "two_kinds": lambda x, y: {"x": features(x, 16), "y": (y < 5).astype(np.uint8)},
    "times": lambda x, y: {"t": np.linspace(0, 2 * np.pi, len(y), dtype=np.float32)},
    "pairs": _pairs,
    "words": _words,
}
