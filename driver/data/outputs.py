"""Finds the outputs that are written in the labels of a model's data."""

from dataclasses import replace
from typing import TYPE_CHECKING

from backpass.base.errors import CompileError
from backpass.compiler import pipeline
from backpass.compiler.pipeline import Request
from backpass.data.declared import tell
from backpass.runtime.core.labels import ClassNames, Labelling

if TYPE_CHECKING:
    from backpass.compiler.ir.node import Node


def with_outputs(request: Request, labelling: Labelling) -> Labelling:
    """Finds the outputs that count a mapping's classes: those that grow when its size does."""
    from backpass.compiler.ir.program import inputs_of
    from backpass.compiler.ir.reductions import Softmax

    program = pipeline.elaborated(request)
    users = {mapping: name for name, mapping in labelling.mappings.items() if program.inputs[name].kind.classes}
    if isinstance(labelling, ClassNames) and labelling.tokens:  # any class of that size is a token
        [(mapping, user)], outputs = users.items(), program.outputs
        sized = [name for name, node in outputs.items() if _count(node) == program.inputs[user].kind.classes]
        return replace(labelling, outputs={name: mapping for name in sized if outputs[name].kind.classes})
    grown = {}
    for mapping, user in users.items():
        try:
            larger = {**request.consts, mapping: str(program.inputs[user].kind.classes + 1)}
            grown[mapping] = pipeline.elaborated(replace(request, consts=larger)).outputs
        except CompileError:  # the size is a plain number, here or elsewhere in the model
            continue
    labelling = replace(labelling, outputs={}, scores={})
    for name, node in program.outputs.items():
        alike = [mapping for mapping, user in users.items() if program.inputs[user].kind.classes == _count(node)]
        found = [mapping for mapping in alike if mapping in grown and _count(grown[mapping][name]) == _count(node) + 1]
        if not found and (node.kind.classes or isinstance(node.op, Softmax)):
            # With only the count to go by, it is the class that the output does not read, and so predicts.
            found = [mapping for mapping in alike if mapping not in grown and users[mapping] not in inputs_of(node)]
        if len(found) > 1:
            tell(f"warning: '{name}' could have the labels of several inputs, so it has none; name their sizes")
        elif found and node.kind.classes:
            labelling.outputs[name] = found[0]
        elif found and len(labelling.labels[found[0]]) == _count(node):
            labelling.scores[name] = found[0]
    return labelling


def _count(node: "Node") -> int:
    """The classes that a value chooses among, or has a score for."""
    return node.kind.classes or (node.shape[0] if node.rank == 1 else 0)
