"""Writing a model's outputs as CSV or .npz."""

import codecs
import csv
import io
import itertools
import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from backpass.base.atomic import StrPath, atomic_write
from backpass.base.errors import DataError
from backpass.runtime.streaming.scratch import ScratchFile

if TYPE_CHECKING:
    from _typeshed import SupportsWrite

Outputs = Mapping[str, NDArray[Any]]
#: All the rows, or one piece of them after another.
Pieces = Outputs | Iterable[Outputs]

#: For an output with a score for each class, the labels of its elements.
ScoreNames = Mapping[str, Sequence[str]]

CELLS_AT_ONCE = 1 << 16
# What a spreadsheet would compute: all that starts with one of these signs, except a number or a lone + or -.
FORMULA = re.compile(r"[=@\t\r]|[-+](?![\d.,]*(e[-+]?\d+)?\Z)", re.IGNORECASE)


def prediction_format(path: StrPath) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in (".csv", ".npz"):
        raise DataError(f"cannot write predictions to {path}: the name must end in .csv or .npz")
    return suffix


def write_predictions(path: StrPath, outputs: Pieces, scores: ScoreNames | None = None) -> None:
    is_csv = prediction_format(path) == ".csv"
    with atomic_write(path) as file:
        if is_csv:
            write_csv(codecs.getwriter("utf-8")(file), outputs, scores)
            return
        # numpy.savez would take an output named `file` for its own argument.
        with zipfile.ZipFile(file, "w") as archive:
            for name, shape, dtype, pieces in _by_output(_each(outputs)):
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
                    np.lib.format.write_array_header_1_0(member, header)
                    for piece in pieces:
                        member.write(np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8).data)


def _each(outputs: Pieces) -> Iterator[Outputs]:
    return iter([outputs] if isinstance(outputs, Mapping) else outputs)


def _by_output(pieces: Iterator[Outputs]) -> Iterator[tuple[str, tuple[int, ...], np.dtype[Any], Iterable[Any]]]:
    """An archive has one output after another, so all pieces but the first wait in a temporary file."""
    first, scratch = next(pieces), None
    later: dict[str, list[slice]] = {name: [] for name in first}
    shapes, dtypes = {name: each.shape for name, each in first.items()}, {name: first[name].dtype for name in first}
    for name, values in itertools.chain.from_iterable(piece.items() for piece in pieces):
        scratch, saved = scratch or ScratchFile(), io.BytesIO()
        np.save(saved, values)
        later[name].append(scratch.append(saved.getbuffer()))
        shapes[name] = (shapes[name][0] + len(values), *values.shape[1:])
        dtypes[name] = np.promote_types(dtypes[name], values.dtype)  # text may be longer in a later piece
    for name, values in first.items():
        rest = (np.load(io.BytesIO(scratch.read(place))) for place in later[name] if scratch)
        yield name, shapes[name], dtypes[name], itertools.chain([values], rest)


def write_csv(stream: "SupportsWrite[str]", outputs: Pieces, scores: ScoreNames | None = None) -> None:
    """One line for each row, and one column for each element of each output."""
    first = next(pieces := _each(outputs))
    lengths = {values.shape[:1] for values in first.values()}
    if len(lengths) != 1 or lengths == {()}:
        raise DataError("these outputs do not have one value for each row, as CSV needs; write them to a .npz file")
    columns = [column for name, values in first.items() for column in _columns(name, values, scores or {})]
    if repeated := [column for column, count in Counter(columns).items() if count > 1]:
        raise DataError(f"two outputs would share the column {repeated[0]}; rename one, or write a .npz file")
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    step = max(1, CELLS_AT_ONCE // max(1, len(columns)))
    for piece in itertools.chain([first], pieces):
        for start in range(0, max(map(len, piece.values())), step):
            writer.writerows(np.hstack([_as_text(values[start : start + step]) for values in piece.values()]).tolist())


def _columns(name: str, values: NDArray[Any], scores: ScoreNames) -> list[str]:
    if name in scores:
        return [f"{name}_{label}" for label in scores[name]]
    return ["_".join([name, *map(str, index)]) for index in np.ndindex(values.shape[1:])]


def _inert(text: str) -> str:
    return "'" + text if FORMULA.match(text) else text


def _as_text(values: NDArray[Any]) -> NDArray[np.str_]:
    """The shortest text that reads back as the same value of the array's own type."""
    if values.dtype.kind == "U":
        return np.array([_inert(text) for text in values.ravel().tolist()]).reshape(len(values), -1)
    numbers = values.astype(np.uint8) if values.dtype == np.bool_ else values
    return numbers.reshape(len(values), -1).astype(np.str_)
