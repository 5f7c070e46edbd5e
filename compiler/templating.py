"""The Jinja2 environment of the back ends and of `explain`."""

import json
from functools import cache
from importlib import resources

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from backpass.compiler.diagnostics import printable

# Each keeps its own templates in a folder of that name.
OWNERS = ("targets", "targets/numpy", "targets/opencl", "explain")


def literal(value: object) -> str:
    """Names, numbers, and lists, tuples and dicts of them, as Python source."""
    if isinstance(value, str):
        return json.dumps(printable(value), ensure_ascii=False)
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(key)}: {literal(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(literal, value))}]" if isinstance(value, list) else repr(value)


@cache
def _environment() -> Environment:
    compiler = resources.files("backpass.compiler")
    environment = Environment(
        loader=FileSystemLoader([f"{compiler}/{owner}/templates" for owner in OWNERS]),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"literal": literal, "quoted": literal}
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)
