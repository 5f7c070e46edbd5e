"""Backpass compiles a short model file to readable NumPy or to fused OpenCL kernels, and trains it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from backpass.model import Model, compile, load
    from backpass.runtime.core.errors import CompileError, DataError, DeviceError, Error, TrainingError
    from backpass.sweeps import sweep

__all__ = ["CompileError", "DataError", "DeviceError", "Error", "Model", "TrainingError", "compile", "load", "sweep"]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that a generated module can load the runtime without the compiler."""
    if name not in __all__:
        raise AttributeError(f"module 'backpass' has no attribute '{name}'")
    home = "runtime.core.errors" if name.endswith("Error") else "sweeps" if name == "sweep" else "model"
    return getattr(import_module(f"backpass.{home}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
