"""Decodes a folder's images with Pillow, on all the cores."""

import math
import os
import shutil
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from tqdm import tqdm

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.data.images.folder import ImageFolder, as_text
from backpass.runtime.core.lazy import Rows
from backpass.runtime.streaming import memory
from backpass.runtime.streaming.file_array import spilled

T = TypeVar("T")

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
MOST_PIXELS = 150_000_000
LARGE_PIXELS = 2**24  # such images are decoded one at a time, so that memory does not grow with the cores
BYTES_AT_ONCE, MOST_AT_ONCE = 2**22, 512
SIDEWAYS = (5, 6, 7, 8)  # of EXIF's orientations

_one_large = threading.Lock()


class Header(NamedTuple):
    height: int
    width: int
    is_grey: bool


def headers(folder: ImageFolder) -> list[Header]:
    return [header for some in _in_parallel(folder, _header, MOST_AT_ONCE, "measuring") for header in some]


def decoded(folder: ImageFolder, shape: tuple[int, ...]) -> Rows:
    """Bytes of this shape for each image: in memory if they fit, and otherwise in a temporary file."""
    size, count = math.prod(shape), len(folder.images)
    step = min(max(BYTES_AT_ONCE // size, 1), MOST_AT_ONCE)
    pieces = map(np.stack, _in_parallel(folder, lambda image: _pixels(image, shape), step, "decoding"))
    if not memory.fits(count * size):
        return spilled(pieces)
    rows = np.empty((count, *shape), np.uint8)
    for first, piece in zip(range(0, count, step), pieces, strict=True):
        rows[first : first + step] = piece
    return rows


def _in_parallel(folder: ImageFolder, read: Callable[[Image.Image], T], step: int, verb: str) -> Iterator[list[T]]:
    """Pillow lets other threads run while it decodes and resizes."""

    def one(name: str) -> T:
        with _opened(folder.path / name) as image:
            return read(image)

    names, cores = folder.images, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    pool = ThreadPoolExecutor(cores, "backpass-decoder")
    columns, lines = shutil.get_terminal_size()  # never 0, at which tqdm would draw nothing
    bar = tqdm(
        desc=f"{verb} images", total=len(names), ncols=columns - 1, nrows=lines, leave=False, disable=None, delay=0.5
    )
    try:
        with bar, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="PIL")  # of odd metadata, and of sizes that `_opened` judges
            for first in range(0, len(names), step):
                some = []
                for result in pool.map(one, names[first : first + step]):
                    some.append(result)
                    bar.update()
                yield some
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    name = as_text(str(path))
    if not path.is_file():
        raise DataError(f"{name} is no file, or is a link to one that is gone")
    try:
        with open(path, "rb") as file, Image.open(file, formats=FORMATS) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise DataError(f"{name} has more than {MOST_PIXELS:,} pixels; shrink it, or remove it") from None
    except UnidentifiedImageError:
        raise DataError(f"{name} is damaged, or is not the image that its name says; replace or remove it") from None
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise DataError(f"{name} cannot be read, and may be damaged ({error}); replace or remove it") from error


def _header(image: Image.Image) -> Header:
    if image.format == "TIFF":  # which Pillow turns upright by itself
        image.load()
    height, width = image.size if image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS else image.size[::-1]
    return Header(height, width, image.mode != "P" and Image.getmodebase(image.mode) == "L")


def _pixels(image: Image.Image, shape: tuple[int, ...]) -> Array:
    height, width = shape[:2]
    image.draft(None, (2 * max(height, width),) * 2)  # a JPEG is far faster to decode at a fraction of its size
    with _one_large if image.width * image.height > LARGE_PIXELS else nullcontext():
        ImageOps.exif_transpose(image, in_place=True)
        plain = _opaque(_in_bytes(image)).convert("RGB" if shape[2:] == (3,) else "L")
        return np.asarray(plain.resize((width, height), Image.Resampling.BILINEAR)).reshape(shape)


def _in_bytes(image: Image.Image) -> Image.Image:
    """Pillow would clip 16-bit grey at 255."""
    if not image.mode.startswith(("I", "F")):
        return image
    values = np.asarray(image)
    if image.mode == "F" or values.min() < 0 or values.max() > 65535:
        raise ValueError("its pixels are neither 8-bit nor 16-bit whole numbers")
    return Image.fromarray(((values.astype(np.int32) + 128) // 257).astype(np.uint8))


def _opaque(image: Image.Image) -> Image.Image:
    """On white, as a viewer shows it: what a clear pixel hides is arbitrary."""
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
