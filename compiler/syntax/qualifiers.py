"""What follows an input's type: `optional`, the columns of a table that it is `from`, and which are a `category`."""

from dataclasses import dataclass

from backpass.compiler.diagnostics import Mistake, did_you_mean
from backpass.compiler.syntax import tree

EXPECTED = 'expected a column, as in from "a", "b" or from -1 or from rest except "id"'


@dataclass(frozen=True)
class Qualifiers:
    optional: bool
    columns: tuple[str | int, ...] = ()  # by name or position; with `rest`, those to leave out
    rest: bool = False
    categories: tuple[str | int, ...] = ()


def read_qualifiers(words: list[tree.Name]) -> Qualifiers:
    optional = bool(words) and words[0].text == "optional"
    words = words[optional:]
    if not words:
        return Qualifiers(optional)
    _expect(words[0], "from", "optional")
    end = next((at for at, word in enumerate(words) if word.text == "category"), len(words))
    words, categories = words[:end], _columns(words[end:])
    if len(words) < 2 or words[1].text != "rest":
        return Qualifiers(optional, _columns(words), categories=categories)
    if len(words) > 2:
        _expect(words[2], "except", "category")
    return Qualifiers(optional, _columns(words[2:]), True, categories)


def _expect(word: tree.Name, expected: str, *others: str) -> None:
    if word.text != expected:
        hint = "; it goes straight after the type" if word.text == "optional" else None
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
            raise Mistake(EXPECTED, word.span)
        if column in columns:
            raise Mistake(f"the column {column!r} is listed twice", word.span)
        columns.append(column)
    return tuple(columns)
