"""Named arrays from a saved model, a safetensors file or an .npz."""

import os
import zipfile
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError

import numpy as np
import safetensors

from backpass.base.atomic import StrPath
from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.runtime.saved import METADATA_KEY, is_saved_model

DAMAGE = (safetensors.SafetensorError, zipfile.BadZipFile, zlib.error, TokenError, EOFError, ValueError, SyntaxError)
UNREADABLE = (TypeError, AttributeError, RuntimeError, MemoryError)  # a type that NumPy lacks, a password, a size


@dataclass(frozen=True)
class WeightFile:
    path: str
    names: list[str]

    @classmethod
    def open(cls, path: StrPath) -> "WeightFile":
        path = os.fspath(path)
        with _reading(path):
            if is_saved_model(path):
                with safetensors.safe_open(path, framework="numpy") as file:
                    is_run = METADATA_KEY in (file.metadata() or {})
                    return cls(path, [name for name in list(file.keys()) if not (is_run and _is_bookkeeping(name))])
            with open(path, "rb") as stream:
                is_archive = stream.read(2) == b"PK"
            if is_archive:
                with zipfile.ZipFile(path) as archive:
                    if all(name.endswith(".npy") for name in archive.namelist()):
                        return cls(path, [name.removesuffix(".npy") for name in archive.namelist()])
        raise DataError(
            f"{path} is not a saved model, a safetensors file or an .npz; "
            "write PyTorch's weights with safetensors.torch.save_file"
        )

    def read(self, names: Collection[str]) -> Mapping[str, Array]:
        with _reading(self.path):
            if not is_saved_model(self.path):
                with np.load(self.path) as archive:
                    return {name: archive[name] for name in names}
            with safetensors.safe_open(self.path, framework="numpy") as file:
                short = {name for name in names if file.get_slice(name).get_dtype() == "BF16"}
                values = {name: file.get_tensor(name) for name in names if name not in short}
            # NumPy has no bfloat16, which is the upper half of a float32.
            raw = safetensors.deserialize(Path(self.path).read_bytes()) if short else []  # type: ignore[no-untyped-call]
            for name, stored in raw:
                if name in short:
                    bits = np.frombuffer(stored["data"], "<u2").astype(np.uint32) << 16
                    values[name] = bits.view(np.float32).reshape(stored["shape"])
            return values


def _is_bookkeeping(name: str) -> bool:
    """A run's counters and its optimizers' states."""
    return "/" in name and not name.rpartition("/")[2].startswith("mean")


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DataError(f"cannot read {path}: {error.strerror or error}") from error
    except DAMAGE as error:
        raise DataError(f"{path} is damaged or cut short: {error}") from error
    except UNREADABLE as error:
        raise DataError(f"cannot read the values in {path}: {error}") from error
