"""What follows an input's type: `optional`, `past` or `future`, what it is `from`, and each column of `category`."""

from dataclasses import dataclass, replace

from backpass.compiler.diagnostics import Mistake, did_you_mean
from backpass.compiler.syntax import tree

EXPECTED = 'expected a column, as in from "a", "b" or from -1 or from rest except "id"'
WINDOWS, TOKENS = ("past", "future"), ("characters", "words")


@dataclass(frozen=True)
class Qualifiers:
    optional: bool = False
    columns: tuple[str | int, ...] = ()  # by name or position; with `rest`, those to leave out
    rest: bool = False
    categories: tuple[str | int, ...] = ()
    window: str = ""  # "past" or "future": the rows of a series that its first axis runs over
    tokens: str = ""  # "characters" or "words", of a text


def read_qualifiers(words: list[tree.Name]) -> Qualifiers:
    optional = bool(words) and words[0].text == "optional"
    words = words[optional:]
    window = words[0].text if words and words[0].text in WINDOWS else ""
    return replace(_source(words[bool(window) :]), optional=optional, window=window)


def _source(words: list[tree.Name]) -> Qualifiers:
    if not words:
        return Qualifiers()
    _expect(words[0], "from", "optional", *WINDOWS)
    if words[1:] and words[1].text in TOKENS:
        if words[2:]:
            raise Mistake(f"unexpected '{words[2].text}'", words[2].span)
        return Qualifiers(tokens=words[1].text)
    end = next((at for at, word in enumerate(words) if word.text == "category"), len(words))
    words, categories = words[:end], _columns(words[end:])
    if len(words) < 2 or words[1].text != "rest":
        return Qualifiers(columns=_columns(words), categories=categories)
    if len(words) > 2:
        _expect(words[2], "except", "category")
    return Qualifiers(columns=_columns(words[2:]), rest=True, categories=categories)


def _expect(word: tree.Name, expected: str, *others: str) -> None:
    if word.text != expected:
        hint = "; it goes straight after the type" if word.text in ("optional", *WINDOWS) else None
        raise Mistake(f"unexpected '{word.text}'{hint or did_you_mean(word.text, [expected, *others])}", word.span)


def _columns(words: list[tree.Name]) -> tuple[str | int, ...]:
    """The first word is the one that introduces the list."""
    columns: list[str | int] = []
    remaining = iter(words)
    for before in remaining:
        if columns:
            _expect(before, ",", "category")
        word = next(remaining, before)
        sign, word = (-1, next(remaining, word)) if word.text == "-" else (1, word)
        if word.text.startswith('"') and sign > 0:
            column: str | int = word.span.text[1:-1]  # as written: only the model's own names are normalised
        elif word.text.isdecimal() and len(word.text) < 10:
            column = sign * int(word.text)
        else:
            raise Mistake(EXPECTED + did_you_mean(word.text, TOKENS), word.span)
        if column in columns:
            raise Mistake(f"the column {column!r} is listed twice", word.span)
        columns.append(column)
    return tuple(columns)
