"""The public data sets, read from the paths given."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np

from backpass.datasets import fashion

CLOTHES = ["T-shirt", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "ankle boot"]


def read_fashion(folder: Path, part: str) -> dict[str, np.ndarray]:
    if missing := [path for path in fashion.paths(folder, part).values() if not path.is_file()]:
        raise SystemExit(f"error: {missing[0]} is missing. Run `backpass new mlp --download`, or pass --images FOLDER.")
    return fashion.read(folder, part)


def read_text(path: Path | None) -> str:
    """A text file, or else the King James text as Debian's `bible` prints it."""
    if path:
        text = path.read_text(encoding="utf-8")
    elif shutil.which("bible"):
        verses = subprocess.run(["bible", "-f", "gen1:1-rev22:21"], capture_output=True, text=True, check=True).stdout
        text = re.sub(r"^\S+", "", verses, flags=re.MULTILINE)  # each line starts with its reference
    else:
        raise SystemExit("error: word2vec needs the King James text. Run `apt install bible-kjv`, or pass --text FILE.")
    return text
