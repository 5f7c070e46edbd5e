"""The optional dependencies: a missing one is named, with the command that installs it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from backpass.base.errors import Error
from backpass.base.shell import command_line


@contextmanager
def needing(extra: str, purpose: str, raised: type[Exception] = Error) -> Iterator[None]:
    """Wraps the imports of an extra of pyproject.toml."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f"install the extra `{extra}` with: {install_command(extra)}"
        raise raised(f"{purpose} needs {str(error.name).partition('.')[0]}; {advice}") from error


def install_command(extra: str) -> str:
    """Names the extra's own packages, since Backpass is not on PyPI and its source may be gone."""
    from importlib.metadata import distribution

    installed = distribution("backpass")
    requirements = [line.partition(";") for line in installed.requires or []]
    packages = [package.strip() for package, _, marker in requirements if f'extra == "{extra}"' in marker]
    if (installed.read_text("INSTALLER") or "").strip() == "uv":  # its environments have no pip
        return command_line(["uv", "pip", "install", "--python", sys.executable, *packages])
    return command_line([sys.executable, "-m", "pip", "install", *packages])
