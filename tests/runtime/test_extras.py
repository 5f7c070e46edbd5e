import shlex
import sys
from importlib import metadata

import pytest

from backpass.base.extras import needing
from backpass.base.shell import command_line

METADATA = """\
Name: backpass
Requires-Dist: numpy>=2.0
Requires-Dist: one>=1; extra == "plots"
Requires-Dist: two; extra == "plots"
Requires-Dist: other; extra == "onnx"
"""


@pytest.mark.parametrize(
    ("installer", "start"),
    [("pip", ["PYTHON", "-m", "pip", "install"]), ("uv", ["uv", "pip", "install", "--python", "PYTHON"])],
)
def test_the_command_names_the_packages_of_one_extra(installer, start, tmp_path, monkeypatch):
    (tmp_path / "METADATA").write_text(METADATA)
    (tmp_path / "INSTALLER").write_text(f"{installer}\n")
    monkeypatch.setattr(metadata, "distribution", lambda name: metadata.PathDistribution(tmp_path))
    monkeypatch.setattr(sys, "executable", "PYTHON")
    with pytest.raises(ImportError, match="drawing needs absent;") as raised, needing("plots", "drawing", ImportError):
        import absent.figure  # noqa: F401
    assert shlex.split(str(raised.value).partition("with: ")[2]) == [*start, "one>=1", "two"]


def test_windows_gets_double_quotes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert command_line([r"C:\env\python.exe", "my data.npz", "one>=1"]) == r'C:\env\python.exe "my data.npz" "one>=1"'
