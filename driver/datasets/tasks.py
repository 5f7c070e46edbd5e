"""Other tasks, made from images `x` and their ten classes `y`."""

import numpy as np

from backpass.data.files import Arrays

FEW = 1000


def few_rows(data: Arrays) -> Arrays:
    return {name: column[:FEW] for name, column in data.items()}


def few_labels(data: Arrays) -> Arrays:
    return data | {"y": np.where(np.arange(len(data["y"])) < FEW, data["y"].astype(int), -1)}


def doubtful_labels(data: Arrays) -> Arrays:
    """Every other row has the next class's label, and little weight."""
    is_wrong = np.arange(len(data["y"])) % 2
    return data | {"y": (data["y"] + is_wrong) % 10, "weight": np.where(is_wrong, 0.05, 1)}


def overlaid(data: Arrays) -> Arrays:
    """Each image with a random other laid over it, tagged with both classes."""
    other = np.random.default_rng(0).permutation(len(data["y"]))
    tags = np.eye(10, dtype=bool)[data["y"]]
    return {"x": np.maximum(data["x"], data["x"][other]), "tags": tags | tags[other]}


def balanced_pairs(data: Arrays) -> Arrays:
    """Each image with a random other: of its own class in the even rows, and of another class in the odd ones."""
    random, x, y = np.random.default_rng(0), data["x"], data["y"].astype(int)
    same = np.arange(len(y)) % 2 == 0
    wanted = np.where(same, y, (y + random.integers(1, 10, len(y))) % 10)
    counts = np.bincount(y)
    partners = np.argsort(y, kind="stable")[(counts.cumsum() - counts)[wanted] + random.integers(counts[wanted])]
    return {"sample": x, "evidence": x[partners], "same": same}
