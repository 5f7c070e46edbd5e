"""A model's inputs as its source declares them, which is what a reader of files goes by."""

import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING

from backpass.compiler import pipeline
from backpass.compiler.open_sizes import OpenInput, SizesNeeded
from backpass.compiler.pipeline import Request

if TYPE_CHECKING:
    from backpass.compiler.syntax.qualifiers import Qualifiers


@dataclass(frozen=True)
class DeclaredInput:
    name: str
    kind: str  # "real", "binary" or "class"
    shape: list[str | int]  # with a name for each size that the data is to decide
    classes: int | None
    mapping: str  # the name of its labels, which several inputs may share
    qualifiers: "Qualifiers"


def tell(message: str) -> None:
    print(message, file=sys.stderr)


def declared_inputs(request: Request) -> list[DeclaredInput]:
    from backpass.compiler.syntax import tree
    from backpass.compiler.syntax.qualifiers import read_qualifiers

    try:
        types: dict[str, OpenInput] = {}
        program = pipeline.elaborated(request)
    except SizesNeeded as needed:
        types, program = dict(needed.open_inputs), needed.program
    types |= {name: OpenInput(node.kind.classes, list(node.shape)) for name, node in program.inputs.items()}
    inputs = []
    for line in pipeline.parse(request):
        if isinstance(line, tree.Declaration) and line.keyword and line.keyword.text == "input" and line.type:
            name, size = line.name.text, line.type.classes
            known = types.get(name, OpenInput("?", ["?"]))  # its sizes are computed from open ones
            classes = known.classes if isinstance(known.classes, int) else None
            mapping = size.text if isinstance(size, tree.Name) else f"input {name}"
            qualifiers = read_qualifiers(line.qualifiers)
            inputs.append(DeclaredInput(name, line.type.kind.text, known.shape, classes, mapping, qualifiers))
    return inputs
