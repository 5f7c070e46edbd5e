"""Copies into a generated file the runtime's definitions that it uses, by following their names through the imports.

The runtime is read as text. Only what is reached comes along, so a file is spared a feature as long as no definition
that it uses names that feature: a subclass or an argument brings it in instead.
"""

import ast
import builtins
import symtable
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from graphlib import TopologicalSorter
from importlib import resources
from importlib.resources.abc import Traversable

OURS = "backpass."
LIBRARIES = {"numpy", "pyopencl", *sys.stdlib_module_names}  # all that a file may import


@dataclass(frozen=True)
class Import:
    module: str
    name: str | None = None  # or the module itself
    alias: str | None = None


@dataclass(frozen=True)
class Definition:
    module: str
    name: str
    line: int
    text: str


class Unembeddable(Exception):
    """A fault of the runtime's source, and not of a user's model."""


def runtime_for(code: str, modules: Sequence[str], embed: bool) -> tuple[list[str], list[str]]:
    """The import lines and the definitions that give `code` the names that it takes from these modules."""
    defined, read = _global_names(code)
    offers = {name: module for module in modules for name in _namespace(module)}
    wanted = {name: _meaning(offers[name], name) for name in sorted((read - defined) & offers.keys())}
    if not embed:
        return _import_lines(Import(m.module, m.name) if isinstance(m, Definition) else m for m in wanted.values()), []
    embedding = Embedding()
    for name, meaning in wanted.items():
        embedding.add(name, meaning)
    if clashes := defined & embedding.names.keys():
        raise Unembeddable(f"generated code and the runtime both define {', '.join(sorted(clashes))}")
    return embedding.import_lines(), list(embedding.texts())


class Embedding:
    """One namespace, for definitions from many modules."""

    def __init__(self) -> None:
        self.names: dict[str, Definition | Import] = {}
        self.needs: dict[str, dict[str, None]] = {}  # by module: those that must come before it
        self.attributes: dict[str, set[str]] = {}  # of each module that is imported whole

    def add(self, name: str, meaning: Definition | Import) -> None:
        if name in self.names:
            if self.names[name] != meaning:
                raise Unembeddable(f"{self.names[name].module} and {meaning.module} both define {name}")
            return
        self.names[name] = meaning
        if isinstance(meaning, Definition):
            self._follow(meaning)
        elif not meaning.module.startswith(OURS) and meaning.module.partition(".")[0] not in LIBRARIES:
            raise Unembeddable(f"a generated file would need {meaning.module}")

    def _follow(self, definition: Definition) -> None:
        needs = self.needs.setdefault(definition.module, {})
        for name in sorted(_global_names(definition.text)[1]):
            if name not in _namespace(definition.module) and hasattr(builtins, name):
                continue
            self.add(name, used := _meaning(definition.module, name))
            if used.module != definition.module and used.module.startswith(OURS):
                needs[used.module] = None
                if isinstance(used, Import):
                    self._add_attributes(name, used.module, definition.text)

    def _add_attributes(self, name: str, module: str, text: str) -> None:
        self.add("SimpleNamespace", Import("types", "SimpleNamespace"))
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == name:
                self.attributes.setdefault(module, set()).add(node.attr)
                self.add(node.attr, _meaning(module, node.attr))

    def import_lines(self) -> list[str]:
        return _import_lines(each for each in self.names.values() if isinstance(each, Import) and not _is_ours(each))

    def texts(self) -> Iterator[str]:
        for module in TopologicalSorter(self.needs).static_order():
            own = [each for each in self.names.values() if isinstance(each, Definition) and each.module == module]
            yield from dict.fromkeys(each.text for each in sorted(own, key=lambda each: each.line))
            if attributes := sorted(self.attributes.get(module, ())):
                fields = "".join(f"    {name}={name},\n" for name in attributes)
                yield f"{module.rpartition('.')[2]} = SimpleNamespace(\n{fields})"


def _is_ours(origin: Import) -> bool:
    return origin.module.startswith(OURS)


def _global_names(code: str) -> tuple[set[str], set[str]]:
    """Those that the code defines, and those that it reads. A function's own variables are neither."""
    tables, read = [top := symtable.symtable(code, "<generated>", "exec")], set[str]()
    for table in tables:
        read |= {each.get_name() for each in table.get_symbols() if each.is_global() and each.is_referenced()}
        tables += table.get_children()
    return {each.get_name() for each in top.get_symbols() if each.is_assigned()}, read


def _meaning(module: str, name: str) -> Definition | Import:
    if (found := _namespace(module).get(name)) is None:
        raise Unembeddable(f"{module} defines no {name} that can be copied")
    if isinstance(found, Definition) or not _is_ours(found):
        return found
    if found.alias or not found.name:
        raise Unembeddable(f"{module} must import {name} by its own name, with `from`")
    is_package = _path(found.module).is_dir()
    return Import(f"{found.module}.{found.name}") if is_package else _meaning(found.module, found.name)


def _path(module: str, suffix: str = "") -> Traversable:
    root, package, *inner = module.split(".")
    return resources.files(f"{root}.{package}").joinpath("/".join(inner) + suffix)


@cache
def _namespace(module: str) -> dict[str, Definition | Import]:
    source = _path(module, ".py").read_text("utf-8")
    lines, start, names = source.split("\n"), 0, dict[str, Definition | Import]()
    for statement in ast.parse(source).body:
        # From the end of the one before, so that comments and decorators come along.
        own_lines, start = dict(enumerate(lines[start : statement.end_lineno], start + 1)), statement.end_lineno or 0
        names |= _imported(statement)
        if "    from " + OURS in "".join(own_lines.values()):  # a function's own import, of what will be at hand
            for node in ast.walk(statement):
                if isinstance(node, ast.ImportFrom) and str(node.module).startswith(OURS):
                    names |= _imported(node)
                    own_lines = {at: line for at, line in own_lines.items() if not _is_on_line(node, at)}
        text = "\n".join(own_lines.values()).strip()
        names |= {name: Definition(module, name, start, text) for name in _defined(statement)}
    return names


def _is_on_line(node: ast.stmt, line: int) -> bool:
    return node.lineno <= line <= (node.end_lineno or 0)


def _imported(statement: ast.stmt) -> dict[str, Import]:
    match statement:
        case ast.Import(names=names):
            return {each.asname or each.name: Import(each.name, None, each.asname) for each in names}
        case ast.ImportFrom(module=str(module), names=names):
            return {each.asname or each.name: Import(module, each.name, each.asname) for each in names}
    return {}


def _defined(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return [name]
        case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
            return [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]
    return []


def _import_lines(imports: Iterable[Import]) -> list[str]:
    plain, by_module = [], dict[str, list[str]]()
    for each in imports:
        renamed = f" as {each.alias}" if each.alias else ""
        if each.name:
            by_module.setdefault(each.module, []).append(each.name + renamed)
        else:
            plain.append(f"import {each.module}{renamed}")
    return sorted(plain) + [
        f"from {module} import {', '.join(sorted(names))}" for module, names in sorted(by_module.items())
    ]
