"""The families that time whole processes, from start to end, as a user waits for them."""

import compileall
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.contenders import Contender, Unavailable
from benchmarks.example_cases import FOLDER
from benchmarks.images import image_files
from benchmarks.processes import UNSET_VARIABLES
from benchmarks.results import Figures, Record
from benchmarks.tables import IMPORT_NUMPY

ROOT = FOLDER.parent
BACKPASS = Path(sys.executable).with_name("backpass")
DIGITS = FOLDER / "data/digits-train.npz"
CACHE_VARIABLES = ["BACKPASS_CACHE", "POCL_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH", "JAX_COMPILATION_CACHE_DIR"]
PYTHON_CALL = (
    "import sys, backpass; from benchmarks.scripts.jobs import read; path, device, output, *data = sys.argv[1:];"
    "model = backpass.load(path, device=device); model.fit(read(data)); model.save(output)"
)


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    loss: float | None  # the last that it printed


def measure(command: list[object], caches: Path) -> Measured:
    _write_bytecode()
    environment = {name: value for name, value in os.environ.items() if name not in UNSET_VARIABLES}
    environment |= {name: str(caches / name) for name in CACHE_VARIABLES}
    watched = [sys.executable, "-IS", ROOT / "benchmarks/stopwatch.py", *map(str, command)]
    done = subprocess.run(watched, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"`{' '.join(map(str, command))}` failed: {done.stderr.strip()[-500:]}")
    losses = re.findall(r"\bloss[ =]+(\d[\d.e+-]*)", done.stderr)
    return Measured(*json.loads(done.stdout), float(losses[-1]) if losses else None)


@cache
def _write_bytecode() -> None:
    """As pip does for the peers. Else PYTHONDONTWRITEBYTECODE has Python compile Backpass at every start."""
    for folder in ("benchmarks", "compiler", "driver", "grammar", "runtime"):
        compileall.compile_dir(ROOT / folder, quiet=2)


def _figures(rounds: list[Measured], is_peer: bool = False, is_subject: bool = False) -> Figures:
    seconds, peaks, losses = zip(*rounds, strict=True)
    return Figures(list(seconds), is_peer, is_subject, losses[-1], statistics.median(peaks))


def _jobs(options: Namespace) -> dict[str, list[object]]:
    """Each model's files, as `--data` takes them."""
    return {"digits": [DIGITS], "mlp": [f"{name}={path}" for name, path in image_files(options.images).items()]}


def _train(model: str, data: list[object], folder: Path, *options: object) -> list[object]:
    return [BACKPASS, "train", FOLDER / f"{model}.nn", "--data", *data, "-o", folder / "run", "--force", *options]


def _command(contender: Contender, model: str, data: list[object], folder: Path) -> list[object]:
    setup = contender.setup
    if contender.is_subject:
        from benchmarks.contenders.backpass_opencl import opencl_device

        return _train(model, data, folder, "--device", opencl_device(setup).spec, "--schedule", setup.style)
    script = f"benchmarks.scripts.{contender.script}"
    return [sys.executable, "-m", script, model, "cuda" if setup.on_gpu else "cpu", folder / "weights", *data]


def runs(options: Namespace) -> Iterator[Record]:
    """In each round, a contender with a cache starts with an empty one, and then runs again."""
    contenders = [each for each in options.contenders if each.script]
    for model, data in _jobs(options).items():
        print(f"{model}.nn, start to finish", file=sys.stderr)
        rounds, failures = {contender: [] for contender in contenders}, []
        for contender in contenders * options.rounds:
            if contender not in rounds:
                continue
            with tempfile.TemporaryDirectory() as folder:
                try:
                    command = _command(contender, model, data, Path(folder))
                    cold = measure(command, Path(folder))
                    warm = measure(command, Path(folder)) if contender.caches_code else cold
                    rounds[contender].append({"warm": warm, "cold": cold})
                except Unavailable as error:
                    failures.append(f"{contender.title} **did not run** `{model}.nn`, since {error}")
                    del rounds[contender]
        for state in ("warm", "cold"):
            figures = {
                each.title: _figures([both[state] for both in measured], each.is_peer, each.is_subject)
                for each, measured in rounds.items()
            }
            yield Record("runs", f"`{model}.nn`, {state}", figures, "\n\n".join(failures) if state == "warm" else "")


