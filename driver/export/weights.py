"""A model's weights alone, as the safetensors file that PyTorch and JAX read."""

import os

import safetensors.numpy

from backpass.base.atomic import StrPath
from backpass.base.errors import DataError, Error
from backpass.base.functions import Array
from backpass.runtime.saved import METADATA_KEY, is_saved_model


def weights_bytes(values: dict[str, Array], path: StrPath) -> bytes:
    if "__metadata__" in values:
        raise DataError("safetensors reserves the name __metadata__; rename that value to export the weights")
    if is_saved_model(path) and _holds_a_run(path):
        raise Error(
            f"{os.fspath(path)} is a saved model, which its weights alone must not replace; choose another name"
        )
    return safetensors.numpy.save(values)


def _holds_a_run(path: StrPath) -> bool:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            return METADATA_KEY in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False
