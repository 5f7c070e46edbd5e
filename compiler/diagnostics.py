"""Places in the source, and messages that point at them."""

import unicodedata
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from backpass.base.errors import CompileError, closest

MAX_ERRORS = 20
EXCERPT_WIDTH = 160


@dataclass(frozen=True, eq=False)
class Source:
    name: str
    text: str
    is_prelude: bool = False

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def line_starts(self) -> list[int]:
        starts = [0]
        for line in self.lines[:-1]:
            starts.append(starts[-1] + len(line) + 1)
        return starts


@dataclass(frozen=True)
class Span:
    source: Source
    start: int
    end: int

    @property
    def line(self) -> int:
        return bisect_right(self.source.line_starts, self.start)

    @property
    def column(self) -> int:
        return self.start - self.source.line_starts[self.line - 1] + 1

    @property
    def line_text(self) -> str:
        return printable(self.source.lines[self.line - 1])

    @property
    def text(self) -> str:
        """The spanned source, on one line and short enough to quote."""
        text = printable(" ".join(self.source.text[self.start : self.end].split()))
        return text if len(text) <= 60 else text[:57] + "..."

    def render(self, severity: str, message: str) -> str:
        skipped = max(0, self.column - EXCERPT_WIDTH + 40)
        excerpt = self.line_text[skipped : skipped + EXCERPT_WIDTH]
        before, rest = excerpt[: self.column - 1 - skipped], excerpt[self.column - 1 - skipped :]
        caret = " " * _width(before) + "^" + "~" * (_width(rest[: self.end - self.start]) - 1)
        return f"{self.source.name}:{self.line}:{self.column}: {severity}: {message}\n    {excerpt}\n    {caret}"


Note = tuple[Span, str]


class Mistake(Exception):
    """One error in a model. Code that does not know the place leaves it for a caller to fill in."""

    def __init__(self, message: str, span: Span | None = None, notes: Sequence[Note] = ()) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.notes = list(notes)

    def render(self) -> str:
        assert self.span is not None, self.message
        notes = (span.render("note", note) for span, note in self.notes if span != self.span)
        return "\n".join([self.span.render("error", self.message), *notes])


def compile_error(mistakes: Iterable[Mistake]) -> CompileError:
    """One error that reports them all; a mistake in a loop or a `def` is met many times and shown once."""
    by_place: dict[Span | None, Mistake] = {}
    for mistake in mistakes:
        by_place.setdefault(mistake.span, mistake)
    return CompileError("\n".join(mistake.render() for mistake in list(by_place.values())[:MAX_ERRORS]))


def did_you_mean(word: str, candidates: Iterable[str]) -> str:
    """A suggestion to append to a message, or nothing."""
    close = closest(word, candidates)
    return f"; did you mean '{close}'?" if close else ""


def printable(text: str) -> str:
    """Text that cannot end a comment or steer a terminal, with each character still in its column."""
    return "".join(character if character.isprintable() else " " for character in text)


def _width(text: str) -> int:
    return sum(0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1 for c in text)
