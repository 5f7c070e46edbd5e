"""Commands that are printed for the user to run."""

import re
import shlex
import sys
from collections.abc import Iterable


def command_line(words: Iterable[str]) -> str:
    if sys.platform == "win32":  # cmd knows no single quotes, and no file's name holds a double one
        return " ".join(word if re.fullmatch(r"[\w.:=/\\-]+", word) else f'"{word}"' for word in words)
    return shlex.join(words)
