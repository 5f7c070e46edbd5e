"""Copies the parts of the runtime's core that a module uses into it, so that it needs nothing but NumPy."""

import ast
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib import resources

RUNTIME = "backpass.runtime"
# Each one uses only those before it.
MODULES = (
    "errors",
    "functions",
    "clock",
    "spec",
    "order",
    "lazy",
    "axes",
    "rounding",
    "dataset",
    "engine",
    "run",
    "early_stopping",
    "loop",
    "module",
    "exported",
)


@dataclass(frozen=True)
class Definition:
    name: str
    module: str
    text: str
    uses: frozenset[str]
    is_import: bool = False


def free_names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}


@cache
def _definitions(modules: tuple[str, ...] = ()) -> dict[str, Definition]:
    found: list[Definition] = []
    for module in (*(f"core.{module}" for module in MODULES), *modules):
        source = resources.files(RUNTIME).joinpath(module.replace(".", "/") + ".py").read_text("utf-8")
        lines, previous_end = source.split("\n"), 0
        for statement in ast.parse(source).body:
            # From the end of the one before, so that comments and decorators come along.
            text, previous_end = (
                "\n".join(lines[previous_end : statement.end_lineno]).strip(),
                statement.end_lineno or 0,
            )
            match statement:
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.Assign(targets=[ast.Name(id=name)]):
                    found.append(Definition(name, module, text, frozenset(free_names(statement))))
                case ast.Import(names=[alias]):
                    found.append(Definition(alias.asname or alias.name, "", ast.unparse(statement), frozenset(), True))
                case ast.ImportFrom(module=str(origin)) if not origin.startswith(RUNTIME):
                    found += [Definition(alias.name, origin, "", frozenset(), True) for alias in statement.names]
    return {definition.name: definition for definition in found}


def import_lines(definitions: Iterable[Definition]) -> list[str]:
    plain, by_module = [], dict[str, list[str]]()
    for definition in definitions:
        if definition.module:
            module = definition.module if definition.is_import else f"{RUNTIME}.{definition.module}"
            by_module.setdefault(module, []).append(definition.name)
        else:
            plain.append(definition.text)
    return sorted(plain) + [
        f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(by_module.items())
    ]


def runtime_for(code: str, embed: bool, modules: tuple[str, ...] = ()) -> tuple[list[str], list[str]]:
    """The import lines and the definitions that give `code` the runtime's names, with those of further `modules`."""
    definitions = _definitions(modules)
    needed = free_names(ast.parse(code)) & definitions.keys()
    waiting = list(needed) if embed else []
    while waiting:
        more = (definitions[waiting.pop()].uses & definitions.keys()) - needed
        needed |= more
        waiting += more
    used = [definition for name, definition in definitions.items() if name in needed]
    copied = [definition.text for definition in used if embed and not definition.is_import]
    return import_lines(definition for definition in used if definition.is_import or not embed), copied
