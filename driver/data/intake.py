"""Turns the data that the Python interface is given into arrays, which are lazy if memory cannot hold them."""

import os
from collections.abc import Collection, Mapping
from typing import Any, Protocol

from backpass.base.errors import DataError
from backpass.compiler.pipeline import Request
from backpass.data import tabular
from backpass.runtime.streaming.holding import lazy_if_large
from backpass.runtime.tables.encoding import Encoding, Form
from backpass.runtime.tables.sources import FormOptions, TableSource, is_table


class Frame(Protocol):
    """A DataFrame of pandas or Polars."""

    @property
    def columns(self) -> Any: ...


Values = Mapping[str, Any]
#: Arrays by input name, a DataFrame, or a table's path.
Data = Values | Frame | str | os.PathLike[str] | TableSource


def in_form(data: Data, form: Mapping[str, Any]) -> Data:
    """A table with the keywords that overrule its form."""
    if is_table(data):
        return TableSource(data, **form) if form else data
    if TableSource(data, **form).given != Form():
        raise DataError(f"{' and '.join(form)} can be given only with a table, and this data is arrays")
    return data


def with_form_taken(data: Data, valid: Data | None, keywords: dict[str, Any]) -> tuple[Data, Data | None]:
    """Takes the keywords of a table's form out of a fit's settings. They hold for both tables."""
    form = {name: keywords.pop(name) for name in FormOptions.__annotations__ if name in keywords}
    return in_form(data, form), in_form(valid, form) if valid is not None and is_table(valid) else valid


def arrays_of(
    request: Request,
    data: Data,
    encoding: Encoding | None,
    wanted: Collection[str] | None = None,
    training: tabular.Training | None = None,
) -> tuple[Values, Encoding | None]:
    """With the encoding, which a table decides if there is none yet."""
    arrays, encoding = tabular.rows(request, data, encoding, wanted, training)
    return lazy_if_large(arrays, request.dtype), encoding


def validation_arrays(request: Request, valid: Data | None, encoding: Encoding | None) -> Values | None:
    """`encoding` is that of the training rows."""
    if is_table(valid) and encoding is None:
        raise DataError("the validation rows are a table, so the training rows must be one too")
    return None if valid is None else arrays_of(request, valid, encoding)[0]
