"""Joins a model to tables: what its inputs ask of one, and which outputs are in its labels."""

import math
import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from backpass.compiler import pipeline
from backpass.compiler.open_sizes import OpenInput, SizesNeeded
from backpass.compiler.pipeline import Request
from backpass.runtime.core.errors import CompileError
from backpass.runtime.tables.encoding import Declared, Encoding
from backpass.runtime.tables.sources import is_table, open_table

if TYPE_CHECKING:
    from backpass.compiler.ir.node import Node
    from backpass.runtime.tables.table import Table


def tell(message: str) -> None:
    print(message, file=sys.stderr)


def rows(
    request: Request, data: Any, encoding: Encoding | None, wanted: Collection[str] | None = None
) -> tuple[Mapping[str, Any], Encoding | None]:
    """The data as arrays, and the encoding, which a table decides if there is none yet.

    `wanted` names the inputs of a prediction, which keeps every row.
    """
    if not is_table(data):
        return data, encoding
    table = open_table(data)
    from backpass.runtime.tables import summary
    from backpass.runtime.tables.encode import encode
    from backpass.runtime.tables.learn import learn

    if encoding is None:
        inputs = [each for each in _declared(request) if wanted is None or each.name in wanted or _is_in(table, each)]
        tell(summary.heading(table))
        encoding = learn(table, inputs, tell)
        for line in summary.input_lines(encoding):
            tell(line)
    return encode(table, encoding, request.dtype, tell, wanted), encoding


def _is_in(table: "Table", each: Declared) -> bool:
    return each.rest or all(table.find(key) for key in each.columns or (each.name,))


def _declared(request: Request) -> list[Declared]:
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
            name, size, words = line.name.text, line.type.classes, read_qualifiers(line.qualifiers)
            known = types.get(name, OpenInput("?", ["?"]))  # its sizes are computed from open ones
            sizes = [each for each in known.shape if isinstance(each, int)]
            inputs.append(
                Declared(
                    name,
                    line.type.kind.text,
                    cells=math.prod(sizes) if sizes == known.shape else None,
                    classes=known.classes if isinstance(known.classes, int) else None,
                    mapping=size.text if isinstance(size, tree.Name) else f"input {name}",
                    optional=words.optional,
                    columns=words.columns,
                    rest=words.rest,
                )
            )
    return inputs


def with_outputs(request: Request, encoding: Encoding) -> Encoding:
    """Finds the outputs that count a mapping's classes: those that grow when its size does."""
    from backpass.compiler.ir.program import inputs_of
    from backpass.compiler.ir.reductions import Softmax

    program = pipeline.elaborated(request)
    users = {each.mapping: name for name, each in encoding.inputs.items() if each.mapping and each.kind == "class"}
    grown = {}
    for mapping, user in users.items():
        try:
            larger = {**request.consts, mapping: str(program.inputs[user].kind.classes + 1)}
            grown[mapping] = pipeline.elaborated(replace(request, consts=larger)).outputs
        except CompileError:  # the size is a plain number, here or elsewhere in the model
            continue
    encoding = replace(encoding, outputs={}, scores={})
    for name, node in program.outputs.items():
        alike = [mapping for mapping, user in users.items() if program.inputs[user].kind.classes == _count(node)]
        found = [mapping for mapping in alike if mapping in grown and _count(grown[mapping][name]) == _count(node) + 1]
        if not found and (node.kind.classes or isinstance(node.op, Softmax)):
            # With only the count to go by, it is the class that the output does not read, and so predicts.
            found = [mapping for mapping in alike if mapping not in grown and users[mapping] not in inputs_of(node)]
        if len(found) > 1:
            tell(f"warning: '{name}' could have the labels of several inputs, so it has none; name their sizes")
        elif found and node.kind.classes:
            encoding.outputs[name] = found[0]
        elif found and len(encoding.labels[found[0]]) == _count(node):
            encoding.scores[name] = found[0]
    return encoding


def _count(node: "Node") -> int:
    """The classes that a value chooses among, or has a score for."""
    return node.kind.classes or (node.shape[0] if node.rank == 1 else 0)
