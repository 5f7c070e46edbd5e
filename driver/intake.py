"""Turns the data that the Python interface is given into arrays, which are lazy if memory cannot hold them."""

import os
from collections.abc import Collection, Mapping
from typing import Any, Protocol

from backpass import tabular
from backpass.compiler.pipeline import Request
from backpass.runtime.core.errors import DataError
from backpass.runtime.streaming.holding import lazy_if_large
from backpass.runtime.tables.encoding import Encoding
from backpass.runtime.tables.sources import is_table


class Frame(Protocol):
    """A DataFrame of pandas or Polars."""

    @property
    def columns(self) -> Any: ...


Values = Mapping[str, Any]
#: Arrays by input name, a DataFrame, or a table's path.
Data = Values | Frame | str | os.PathLike[str]


def arrays_of(
    request: Request, data: Data, encoding: Encoding | None, wanted: Collection[str] | None = None
) -> tuple[Values, Encoding | None]:
    """With the encoding, which a table decides if there is none yet."""
    arrays, encoding = tabular.rows(request, data, encoding, wanted)
    return lazy_if_large(arrays, request.dtype), encoding


def validation_arrays(request: Request, valid: Data | None, encoding: Encoding | None) -> Values | None:
    """`encoding` is that of the training rows."""
    if is_table(valid) and encoding is None:
        raise DataError("the validation rows are a table, so the training rows must be one too")
    return None if valid is None else arrays_of(request, valid, encoding)[0]
