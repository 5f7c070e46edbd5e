"""Lists a folder's images, and the subfolder that each is in."""

import hashlib
import os
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.runtime.core.lazy import Rows

ENDINGS = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".pgm", ".ppm")
#: What file managers and archivers leave behind, beside all that starts with a dot.
CLUTTER = {"thumbs.db", "desktop.ini", "icon\r", "__macosx", "@eadir", "$recycle.bin"}


def has_images(path: str | os.PathLike[str]) -> bool:
    return os.path.isdir(path) or os.fspath(path).lower().endswith(ENDINGS)


class ImageFolder:
    """It is listed when it is first read, and decoded once for each shape. One image stands for a folder of one."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.only = None if os.path.isdir(path) else Path(path).name
        self.path = Path(path).parent if self.only else Path(path)
        self.decoded: dict[tuple[int, ...], Rows] = {}

    @cached_property
    def _files(self) -> list[str]:
        return [self.only] if self.only else list(_walk(self.path, "", {os.path.realpath(self.path)}))

    @cached_property
    def images(self) -> list[str]:
        """Their paths within the folder, in the order of the rows."""
        if images := [name for name in self._files if name.lower().endswith(ENDINGS)]:
            return images
        found = f"; it has other files, such as {as_text(self._files[0])}" if self._files else ""
        raise DataError(f"the folder {self.path} has no images (PNG, JPEG, BMP, GIF, WebP, TIFF, PGM or PPM){found}")

    @property
    def others(self) -> list[str]:
        return [as_text(name) for name in self._files if not name.lower().endswith(ENDINGS)]

    @cached_property
    def names(self) -> Array:
        return np.array([as_text(name) for name in self.images])

    @cached_property
    def subfolders(self) -> list[str | None]:
        """Each image's topmost one. macOS may spell an accent in another way than other systems do."""
        parts = (as_text(name).partition("/") for name in self.images)
        return [unicodedata.normalize("NFC", first) if slash else None for first, slash, _ in parts]

    def digest(self) -> str:
        """Of the images' contents, order and subfolders."""
        digest = hashlib.sha256()
        for name, subfolder in zip(self.images, self.subfolders, strict=True):
            if (path := self.path / name).is_file():  # decoding reports the others
                with open(path, "rb") as file:
                    digest.update(f"{subfolder}/".encode() + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()


def as_text(name: str) -> str:
    """A file's name may be any bytes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _walk(folder: Path, prefix: str, above: set[str]) -> Iterator[str]:
    """In an order that no file system changes. Links are followed, unless they lead back."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: (unicodedata.normalize("NFC", entry.name), entry.name))
    for entry in entries:
        if entry.name.startswith(".") or entry.name.lower() in CLUTTER:
            continue
        if not entry.is_dir():
            yield prefix + entry.name
        elif (real := os.path.realpath(entry)) not in above:
            yield from _walk(Path(entry), f"{prefix}{entry.name}/", above | {real})
