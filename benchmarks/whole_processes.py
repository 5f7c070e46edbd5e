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
from benchmarks.images import image_files, load_images
from benchmarks.processes import UNSET_VARIABLES
from benchmarks.results import Figures, Record
from benchmarks.tables import IMPORT_NUMPY

ROOT = FOLDER.parent
BACKPASS = Path(sys.executable).with_name("backpass")
DIGITS = FOLDER / "data/digits-train.npz"
CACHE_VARIABLES = ["BACKPASS_CACHE", "POCL_CACHE_DIR", "XDG_CACHE_HOME", "CUDA_CACHE_PATH", "JAX_COMPILATION_CACHE_DIR"]
PYTHON_CALL = (
    "import sys, numpy, backpass; model = backpass.load(sys.argv[1], device='opencl');"
    "model.fit(dict(numpy.load(sys.argv[2]))); model.save(sys.argv[3])"
)


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    loss: float | None  # the last that it printed


def measure(command: list[object], caches: Path) -> Measured:
    _write_bytecode()
    environment = _environment() | {name: str(caches / name) for name in CACHE_VARIABLES}
    watched = [sys.executable, "-IS", ROOT / "benchmarks/stopwatch.py", *map(str, command)]
    done = subprocess.run(watched, cwd=ROOT, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(f"`{' '.join(map(str, command))}` failed: {done.stderr.strip()[-500:]}")
    losses = re.findall(r"\bloss[ =]+(\d[\d.e+-]*)", done.stderr)
    return Measured(*json.loads(done.stdout), float(losses[-1]) if losses else None)


def _environment() -> dict[str, str]:
    """With this Python's own programs first, as when its virtual environment is active."""
    kept = {name: value for name, value in os.environ.items() if name not in UNSET_VARIABLES}
    return kept | {"PATH": os.pathsep.join([str(BACKPASS.parent), *os.get_exec_path()])}


@cache
def _write_bytecode() -> None:
    """As pip does for the peers. Else PYTHONDONTWRITEBYTECODE has Python compile Backpass at every start."""
    for folder in ("benchmarks", "compiler", "driver", "grammar", "runtime"):
        compileall.compile_dir(ROOT / folder, quiet=2)


def _figures(rounds: list[Measured], is_peer: bool = False, is_subject: bool = False) -> Figures:
    seconds, peaks, losses = zip(*rounds, strict=True)
    return Figures(list(seconds), is_peer, is_subject, losses[-1], statistics.median(peaks))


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
    fashion = [f"{name}={path}" for name, path in image_files(options.images).items()]
    for model, data in {"digits": [DIGITS], "mlp": fashion}.items():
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
    with tempfile.TemporaryDirectory() as scratch:
        folder, (images, labels) = Path(scratch), load_images(options.images)
        np.savez(fashion := folder / "fashion.npz", x=images, y=labels)  # a generated module reads no IDX file
        for model, data in {"digits": DIGITS, "mlp": fashion}.items():
            print(f"{model}.nn, through each interface", file=sys.stderr)
            source = FOLDER / f"{model}.nn"
            commands = {
                "command": _train(model, [data], folder, "--device", "opencl"),
                "Python": [sys.executable, "-c", PYTHON_CALL, source, data, folder / "run"],
            }
            for target in ("OpenCL", "NumPy"):
                module = folder / f"{model}_on_{target}.py"
                measure([BACKPASS, "compile", source, "--target", target.lower(), "-o", module], folder)
                commands[f"{target} module"] = [sys.executable, module, "--data", data]
            yield Record("interfaces", f"`{model}.nn`", _in_turns(commands, options.rounds, folder))


def script(name: str, launcher: list[object], options: Namespace) -> Iterator[Record]:
    """A benchmark that is a command of its own, with its defaults. What it prints goes into the report."""
    command = [*launcher, sys.executable, "-m", f"benchmarks.{name}"]
    done = subprocess.run(command, cwd=ROOT, env=_environment(), stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise Unavailable(f"`{' '.join(map(str, command))}` failed")
    yield Record(name, name, text=f"```text\n{done.stdout.strip()}\n```")


TIMED_PROCESSES: dict[str, Callable[[Namespace], Iterator[Record]]] = {
    "runs": runs,
    "waiting": waiting,
    "interfaces": interfaces,
    "products": partial(script, "products", []),
    "sweep": partial(script, "sweep", []),
    "streaming": partial(script, "streaming", []),
    "ranks": partial(script, "ranks", ["mpiexec", "-n", "2"]),
}
