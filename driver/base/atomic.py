"""Writing a file so that a reader, or a crash, finds the old contents or the new, never a part."""

import errno
import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

StrPath = str | os.PathLike[str]


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    if _is_stream(path):
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))  # write through a link, rather than over it
    # Made with open(), as tempfile's files are private whatever the umask says.
    temporary = target.parent / f".backpass-{secrets.token_hex(8)}.tmp"
    with _blaming(path):
        file = open(temporary, "xb")  # noqa: SIM115
    try:
        with _blaming(path):
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(temporary, target)
    finally:
        temporary.unlink(missing_ok=True)


def check_writable(path: StrPath) -> None:
    """Raises now the OSError that `atomic_write` would raise after long work."""
    if os.path.isdir(path) or os.fspath(path).endswith(os.sep):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    target = Path(os.path.realpath(path))
    with _blaming(path):
        target.exists()  # raises for a name that is too long
        if not _is_stream(path):
            tempfile.TemporaryFile(dir=target.parent).close()


def _is_stream(path: StrPath) -> bool:
    """Whether this is a pipe or a device such as /dev/null, which must not be replaced."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextmanager
def _blaming(path: StrPath) -> Iterator[None]:
    """Makes errors name the user's file, not the temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
