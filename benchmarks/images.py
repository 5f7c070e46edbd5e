"""Real pixels and labels, fitted to a network of any shape."""

import math
from itertools import product
from pathlib import Path

import numpy as np

from backpass.data.files import DataSource, read_data
from backpass.datasets import fashion

DEBIAN_FASHION_MNIST = fashion.find() or fashion.SYSTEM_FOLDER


def load_images(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    data = read_data([DataSource(name, path) for name, path in image_files(folder).items()])
    return data["x"], data["y"]


def image_files(folder: Path) -> dict[str, Path]:
    """The images and labels of a set that is laid out like MNIST: its training part, or else its test part."""
    for part, ending in product(["train", "t10k"], [".gz", ""]):
        paths = {"x": folder / f"{part}-images-idx3-ubyte{ending}", "y": folder / f"{part}-labels-idx1-ubyte{ending}"}
        if all(path.is_file() for path in paths.values()):
            return {name: path.absolute() for name, path in paths.items()}
    raise SystemExit(
        f"error: {folder} needs train-images-idx3-ubyte.gz and train-labels-idx1-ubyte.gz, or their t10k twins.\n"
        'For Fashion-MNIST, run `backpass new mlp --download`, or `make bench ARGS="--images FOLDER"`.'
    )


def features(images: np.ndarray, count: int) -> np.ndarray:
    """Resize to the smallest square with `count` pixels, scale to [0, 1], and crop what is left over."""
    side = math.ceil(math.sqrt(count))
    _, height, width = images.shape
    resized = _pooling(height, side) @ (images.astype(np.float32) / 255) @ _pooling(width, side).T
    return resized.reshape(len(images), -1)[:, :count]


def _pooling(old: int, new: int) -> np.ndarray:
    """The matrix that averages a line of `old` pixels into `new` ones, by how much they overlap."""
    pixels, edges = np.arange(old), np.linspace(0, old, new + 1)[:, None]
    overlap = np.minimum(edges[1:], pixels + 1) - np.maximum(edges[:-1], pixels)
    return (overlap.clip(0) * new / old).astype(np.float32)


def classes(labels: np.ndarray, count: int) -> np.ndarray:
    """Fold the labels into fewer classes, or deal each label's rows out among several."""
    classes_per_label = math.ceil(count / (int(labels.max()) + 1))
    spread = labels.astype(np.int32) * classes_per_label + np.arange(len(labels), dtype=np.int32) % classes_per_label
    return spread % count
