"""JSON has no NaN or infinity."""

import math
from collections.abc import Mapping
from typing import Any


def finite_or_none(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value if isinstance(value, str) or math.isfinite(value) else None for name, value in values.items()}
