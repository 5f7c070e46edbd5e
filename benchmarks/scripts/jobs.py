"""The settings of examples/digits.nn and examples/mlp.nn, and their files."""

import gzip
from typing import NamedTuple

import numpy as np


class Job(NamedTuple):
    widths: tuple[int, ...]
    brightest: int  # what the pixels are divided by
    rate: float
    batch: int
    epochs: int


JOBS = {"digits": Job((64, 64, 10), 16, 0.005, 32, 20), "mlp": Job((784, 256, 128, 10), 255, 0.001, 128, 10)}


def read(data: list[str]) -> dict[str, np.ndarray]:
    """From one .npz file, or from NAME=FILE for each IDX file of bytes."""
    if len(data) == 1:
        return dict(np.load(data[0]))
    arrays = {}
    for name, path in (each.split("=", 1) for each in data):
        with (gzip.open if path.endswith(".gz") else open)(path, "rb") as file:
            shape = np.frombuffer(file.read(4 * file.read(4)[3]), ">u4")
            arrays[name] = np.frombuffer(file.read(), np.uint8).reshape((shape[0], -1) if shape[1:].size else -1)
    return arrays
