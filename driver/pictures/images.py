"""Drawing rows of values, or of weights, as one PNG grid."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from backpass.base.atomic import StrPath, atomic_write
from backpass.base.errors import DataError
from backpass.base.extras import needing

MOST_IMAGES = 1024
# Smaller images are enlarged by a whole factor, so that they can be seen.
LEAST_SIDE = 56
GAP, GAP_SHADE = 2, 96
COLOURS = 3


def require_pillow() -> None:
    with needing("images", "writing a PNG file"):
        import PIL  # noqa: F401


def image_shape(row: tuple[int, ...]) -> tuple[int, int, int] | None:
    """The height, width and channels of a row of this shape, if it has them, or is a matrix or a flattened square."""
    match [size for size in row if size > 1]:
        case [height, width, channels]:
            return height, width, channels
        case [height, width]:
            return height, width, 1
        case [size] if (side := math.isqrt(size)) ** 2 == size:
            return side, side, 1
    return None


def ranked_images(values: Mapping[str, NDArray[Any]], input_shapes: Collection[tuple[int, ...]]) -> list[str]:
    """The values that can be drawn, likeliest first: a hidden layer's size is often a square by chance."""
    sizes = {name: math.prod(shape) for name, value in values.items() if (shape := image_shape(value.shape[1:]))}
    channels = {shape[2] for shape in map(image_shape, input_shapes) if shape}

    def unlikeliness(name: str) -> tuple[bool, bool, int]:
        has_their_channels = values[name].ndim == 4 and values[name].shape[3] in channels  # as the first filters do
        return sizes[name] not in map(math.prod, input_shapes), not has_their_channels, -sizes[name]

    return sorted(sizes, key=unlikeliness)


def like_an_input(rows: NDArray[Any], input_shapes: Collection[tuple[int, ...]]) -> NDArray[Any]:
    """Flat rows in the shape of an input that is an image of their size, if there is one."""
    sides = [side for shape in input_shapes if (side := image_shape(shape)) and (math.prod(side),) == rows.shape[1:]]
    return rows.reshape(-1, *sides[0]) if sides else rows


def by_unit(weights: NDArray[Any], input_shapes: Collection[tuple[int, ...]]) -> NDArray[Any]:
    """An image for each unit that looks at an input, whether the model has `W @ x` or `x @ W`."""
    for rows in (weights, weights.T) if weights.ndim == 2 else (np.atleast_2d(weights),):
        if (shaped := like_an_input(rows, input_shapes)) is not rows:
            return shaped
    return weights[None] if weights.shape in input_shapes else weights


def filters(weights: ArrayLike) -> NDArray[np.float64]:
    """Each row on a scale of its own, on which 0 is grey and the largest weight is black or white."""
    rows = np.nan_to_num(np.asarray(weights, np.float64))
    largest = np.abs(rows).max(axis=tuple(range(1, rows.ndim)), keepdims=True)
    return np.asarray(0.5 + 0.5 * (rows / np.where(largest, largest, 1)))


def grid(*blocks: ArrayLike, columns: int | None = None) -> NDArray[np.uint8]:
    """With several blocks, a line of each in turn, so that the images of one row stand above one another."""
    first, *others = arrays = [np.asarray(block) for block in blocks]
    shape = image_shape(first.shape[1:])
    if shape is None or not len(first):
        raise DataError(f"an array of the shape {first.shape} holds no images")
    if any(other.size != first.size or len(other) != len(first) for other in others):
        raise DataError(f"images to compare must match, but have the shapes {[array.shape for array in arrays]}")
    tiles = np.stack([_tiles(_shades(array).reshape(-1, *shape)) for array in arrays])
    columns = columns or min(math.ceil(math.sqrt(len(first) * len(arrays))), len(first))
    tiles = np.pad(tiles, [(0, 0), (0, -len(first) % columns), (0, GAP), (0, GAP), (0, 0)], constant_values=GAP_SHADE)
    lines = tiles.reshape(len(arrays), -1, columns, *tiles.shape[2:]).transpose(1, 0, 3, 2, 4, 5)
    whole = lines.reshape(-1, columns * tiles.shape[3], tiles.shape[4])
    whole = np.pad(whole, [(GAP, 0), (GAP, 0), (0, 0)], constant_values=GAP_SHADE)
    return whole if shape[2] == COLOURS else whole[..., 0]


def _tiles(images: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Enlarged. Three channels are colours, and any others lie side by side in the tile, with thin lines between."""
    count, height, width, channels = images.shape
    across = 1 if channels == COLOURS else math.ceil(math.sqrt(channels))
    zoom = math.ceil(LEAST_SIDE / (across * max(height, width)))
    images = images.repeat(zoom, axis=1).repeat(zoom, axis=2)
    if across == 1:
        return images
    images = np.pad(images, [(0, 0), (1, 0), (1, 0), (0, -channels % across)], constant_values=GAP_SHADE)
    planes = images.reshape(*images.shape[:3], -1, across).transpose(0, 3, 1, 4, 2)
    return planes.reshape(count, -1, across * images.shape[2], 1)[:, 1:, 1:]


def write_grid(path: StrPath, *blocks: ArrayLike, columns: int | None = None) -> None:
    """Draws each row as a tile. Several blocks, such as inputs and their reconstructions, take turns by line."""
    require_pillow()
    from PIL import Image

    with atomic_write(path) as file:
        Image.fromarray(grid(*blocks, columns=columns)).save(file, "PNG")


def _shades(values: NDArray[Any]) -> NDArray[np.uint8]:
    """One scale for all the images, from black at 0 to white at 1, and wider where the values go beyond."""
    finite = values[np.isfinite(values)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=1))
    scaled = np.nan_to_num((values.astype(np.float64) - low) / (high - low)).clip(0, 1)
    return np.asarray(np.rint(255 * scaled), np.uint8)
