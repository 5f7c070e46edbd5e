"""The message of an `assert`, in which `{name}` stands for that name's value."""

import re
from collections.abc import Callable

import numpy as np

from backpass.compiler.elaborate import checks
from backpass.compiler.elaborate.scope import Text, Value
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.program import Kept

MOST_NUMBERS = 16


def filled_in(message: str, look_up: Callable[[str], Value]) -> str:
    return re.sub(r"\{([\w.]+)\}", lambda field: _shown(look_up(field[1])) or field[0], message)


def _shown(value: Value) -> str | None:
    """A few numbers that the compiler knows are written out; any other value is shown by its type."""
    if isinstance(value, Text):
        return value.text
    if isinstance(value, Kept):
        return value.leaf.type_text
    if not isinstance(value, Node):
        return None
    numbers = checks.known_value(value) if value.size <= MOST_NUMBERS else None
    return value.type_text if numbers is None else _written(numbers)


def _written(numbers: np.ndarray) -> str:
    return f"[{', '.join(map(_written, numbers))}]" if numbers.ndim else f"{float(numbers):.12g}"
