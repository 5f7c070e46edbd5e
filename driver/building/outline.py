"""What a model's text declares, which can be told before its sizes are known."""

from dataclasses import dataclass

from backpass.compiler import pipeline
from backpass.compiler.syntax import tree


@dataclass(frozen=True)
class Input:
    kind: str = ""
    has_axes: bool = False
    optional: bool = False


@dataclass(frozen=True)
class Outline:
    inputs: dict[str, Input]
    consts: list[str]  # with the sizes that the inputs name


def outline_of(request: pipeline.Request) -> Outline:
    inputs, consts = {}, []
    for line in pipeline.parse(request):
        if not (isinstance(line, tree.Declaration) and line.keyword):
            continue
        if line.keyword.text == "const":
            consts.append(line.name.text)
        elif line.keyword.text == "input" and line.type:
            optional = any(word.text == "optional" for word in line.qualifiers)
            inputs[line.name.text] = Input(line.type.kind.text, bool(line.type.sizes), optional)
            consts += [size.text for size in (line.type.classes, *line.type.sizes) if isinstance(size, tree.Name)]
    return Outline(inputs, list(dict.fromkeys(consts)))