def _in_turns(commands: dict[str, list[object]], rounds: int, folder: Path) -> dict[str, Figures]:
    """With warm caches: a first round fills them, and does not count."""
    turns = [{title: measure(command, folder) for title, command in commands.items()} for _ in range(1 + rounds)]
    return {title: _figures([turn[title] for turn in turns[1:]], False, title == "Backpass") for title in commands}


def waiting(options: Namespace) -> Iterator[Record]:
    print("waiting", file=sys.stderr)
    with tempfile.TemporaryDirectory() as folder:
        for words in ("check examples/mlp.nn", "--help"):
            commands = {"Backpass": [BACKPASS, *words.split()], IMPORT_NUMPY: [sys.executable, "-c", "import numpy"]}
            yield Record("waiting", f"`backpass {words}`", _in_turns(commands, 3 * options.rounds, Path(folder)))
        counts = ", ".join(f"{count} for {change}" for change, count in count_builds(Path(folder)).items())
    yield Record(
        "waiting", "builds", text=f"Modules and kernels that `backpass train` builds for `digits.nn`: {counts}."
    )


def count_builds(folder: Path) -> dict[str, int]:
    """Whatever Backpass or PoCL builds, it adds to its cache."""
    with np.load(DIGITS) as digits:
        np.savez(fewer := folder / "fewer.npz", x=digits["x"][:333], y=digits["y"][:333])

    def built() -> set[tuple[Path, int]]:
        files = [*folder.glob("BACKPASS_CACHE/modules/*"), *folder.glob("POCL_CACHE_DIR/*/**/*.so")]
        return {(path, path.stat().st_ino) for path in files}

    changes = {
        "the first run": (DIGITS,),
        "a new row count": (fewer,),
        "a new `epochs`": (DIGITS, "--epochs", 3),
        "a new seed": (DIGITS, "--seed", 5),
    }
    counts = {}
    for change, (data, *words) in changes.items():
        before = built()
        measure(_train("digits", [data], folder, *words), folder)
        counts[change] = len(built() - before)
    return counts


def interfaces(options: Namespace) -> Iterator[Record]:
    for model, data in _jobs(options).items():
        print(f"{model}.nn, through each interface", file=sys.stderr)
        with tempfile.TemporaryDirectory() as scratch:
            folder, source = Path(scratch), FOLDER / f"{model}.nn"
            commands = {
                "command": _train(model, data, folder, "--device", "opencl"),
                "Python": [sys.executable, "-c", PYTHON_CALL, source, "opencl", folder / "run", *data],
            }
            for target in ("OpenCL", "NumPy"):
                module = folder / f"on_{target}.py"
                measure([BACKPASS, "compile", source, "--target", target.lower(), "-o", module], folder)
                commands[f"{target} module"] = [sys.executable, module, "--data", *data]
            yield Record("interfaces", f"`{model}.nn`", _in_turns(commands, options.rounds, folder))


def script(name: str, options: Namespace) -> Iterator[Record]:
    """A benchmark that is a command of its own, with its defaults."""
    done = subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SystemExit(f"error: `python -m benchmarks.{name}` failed")
    yield Record(name, name, text=done.stdout.strip())


PROCESS_FAMILIES: dict[str, Callable[[Namespace], Iterator[Record]]] = {
    "runs": runs,
    "waiting": waiting,
    "interfaces": interfaces,
} | {name: partial(script, name) for name in ("sweep", "streaming", "ranks")}
