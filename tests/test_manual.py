"""Runs the manual's listings, by the rules at the end of docs/install.md, and follows its links."""

import argparse
import contextlib
import io
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

import backpass
from backpass.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.M | re.S)


def text_of(path):
    return (ROOT / path).read_text(encoding="utf-8")


def listings(page, *languages):
    """Each is padded, so that an error gives its line in the page."""
    text = text_of(page)
    fences = [fence for fence in FENCE.finditer(text) if fence[1] in languages]
    return [(fence[1], "\n" * text.count("\n", 0, fence.start(2)) + fence[2]) for fence in fences]


def pages_with(*languages):
    return pytest.mark.parametrize("page", [page for page in PAGES if listings(page, *languages)], ids=lambda p: p.name)


@pages_with("nn")
def test_models_compile(page, build_reference):
    for _, source in listings(page, "nn"):
        assert not build_reference(source, filename=page.name).warnings


@pages_with("python", "console")
def test_listings_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    if page.name == "README.md":  # what its `sh` listing does, after installing
        assert main(["new", "digits"]) == 0
    names = {}
    for language, source in listings(page, "nn", "python", "console"):
        if language == "python":
            exec(compile(source, str(page), "exec"), names)
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", source, re.M):
                check_printed(run_command(command), shown)
        elif named := re.match(r"\n*# (\w+\.nn)\n", source):
            Path(named[1]).write_text(source.lstrip(), encoding="utf-8")


def run_command(command):
    """Gives the results and the messages together, in the order that a terminal shows them."""
    program, *words = shlex.split(command, comments=True)
    assert program == "backpass"
    with io.TextIOWrapper(io.BytesIO(), "utf-8") as screen:
        with contextlib.redirect_stdout(screen), contextlib.redirect_stderr(screen):
            status = main(words)
        screen.seek(0)
        printed = screen.read()
    assert status == 0, printed
    return printed


def check_printed(printed, shown):
    def plain(text):
        return [re.sub(r"\d+\.\d+(e-\d+)?", "0.0", " ".join(line.split())) for line in text.splitlines() if line]

    lines = iter(plain(printed))
    for wanted in plain(shown):
        pattern = re.escape(wanted).replace(re.escape("..."), ".*")
        assert any(re.fullmatch(pattern, line) for line in lines), f"{wanted!r} is not in:\n{printed}"


@pages_with("sh")
def test_commands_take_their_options(page):
    script = "".join(source for _, source in listings(page, "sh")).replace("\\\n", " ")
    for line in re.findall(r"^backpass ([^|>\n]*)", script, re.M):
        name, *words = shlex.split(line, comments=True)
        parser_of(name).parse_args(words)


def parser_of(command):
    parser = argparse.ArgumentParser(prog=command, allow_abbrev=False)
    import_module(f"backpass.cli.{command}").configure(parser)
    return parser


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_and_option_is_described(command):
    manual = "".join(map(text_of, PAGES))
    assert re.search(rf"^\| `{command}\b", text_of("docs/commands.md"), re.M)
    options = re.findall(r"\[(--[\w-]+)", parser_of(command).format_usage())
    assert [option for option in options if not re.search(rf"{option}\b", manual)] == []


def test_the_prelude_is_all_described():
    names = re.findall(r"^def (\w+)", text_of("grammar/prelude.nn"), re.M)
    assert [name for name in names if f"`{name}(" not in text_of("docs/prelude.md")] == []


def test_each_extra_that_the_code_asks_for_exists_and_is_described():
    extras = tomllib.loads(text_of("pyproject.toml"))["project"]["optional-dependencies"]
    code = "".join(
        text_of(path) for folder in ("driver", "compiler", "runtime") for path in (ROOT / folder).rglob("*.py")
    )
    asked = set(re.findall(r'needing\(\s*"(\w+)"', code))
    assert "install" in asked
    assert asked <= extras.keys() & set(re.findall(r"^\| `(\w+)`", text_of("docs/install.md"), re.M))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert page.name == "README.md" or f"(docs/{page.name})" in text_of("README.md")
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", FENCE.sub("", text_of(page))):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", FENCE.sub("", text_of(target)), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_a_primitive_can_be_added_as_shown(tmp_path):
    package = tmp_path / "backpass"
    shutil.copytree(Path(backpass.__file__).parent, package)
    for folder in ("compiler", "grammar", "runtime"):
        shutil.copytree(ROOT / folder, package / folder, dirs_exist_ok=True)
    [(_, patch)] = listings(ROOT / "docs/architecture.md", "diff")
    for path, before, added in re.findall(r"^--- (.*)\n (.*\n)\+(.*\n)", patch, re.M):
        assert before in text_of(path)
        (package / path).write_text(text_of(package / path).replace(before, before + added), encoding="utf-8")
    model = "input x: real\nparam w: real = 2\ntrain { minimize atan(w * x) }"
    check = f"""if True:
        import backpass, numpy as np
        for device in ("numpy", "opencl"):
            model, data = backpass.compile({model!r}, device=device), {{"x": np.array([3.0])}}
            assert np.allclose([model.evaluate(data)["loss"], model.gradients(data)["w"]], [np.arctan(6), 3 / 37])
    """
    subprocess.run([sys.executable, "-c", check], cwd=tmp_path, check=True)
