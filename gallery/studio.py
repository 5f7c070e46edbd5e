"""What an entry works with: it trains through the command line, and notes its figures and pictures."""

import shlex
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

import backpass
from backpass.datasets.fashion import paths as fashion_paths
from gallery.datasets import read_fashion

BUILD, PICTURES = Path("build/gallery"), Path("docs/gallery")


@dataclass
class Studio:
    name: str
    images: Path
    text: Path | None
    device: str
    reuse: bool
    runs: list[dict] = field(default_factory=list)
    figures: list[dict] = field(default_factory=list)
    pictures: list[dict] = field(default_factory=list)
    passages: list[dict] = field(default_factory=list)

    @cached_property
    def fashion(self) -> dict[str, np.ndarray]:
        return read_fashion(self.images, "train")

    @cached_property
    def fashion_test(self) -> dict[str, np.ndarray]:
        return read_fashion(self.images, "t10k")

    def train(self, example: str, data: dict | Path, *options: str, label: str = "") -> backpass.Model:
        """`label` tells apart several runs of one example."""
        saved = BUILD / f"{example}{label and '-'}{label}.safetensors"
        self._run("train", example, data, saved, *options, "--force")
        return backpass.load(saved, device=self.device)

    def run_fixed(self, example: str, data: dict) -> dict[str, np.ndarray]:
        """The outputs of a model that has nothing to learn."""
        self._run("predict", example, data, outputs := BUILD / f"{example}.outputs.npz")
        return dict(np.load(outputs))

    def _run(self, action: str, example: str, data: dict | Path, output: Path, *options: str) -> None:
        """Runs and times the command that the page will show."""
        stem = BUILD / output.name.partition(".")[0]
        sources = [str(data)] if isinstance(data, Path) else self._sources(data, stem.with_suffix(".npz"))
        command = ["backpass", action, f"examples/{example}.nn", *options, "--device", self.device]
        command += ["-o", str(output), "--data", *sources]
        timing = stem.with_suffix(".seconds")
        if not (self.reuse and timing.exists() and output.exists()):
            timing.unlink(missing_ok=True)
            start = time.perf_counter()
            finished = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
            if finished.returncode:
                raise SystemExit(f"error: `{shlex.join(command)}` failed:\n{finished.stderr[-2000:]}")
            timing.write_text(str(time.perf_counter() - start))
        self.runs.append({"example": example, "command": shlex.join(command), "seconds": float(timing.read_text())})

    def _sources(self, data: dict, path: Path) -> list[str]:
        """Arguments for --data. Fashion-MNIST's own arrays are read where they are; the rest go to `path`."""
        public = fashion_paths(self.images, "train")
        loaded = vars(self).get("fashion", {})  # an entry that has not read the images does not need them
        sources = {name: f"{name}={public[name]}" for name in data if data[name] is loaded.get(name)}
        if made := {name: rows for name, rows in data.items() if name not in sources}:
            np.savez(path, **made)
        return [*sources.values(), *[str(path)] * bool(made)]

    def figure(self, what: str, value: float | str, target: str = "", met: bool = True) -> None:
        shown = value if isinstance(value, str) else f"{value:.4g}"
        self.figures.append({"what": what, "value": shown, "target": target, "met": bool(met)})

    def at_least(self, what: str, value: float, bound: float) -> None:
        self.figure(what, value, f"at least {bound:g}", value >= bound)

    def at_most(self, what: str, value: float, bound: float) -> None:
        self.figure(what, value, f"at most {bound:g}", value <= bound)

    def passage(self, caption: str, text: str) -> None:
        self.passages.append({"caption": caption, "text": text})

    def picture(self, caption: str) -> Path:
        """Where to write the entry's next picture."""
        path = PICTURES / f"{self.name}{f'-{len(self.pictures) + 1}' if self.pictures else ''}.png"
        self.pictures.append({"caption": caption, "file": path.name})
        return path
