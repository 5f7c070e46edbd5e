"""Small PNGs: grids of images, and plots."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from backpass.pictures import write_grid

SIDE, COLUMNS = 28, 14


def grid(path: Path, *blocks: np.ndarray, rows: int = 1) -> None:
    """`rows` rows of images from each block in turn. Pixels run from 0 to 1."""
    images = np.concatenate([block[: rows * COLUMNS].reshape(-1, SIDE, SIDE) for block in blocks])
    write_grid(path, images.clip(0, 1), columns=COLUMNS)


@contextmanager
def plot(path: Path, panels: int = 1, size: tuple[float, float] = (4.2, 3.4)) -> Iterator:
    """Gives the axes to draw on."""
    figure = Figure(figsize=(size[0] * panels, size[1]), dpi=90, layout="constrained")
    yield figure.subplots(1, panels)
    figure.savefig(drawn := io.BytesIO(), format="png")
    # A palette makes the file a third of the size.
    Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
