"""Reads a text file as runs of characters or words."""

import math
import os
import unicodedata
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import numpy as np

from backpass.base.errors import DataError
from backpass.base.functions import Array
from backpass.data.declared import DeclaredInput, tell
from backpass.runtime.core.labels import ClassNames, Label
from backpass.runtime.core.lazy import Rows, Sliding, sliding_windows
from backpass.runtime.core.tokens import UNKNOWN_WORD, words_in
from backpass.runtime.tables.encoding import Form
from backpass.runtime.tables.sources import TableSource
from backpass.runtime.tables.spelling import counted

CHARACTERS_AT_ONCE = 2**20


def read_text(source: TableSource) -> str:
    """Lines end in one way, and an accent is spelled in one way."""
    if not isinstance(source.data, str | os.PathLike):
        raise DataError("this model reads text, so give it the path of a text file, or arrays")
    if source.sheet or source.given != Form(encoding=source.given.encoding):
        raise DataError(f"{source.data} is read as text, so of a table's form only the encoding can be given")
    advice = "if it is text, name its encoding, as in --encoding windows-1252 or utf-16"
    try:
        text = Path(source.data).read_text(encoding := source.given.encoding or "utf-8")
    except UnicodeError:
        raise DataError(f"{source.data} is not {encoding} text; {advice}") from None
    if "\0" in text:
        raise DataError(f"{source.data} has zero bytes, so it is not {encoding} text; {advice}")
    return unicodedata.normalize("NFC", text.removeprefix("\ufeff"))


def text_rows(
    source: TableSource, inputs: Collection[DeclaredInput], known: ClassNames | None, is_training: bool
) -> tuple[dict[str, Rows], ClassNames]:
    """With the vocabulary, which the text decides if none is known."""
    declared, *others = inputs
    if others:
        raise DataError(f"a text file gives one input, but both '{declared.name}' and '{others[0].name}' read text")
    if not isinstance(length := declared.shape[0], int):
        raise DataError(f"a text cannot decide the length of '{declared.name}'; write it as a number or a const")
    if None not in source.encoded:
        text, unit, name = read_text(source), declared.qualifiers.tokens, str(source.data)
        if not (names := known):
            labels = _vocabulary(text, declared, name)
            names = ClassNames({declared.name: declared.mapping}, unit, labels={declared.mapping: labels})
        tokens = numbered(text, names, name)
        if not known:
            tell(f"{name}: {counted(len(tokens), unit[:-1])}, with a vocabulary of {len(names.vocabulary):,}")
        if unit == "words" and (unknown := np.count_nonzero(tokens == 0)):
            tell(f"{name}: {counted(int(unknown), 'word')} outside the vocabulary, read as {UNKNOWN_WORD}")
        source.encoded[None] = {declared.name: tokens}, names
    (tokens,), names = source.encoded[None][0].values(), source.encoded[None][1]
    if declared.qualifiers.optional and len(tokens) % length and not (is_training and len(tokens) > length):
        tokens = np.append(tokens.astype(np.int32), np.full(-len(tokens) % length, -1, np.int32))
    if len(tokens) < length:
        raise DataError(f"{source.data} has {counted(len(tokens), names.tokens[:-1])}, and one run takes {length:,}")
    if is_training or not (known or declared.classes):  # an open size must see every token
        return {declared.name: sliding_windows(tokens, length, Sliding(len(tokens), length, held_step=length))}, names
    return {declared.name: tokens[: len(tokens) - len(tokens) % length].reshape(-1, length)}, names


def _vocabulary(text: str, declared: DeclaredInput, name: str) -> list[Label]:
    """Sorted. Where there is no room for all the words, it has the commonest."""
    if declared.qualifiers.tokens == "words":
        commonest = Counter(words_in(text)).most_common(declared.classes - 1 if declared.classes else None)
        return [UNKNOWN_WORD, *sorted(word for word, _ in commonest)]
    characters = sorted(set(text))
    if len(characters) > (declared.classes or math.inf):
        raise DataError(
            f"{name} has {len(characters):,} different characters, but the input '{declared.name}' has room for "
            f"{declared.classes}; write class(k) to take their number from the data"
        )
    return [*characters]


def numbered(text: str, names: ClassNames, what: str) -> Array:
    """Each token's place in the vocabulary."""
    places = {str(token): place for place, token in enumerate(names.vocabulary)}
    dtype = np.min_scalar_type(max(len(places) - 1, 0))
    if names.tokens == "words":
        return np.fromiter((places.get(word, 0) for word in words_in(text)), dtype)
    if strangers := set(text) - places.keys():
        first = next(at for at, character in enumerate(text) if character in strangers)
        line = text.count("\n", 0, first) + 1
        raise DataError(f"{what} has {text[first]!r} in line {line:,}, which is not a character that the model learned")
    by_code, tokens = np.zeros(ord(max(places, default=" ")) + 1, dtype), np.empty(len(text), dtype)
    by_code[[ord(character) for character in places]] = list(places.values())
    for first in range(0, len(text), CHARACTERS_AT_ONCE):
        some = slice(first, first + CHARACTERS_AT_ONCE)
        tokens[some] = by_code[np.frombuffer(text[some].encode("utf-32-le", "surrogatepass"), "<u4")]
    return tokens
