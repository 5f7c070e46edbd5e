"""The files that a command reads and writes."""

import argparse
import itertools
import os
import unicodedata
from collections.abc import Collection
from pathlib import Path

from backpass.base.atomic import StrPath, check_writable
from backpass.base.errors import DataError, Error
from backpass.cli.options import form
from backpass.data.files import Arrays, DataSource, read_data
from backpass.data.images.folder import ImageFolder, has_images
from backpass.runtime.tables.sources import TableSource

SWEEP_RECORD = ".sweep"  # follows the name of a sweep's output


def load_data(
    args: argparse.Namespace, inputs: Collection[str] | None = None, option: str = "data"
) -> Arrays | TableSource | ImageFolder:
    """An archive may hold more than the model needs, but a file that is given by name must be an input's."""
    sources = [DataSource.parse(argument) for argument in getattr(args, option)]
    for source in sources:
        if inputs is not None and source.input_name and unicodedata.normalize("NFKC", source.input_name) not in inputs:
            raise DataError(f"the model has no input '{source.input_name}'; it has {', '.join(inputs) or 'none'}")
    for source in sources:
        if has_images(source.path):
            if len(sources) > 1 or source.input_name or (option == "data" and form(args)):
                raise DataError(
                    f"images come as one folder or file, so {source.path} takes no other file, name or form"
                )
            return ImageFolder(source.path)
        if source.is_table():
            if len(sources) > 1:
                raise DataError(f"{source.path} is a table, which gives all the inputs; give no other file with it")
            return TableSource(source.path, source.sheet, **form(args))
    if option == "data" and form(args):
        raise DataError(f"--{next(iter(form(args)))} is for a table, and --data names arrays")
    return read_data(sources)


def is_same_file(one: StrPath, other: StrPath) -> bool:
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


def check_output(output: StrPath, args: argparse.Namespace) -> None:
    """Fails before the work is done if `output` cannot be written, or is a file that the command reads."""
    data = [*getattr(args, "data", []), *getattr(args, "valid", [])]
    models = [getattr(args, option, None) or "" for option in ("model", "init")]
    for path in [*models, *(DataSource.parse(argument).path for argument in data)]:
        if is_same_file(output, path):
            raise Error(f"{output} is one of this command's inputs; choose another name")
    check_writable(output)


def fresh_name(model: str) -> str:
    """A sweep writes its model only at the end, and until then its record keeps the name."""
    stem = Path(model).stem
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (f"{stem}{ending}.safetensors" for ending in endings)
    return next(name for name in names if not (os.path.lexists(name) or os.path.lexists(name + SWEEP_RECORD)))


def still_free(path: str) -> str:
    """The path, or one like it if another run got there first."""
    stem, suffix = os.path.splitext(path)
    while os.path.isfile(path):
        path = f"{stem}-{os.urandom(2).hex()}{suffix}"
    return path
