"""Joins a model to a folder of images: the input that takes the pixels, and the one that takes the subfolders."""

import math
import re
from collections.abc import Collection, Sequence
from statistics import median_low
from types import ModuleType

import numpy as np

from backpass.base.errors import DataError
from backpass.base.extras import needing
from backpass.base.functions import Array
from backpass.compiler.pipeline import Request
from backpass.data.declared import DeclaredInput, declared_inputs, tell
from backpass.data.images.folder import ImageFolder
from backpass.runtime.core.labels import ClassNames, Label
from backpass.runtime.core.lazy import Rows
from backpass.runtime.tables.spelling import counted, listed, quoted

MOST_OPEN_PIXELS = 2**20
SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
WHOLE_NUMBER = re.compile("0|[1-9][0-9]{0,8}")


def image_rows(
    request: Request, folder: ImageFolder, known: ClassNames | None, wanted: Collection[str] | None
) -> tuple[dict[str, Rows], ClassNames]:
    """With the labels, which the folder decides if none are known."""
    inputs = declared_inputs(request)
    if not (image := _only([each for each in inputs if _is_image(each)], "image")):
        raise DataError(
            f"{folder.path} is a folder, which gives images, but the model has no input that is "
            "real[H, W, 3] or real[H, W]; `backpass new images` writes a model for it"
        )
    classes = [each for each in inputs if each.kind != "real" and not each.shape]
    label = _only([each for each in classes if wanted is None or each.name in wanted], "class")
    names, rows = known or ClassNames({}, labels={}), dict[str, Rows]()
    if label and any(folder.subfolders):
        if label.name not in names.inputs:
            names = ClassNames({label.name: label.mapping}, labels={label.mapping: _learned(folder, label)})
            if known and not names.is_plain:
                raise DataError(f"the model first trained without labels, so it cannot take those of {folder.path}")
        rows[label.name] = _classes(folder, label, names.labels[names.inputs[label.name]])
    shape = _shape(folder, image.shape)
    if shape not in folder.decoded:
        if not known:
            tell(_summary(folder, image.name, shape, label, names))
        if others := folder.others:
            tell(f"left out of {folder.path}: {counted(len(others), 'file')} of another kind ({listed(others, 3)})")
        folder.decoded[shape] = decoder().decoded(folder, shape)
    return rows | {image.name: folder.decoded[shape]}, known or names


def decoder() -> ModuleType:
    with needing("images", "reading a folder of images", DataError):
        from backpass.data.images import pixels

    return pixels


def _is_image(each: DeclaredInput) -> bool:
    has_channels = len(each.shape) == 3 and (each.shape[2] in (1, 3) or isinstance(each.shape[2], str))
    return each.kind == "real" and (len(each.shape) == 2 or has_channels)


def _only(inputs: list[DeclaredInput], what: str) -> DeclaredInput | None:
    if len(inputs) > 1:
        names = " and ".join(f"'{each.name}'" for each in inputs)
        raise DataError(f"a folder gives one {what} for each row, but the model has the inputs {names}; give arrays")
    return inputs[0] if inputs else None


def labels_in(folder: ImageFolder) -> list[Label]:
    names = sorted({name for name in folder.subfolders if name})
    if names and {name.lower() for name in names} <= SPLITS:
        raise DataError(
            f"the subfolders of {folder.path}, {quoted(names)}, are parts of a data set and no classes; "
            f"give one of them, such as {folder.path / max(names, key=lambda name: 'train' in name.lower())}"
        )
    return [*sorted(map(int, names))] if all(map(WHOLE_NUMBER.fullmatch, names)) else [*names]


def _learned(folder: ImageFolder, label: DeclaredInput) -> list[Label]:
    labels, limit = labels_in(folder), 2 if label.kind == "binary" else label.classes
    if limit and all(isinstance(each, int) and each < limit for each in labels):
        return list(range(limit))  # they are class numbers already
    if limit and len(labels) > limit:
        raise DataError(
            f"{folder.path} has {len(labels):,} subfolders with images ({quoted(labels)}), but the input "
            f"'{label.name}' has room for {limit}; write class(k) to take their number from the data"
        )
    return labels


def _classes(folder: ImageFolder, label: DeclaredInput, labels: list[Label]) -> Array:
    places: dict[str | None, int] = {str(each): place for place, each in enumerate(labels)}
    for name, subfolder in zip(folder.names, folder.subfolders, strict=True):
        if subfolder is None and not label.qualifiers.optional:
            raise DataError(
                f"{folder.path / name} is in no subfolder, so it has no '{label.name}'; "
                "move it to that of its class, or declare the input as optional"
            )
        if subfolder is not None and subfolder not in places:
            raise DataError(
                f"{folder.path} has the subfolder {subfolder!r}, which is not one of the labels that the model "
                f"learned: {quoted(labels)}"
            )
    return np.array([places.get(subfolder, math.nan) for subfolder in folder.subfolders])


def usual_shape(folder: ImageFolder) -> tuple[int, int, int]:
    """The median height and width, and one channel if every image is grey."""
    heights, widths, are_grey = zip(*decoder().headers(folder), strict=True)
    return median_low(heights), median_low(widths), 1 if all(are_grey) else 3


def _shape(folder: ImageFolder, declared: Sequence[str | int]) -> tuple[int, ...]:
    """An open size is the usual one, or keeps the usual proportions beside a size that is given."""
    if all(isinstance(size, int) for size in declared):
        return tuple(map(int, declared))
    (height, width, channels), (tall, wide) = usual_shape(folder), declared[:2]
    if tall == wide:
        height = width = math.isqrt(height * width)
    scale = tall / height if isinstance(tall, int) else wide / width if isinstance(wide, int) else 1
    usual = max(round(height * scale), 1), max(round(width * scale), 1), channels
    shape = tuple(size if isinstance(size, int) else found for size, found in zip(declared, usual, strict=False))
    if shape[0] * shape[1] > MOST_OPEN_PIXELS:
        raise DataError(
            f"the images of {folder.path} are about {shape[0]:,} by {shape[1]:,} pixels, too many for an open size; "
            "write the size to resize them to, as in real[128, 128, 3]"
        )
    return shape


def _summary(
    folder: ImageFolder, image: str, shape: tuple[int, ...], label: DeclaredInput | None, names: ClassNames
) -> str:
    lines = [f"{folder.path}: {counted(len(folder.images), 'image')}"]
    lines.append(f"  {image}: {'colour' if shape[2:] == (3,) else 'grey'}, at height {shape[0]} and width {shape[1]}")
    if label and (labels := names.labels.get(label.mapping)):
        lines.append(f"  {label.name}: {counted(len(labels), 'class')} from the subfolders: {quoted(labels, 10)}")
    elif label:
        lines.append(f"  {label.name}: not given, since no image is in a subfolder")
    return "\n".join(lines)
