"""Temporary files for what memory cannot hold."""

import os
import re
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from backpass.base.errors import DataError


class ScratchFile:
    """It has no name, so the system removes it however the process ends."""

    def __init__(self) -> None:
        self.folder, self.size = _folder_on_disk(), 0
        self.file = tempfile.TemporaryFile(buffering=0, dir=self.folder)  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    def append(self, contents: Any) -> slice:
        """Takes bytes or a contiguous array, and gives their place."""
        start, left = self.size, memoryview(contents)
        left = left.cast("B") if left.nbytes else memoryview(b"")
        try:
            self.file.seek(start)
            while left:
                left = left[self.file.write(left) :]
        except OSError as error:
            raise DataError(
                f"the data does not fit in memory, and its temporary copy in {self.folder} failed: {error.strerror}; "
                "set TMPDIR to a folder on a disk with more room"
            ) from error
        self.size = self.file.tell()
        return slice(start, self.size)

    def read(self, place: slice) -> bytes:
        self.file.seek(place.start)
        return self.file.read(place.stop - place.start)


def _folder_on_disk() -> str:
    """/tmp is often kept in memory, and then /var/tmp is the place for large files."""
    usual = tempfile.gettempdir()
    with suppress(OSError):
        mounts, device = Path("/proc/self/mountinfo").read_text(errors="replace"), os.stat(usual).st_dev
        in_memory = re.search(rf"^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - (tmpfs|ramfs) ", mounts, re.M)
        if in_memory and os.access("/var/tmp", os.W_OK):
            return "/var/tmp"
    return usual
