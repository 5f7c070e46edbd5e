"""Checks the numbers and settings that the Python interface is given."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from backpass.base.errors import CompileError
from backpass.building import build

LOOP_SETTINGS = {"epochs": 0, "steps": 1, "shuffle": 0}  # which need no other module, with their least values


def whole_number(name: str, value: Any, least: int = 0, limit: int = 2**31) -> int:
    try:
        number = operator.index(bool(value) if isinstance(value, np.bool_) else value)
    except TypeError:
        number = -1
    if not least <= number < limit:
        raise CompileError(f"'{name}' must be a whole number from {least} to {limit - 1}, not {value!r}")
    return number


def checked_seed(seed: int | None) -> int | None:
    return None if seed is None else whole_number("seed", seed, 0, 2**64)


def split_settings(settings: Mapping[str, Any]) -> tuple[dict[str, int], dict[str, str]]:
    """Those for the training loop, and those for the compiler. One that is None is not given."""
    given = {name: value for name, value in settings.items() if value is not None}
    for_loop = {
        name: whole_number(name, given.pop(name), least) for name, least in LOOP_SETTINGS.items() if name in given
    }
    return for_loop, build.as_sources(given)
