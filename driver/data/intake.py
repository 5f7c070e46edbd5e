"""Turns the data that the Python interface is given into arrays, which are lazy if memory cannot hold them."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, Protocol, cast

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.building import build
from backpass.compiler.pipeline import Request
from backpass.data.declared import declared_inputs
from backpass.data.images.folder import ImageFolder, has_images
from backpass.data.tabular import Training, table_rows
from backpass.runtime.core.labels import ClassNames, Labelling
from backpass.runtime.streaming.holding import lazy_if_large
from backpass.runtime.tables.encoding import Encoding, Form
from backpass.runtime.tables.sources import FormOptions, TableSource, is_table


class Frame(Protocol):
    """A DataFrame of pandas or Polars."""

    @property
    def columns(self) -> Any: ...


Values = Mapping[str, Any]
#: Arrays by input name, a DataFrame, or the path of a table, a text or a folder of images.
Data = Values | Frame | str | os.PathLike[str] | TableSource | ImageFolder


def in_form(data: Data, form: Mapping[str, Any]) -> Data:
    """A table with the keywords that overrule its form, a folder, or arrays."""
    if isinstance(data, str | os.PathLike) and has_images(data):
        data = ImageFolder(data)
    if is_table(data):
        return data if isinstance(data, TableSource) and not form else TableSource(data, **form)
    if form and TableSource(data, **form).given != Form():
        kind = "a folder" if isinstance(data, ImageFolder) else "arrays"
        raise DataError(f"{' and '.join(form)} can be given only with a table, and this data is {kind}")
    return data


def with_form_taken(data: Data, valid: Data | None, keywords: dict[str, Any]) -> tuple[Data, Data | None]:
    """Takes the keywords of a table's form out of a fit's settings. They hold for both tables."""
    form = {name: keywords.pop(name) for name in FormOptions.__annotations__ if name in keywords}
    return in_form(data, form), None if valid is None else in_form(valid, form if is_table(valid) else {})


def rows_of(
    request: Request,
    data: Data,
    known: Labelling | None,
    wanted: Collection[str] | None = None,
    training: Training | None = None,
) -> tuple[Values, Labelling | None]:
    """With the labelling, which a file or a folder decides if none is known. `wanted` names a prediction's inputs."""
    data = in_form(data, {})
    if isinstance(data, ImageFolder):
        from backpass.data.images.inputs import image_rows

        if not isinstance(known, ClassNames | None) or (known and known.tokens):
            raise DataError(f"the model was trained on a table or a text, but {data.path} is a folder")
        return image_rows(request, data, known, wanted)
    if isinstance(data, TableSource):
        if not isinstance(known, Encoding) and (texts := [x for x in declared_inputs(request) if x.qualifiers.tokens]):
            from backpass.data.sequences.text import text_rows

            return text_rows(data, texts, cast(ClassNames | None, known), training is not None)
        if not isinstance(known, Encoding | None):
            raise DataError("the model was trained on a folder of images, so give it a folder, or arrays")
        return table_rows(request, data, known, wanted, training)
    return cast(Values, data), known


def arrays_of(
    request: Request,
    data: Data,
    known: Labelling | None,
    wanted: Collection[str] | None = None,
    training: Training | None = None,
) -> tuple[Values, Labelling | None]:
    arrays, labelling = rows_of(request, data, known, wanted, training)
    return lazy_if_large(arrays, request.dtype), labelling


def validation_arrays(request: Request, arrays: Values, valid: Data | None, known: Labelling | None) -> Values | None:
    """`arrays` and `known` are those of the training rows."""
    if isinstance(valid, TableSource | ImageFolder) and known is None:
        kind = "a table or a text" if isinstance(valid, TableSource) else "a folder"
        raise DataError(f"the validation rows are {kind}, so the training rows must be one too")
    if isinstance(valid, ImageFolder):  # its images take the sizes that the training rows decide
        request = replace(request, consts=build.with_sizes(request, arrays))
    return None if valid is None else arrays_of(request, valid, known)[0]


def with_file_names(data: Data, outputs: dict[str, Array], first: int = 0) -> dict[str, Array]:
    """The outputs for a folder's images from the `first` on, behind the names of their files."""
    if not (isinstance(data, ImageFolder) and outputs):
        return outputs
    names = data.names[first : first + max(map(len, outputs.values()))]
    return {"given_" * ("file" in outputs) + "file": names} | outputs
