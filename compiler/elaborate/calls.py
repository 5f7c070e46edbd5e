"""Matches a call's arguments to the parameters of what it calls."""

import inspect
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

from backpass.compiler.diagnostics import Mistake, did_you_mean
from backpass.compiler.elaborate import checks
from backpass.compiler.elaborate.scope import (
    Arguments,
    Builtin,
    Clamped,
    Closure,
    Record,
    Text,
)
from backpass.compiler.ir.node import Node

signature_of = lru_cache(256)(inspect.signature)


def not_a_value(value: Closure | Builtin | Clamped | Record | Text) -> str:
    """What it is, and how to get a value from it."""
    if isinstance(value, Record):
        return f"the result of {value.maker}; choose a group, as in .{next(iter(value.members), 'h')}"
    if isinstance(value, Text):
        return "text, which only einsum's subscripts may be; write a number, as in padding = 1"
    if isinstance(value, Clamped):
        return "a clamped energy; pass it to infer, free_energy, gibbs, cd or pcd"
    return f"a function; call it, as in {value.name if isinstance(value, Builtin) else value.definition.name.text}(x)"


def match_arguments(name: str, parameters: Sequence[str], required: Sequence[str], given: Arguments) -> dict[str, Any]:
    positional, keywords = given
    usage = f"{name}({', '.join(parameters)})"
    if len(positional) > len(parameters):
        raise Mistake(f"{usage} is given {len(positional)} arguments")
    bound = dict(zip(parameters, positional, strict=False))
    for keyword in keywords:
        if keyword not in parameters:
            raise Mistake(f"{usage} has no argument '{keyword}'{did_you_mean(keyword, parameters)}")
        if keyword in bound:
            raise Mistake(f"{usage} is given '{keyword}' twice")
    for parameter in required:
        if parameter not in bound and parameter not in keywords:
            raise Mistake(f"{usage} needs a value for '{parameter}'")
    return bound | keywords


def call_builtin(name: str, function: Callable[..., Node], arguments: Arguments) -> Node:
    positional, keywords = arguments
    parameters = signature_of(function).parameters.values()
    takes_text = any(p.annotation is Text for p in parameters)
    if takes_text and not (positional and isinstance(positional[0], Text)):
        raise Mistake(f'{name} takes its subscripts first, as in {name}("ij,jk->ik", a, b)')
    for value in (*positional[takes_text:], *keywords.values()):
        if not isinstance(value, Node):
            raise Mistake(f"{name} takes values, but is given {not_a_value(value)}")
    for value in positional[:1]:
        if isinstance(value, Node) and name not in ("size", "shape", "concat"):
            checks.checked_shape(value.shape)
    named = [p.name for p in parameters if p.kind != p.VAR_POSITIONAL]
    required = [p.name for p in parameters if p.name in named and p.default is p.empty]
    if len(named) < len(parameters):
        optional = [word for word in named if word not in required]
        return function(*positional, **match_arguments(name, optional, [], ([], keywords)))
    return function(**match_arguments(name, named, required, arguments))
