"""Keeps what is slow to make in the user's own cache folder. A cache that cannot be read or written only costs time."""

import hashlib
import os
import pickle
import shutil
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import TypeVar, cast

import platformdirs

from backpass.base.atomic import atomic_write

MOST_ENTRIES = 200  # of each kind
CHECKSUM_BYTES = 4
T = TypeVar("T")


def cache_root() -> Path:
    return Path(os.environ.get("BACKPASS_CACHE") or users_cache("backpass"))


def users_cache(program: str, maker: str | None = None) -> Path:
    """A user with no home gets a folder that cannot be made, and not one named `~` in the current folder."""
    with suppress(RuntimeError):
        if (folder := platformdirs.user_cache_path(program, maker)).is_absolute():
            return folder
    return Path(os.devnull, program)


def remembered(kind: str, key: object, make: Callable[[], T]) -> T:
    """What `make` returned for a key with this `repr`, in any process. If it raises, nothing is kept."""
    path = _path(kind, key)
    with suppress(Exception):  # a pickle whose classes have changed may raise anything
        stored = path.read_bytes()
        if stored == _with_checksum(stored[:-CHECKSUM_BYTES]):
            return cast(T, pickle.loads(stored))
    value = make()
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(_with_checksum(pickle.dumps(value)))
        for old in sorted(os.scandir(path.parent), key=lambda entry: entry.stat().st_mtime)[:-MOST_ENTRIES]:
            os.remove(old)
    return value


def _path(kind: str, key: object) -> Path:
    return cache_root() / kind / hashlib.sha256(ascii((sys.version, key)).encode()).hexdigest()


def _with_checksum(pickled: bytes) -> bytes:
    """Damage inside a string would pass for a good pickle. A reader ignores what follows one."""
    return pickled + zlib.crc32(pickled).to_bytes(CHECKSUM_BYTES)


def forget_one(kind: str, key: object) -> None:
    with suppress(OSError):
        _path(kind, key).unlink()


def forget(kind: str) -> None:
    shutil.rmtree(cache_root() / kind, ignore_errors=True)


@cache
def text_digest(*packages: str) -> str:
    """Stands for these packages in a key, so that neither an upgrade nor an edit can meet a stale entry."""
    digest = hashlib.sha256()
    for package in packages:
        for folder, _, names in sorted(os.walk(import_module(package).__path__[0])):
            for name in sorted(names):
                if name.endswith((".py", ".j2", ".lark", ".nn")):
                    with open(os.path.join(folder, name), "rb", buffering=0) as file:
                        digest.update(file.read())
    return digest.hexdigest()
