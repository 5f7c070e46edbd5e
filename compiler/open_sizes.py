"""How the compiler asks for the sizes that a model leaves to its data."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from backpass.base.errors import CompileError
from backpass.compiler.diagnostics import Mistake, Span, compile_error

if TYPE_CHECKING:
    from backpass.compiler.ir.program import Program


@dataclass
class OpenInput:
    """An input's type, with a name for each size that the data is to decide."""

    classes: str | int
    shape: list[str | int]

    @property
    def sizes(self) -> list[str]:
        return [size for size in (*self.shape, self.classes) if isinstance(size, str)]


class SizesNeeded(CompileError):
    """All that could be checked is right, and the rest waits for sizes."""

    def __init__(
        self, sizes: dict[str, Span], open_inputs: dict[str, OpenInput], inputs: dict[str, str], program: Program
    ) -> None:
        advice = "the size '{0}' is not known: give --data to take it from, or --set {0}=..."
        super().__init__(str(compile_error(Mistake(advice.format(name), span) for name, span in sizes.items())))
        self.sizes, self.open_inputs, self.inputs = list(sizes), open_inputs, inputs
        self.program = program  # the part of it that needs none of them

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle leaves out `program`, so that reading it loads no compiler stage."""
        kept = {name: value for name, value in vars(self).items() if name != "program"}
        return CompileError.__new__, (SizesNeeded, *self.args), kept
