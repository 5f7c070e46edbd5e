"""Cuts a text into characters or words, and puts them together again."""

import re
from collections.abc import Iterable, Iterator

UNKNOWN_WORD = "<unk>"  # which no text gives, since its brackets are tokens of their own
PUNCTUATION = r"!-/:-@\[-`{-~¡«»¿\u2010-\u2027\u3001\u3002"
WORD = re.compile(rf"[^\s{PUNCTUATION}]+(?:['’-][^\s{PUNCTUATION}]+)*|\S|\n")
NO_SPACE_BEFORE, NO_SPACE_AFTER = set("\n.,;:!?)]}»”…"), set("\n([{«“¡¿")


def words_in(text: str) -> Iterator[str]:
    """Each punctuation mark and each line break counts as one."""
    return (found[0] for found in WORD.finditer(text))


def joined(tokens: Iterable[str], unit: str) -> str:
    if unit == "characters":
        return "".join(tokens)
    parts = ["\n"]
    for word in tokens:
        parts += [word] if word in NO_SPACE_BEFORE or parts[-1] in NO_SPACE_AFTER else [" ", word]
    return "".join(parts[1:])
