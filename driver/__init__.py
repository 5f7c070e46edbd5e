"""Backpass compiles a short model file to readable NumPy or to fused OpenCL kernels, and trains it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backpass.base.errors import CompileError, DataError, DeviceError, Error, TrainingError
    from backpass.model import Model, compile, load
    from backpass.runtime.ranks.world import world
    from backpass.sweeps import sweep

__all__ = [
    "CompileError",
    "DataError",
    "DeviceError",
    "Error",
    "Model",
    "TrainingError",
    "compile",
    "load",
    "sweep",
    "world",
]
_HOMES = {"sweep": "backpass.sweeps", "world": "backpass.runtime.ranks.world"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a command loads only what it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'backpass' has no attribute '{name}'")
    usual = "backpass.base.errors" if name.endswith("Error") else "backpass.model"
    return getattr(import_module(_HOMES.get(name, usual)), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
