"""Runs the grammar, and explains what it rejects."""

import io
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import lark
from lark import Lark, Token, UnexpectedCharacters, UnexpectedToken
from lark.lark import PostLex

from backpass import grammar
from backpass.base.disk_cache import T, remembered, text_digest
from backpass.compiler import limits
from backpass.compiler.diagnostics import MAX_ERRORS, Mistake, Source, Span, compile_error
from backpass.compiler.syntax import tree
from backpass.compiler.syntax.builder import MISPLACED, TreeBuilder
from backpass.compiler.syntax.keywords import with_keywords

CLOSERS = {"(": ")", "[": "]", "{": "}"}
RESERVED = {"def", "for", "in", "return", "and", "or", "not", "minimize"}
CHARACTER_HINTS = {
    ";": "write one statement on each line",
    "&": "write 'and'",
    "|": "write 'or'",
    "!": "write 'not'",
    "\\": "a line goes on only inside ( ) or [ ]",
    "'": "write transpose(x) for a transpose, and double quotes around text",
    "\N{MINUS SIGN}": "write '-'",
    "\N{EN DASH}": "write '-'",
    "\N{MULTIPLICATION SIGN}": "write '*'",
    "\N{SUPERSCRIPT TWO}": "write '^2'",
}


class _Rejected(Exception):
    def __init__(self, message: str, start: int, end: int) -> None:
        self.message, self.start, self.end = message, start, end


def _bad_character(character: str, position: int) -> _Rejected:
    shown = repr(character)
    if not character.isascii():
        shown += f" ({unicodedata.name(character, 'unnamed').lower()})"
    hint = f"; {CHARACTER_HINTS[character]}" if character in CHARACTER_HINTS else ""
    return _Rejected(f"unexpected character {shown}{hint}", position, position + 1)


def _at(token: Token, message: str) -> _Rejected:
    return _Rejected(message, token.start_pos or 0, token.end_pos or 0)


class Tokens(PostLex):
    """Lets a line go on inside ( and [, holds names to Python's rules, and finds the keywords that are not reserved."""

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        return with_keywords(self._lines(stream))

    def _lines(self, stream: Iterator[Token]) -> Iterator[Token]:
        depth = blocks = 0
        for token in stream:
            if token.type in ("NAME", "MEMBER"):
                for offset, character in enumerate(token):
                    so_far = character if offset == 0 else "_" + character
                    if character != "." and not so_far.isidentifier():
                        raise _bad_character(character, (token.start_pos or 0) + offset)
            depth += (token in ("(", "[")) - (token in (")", "]"))
            blocks += (token == "{") - (token == "}")
            if depth + blocks > limits.NESTED_BRACKETS:
                raise _at(token, f"brackets and blocks may nest at most {limits.NESTED_BRACKETS} deep")
            if depth <= 0 or token.type != "_NEWLINE":
                yield token


def _made_once(file: str, make: Callable[[str], T]) -> T:
    """What `make` gives for a file of the grammar's folder. Making it takes longer than checking a model."""
    key = (file, lark.__version__, text_digest("backpass.grammar", "backpass.compiler"))
    return remembered("syntax", key, lambda: make(Path(grammar.__file__).with_name(file).read_text("utf-8")))


@cache
def _parser() -> Lark:
    return Lark.load(io.BytesIO(_made_once("backpass.lark", _parser_tables)))


def _parser_tables(rules: str) -> bytes:
    tables = io.BytesIO()
    # The basic lexer reads a whole word before it asks whether it is a keyword, so `a order` is never `a or der`.
    Lark(
        rules,
        parser="lalr",
        lexer="basic",
        postlex=Tokens(),
        start=["program", "expression"],
        propagate_positions=True,
    ).save(tables)
    return tables.getvalue()


def _unclosed_bracket(text: str, token: Token) -> Token | None:
    """The bracket to blame for an error at `token`: one opened before it that nothing ever closes."""
    opened: list[Token] = []
    try:
        for current in _parser().lex(text):
            if current in CLOSERS:
                opened.append(current)
            elif opened and current in CLOSERS.values():
                if current != CLOSERS[opened[-1]]:
                    break
                opened.pop()
    except (UnexpectedCharacters, _Rejected):
        return None
    if token.type == "$END":
        return opened[-1] if opened else None
    before = [bracket for bracket in opened if bracket != "{" and (bracket.start_pos or 0) < (token.start_pos or 0)]
    return before[-1] if before else None


def _explain(text: str, error: UnexpectedToken) -> _Rejected:
    token, expected = error.token, error.expected
    if bracket := _unclosed_bracket(text, token):
        return _at(bracket, f"this '{bracket}' is never closed")
    if token.type in ("$END", "_NEWLINE"):
        end = len(text.rstrip()) if token.type == "$END" else token.start_pos
        wanted = "an expression" if "NUMBER" in expected else "a name" if expected == {"NAME"} else ""
        wanted = wanted or ("'=' and a value" if "EQUALS" in expected else "'{'" if "LBRACE" in expected else "more")
        return _Rejected(f"the line ends too soon; expected {wanted}", end, end + 1)
    if token.type == "COMPARE" and "AND" in expected:
        return _at(token, "comparisons do not chain; join two with 'and'")
    if token in RESERVED and "NAME" in expected:
        return _at(token, f"unexpected '{token}': it is a reserved word")
    if "NUMBER" in expected:
        return _at(token, f"unexpected '{token}'; expected an expression")
    if token == "if":
        return _at(token, "'if' only starts a statement; to choose between values, write where(condition, a, b)")
    if token in MISPLACED:
        return _at(token, MISPLACED[token])
    if token.type in ("NAME", "NUMBER", "STRING") and "TIMES" in expected:
        return _at(token, f"unexpected '{token}'; is an operator or a comma missing before it?")
    if token == "=" and "COMPARE" in expected:
        return _at(token, "unexpected '='; write '==' to compare")
    if token == "}" and "TILDE" in expected:
        return _at(token, "unexpected '}'; expected '=' and a value")
    if "LBRACE" in expected and "EQUALS" not in expected:
        return _at(token, f"unexpected '{token}'; expected '{{'")
    return _at(token, f"unexpected '{token}'")


def _read(text: str, start: str) -> Any:
    try:
        return _parser().parse(text, start=start)
    except UnexpectedCharacters as error:
        raise _bad_character(error.char, error.pos_in_stream or 0) from None
    except UnexpectedToken as error:
        raise _explain(text, error) from None


def _parse(source: Source, start: str) -> Any:
    if len(source.text) > limits.SOURCE_CHARACTERS:
        message = f"the source is longer than the limit of {limits.SOURCE_CHARACTERS:,} characters"
        raise compile_error([Mistake(message, Span(source, 0, 1))])
    builder, text = TreeBuilder(source), source.text
    # Each further error costs another reading of the whole text.
    for _ in range(min(MAX_ERRORS, limits.SOURCE_CHARACTERS // (len(text) + 1) or 1)):
        try:
            result = builder.transform(_read(text, start))
            break
        except _Rejected as rejected:
            span = Span(source, rejected.start, rejected.end)
            builder.mistakes.append(Mistake(rejected.message, span))
            # Look for more without this line, unless the lines around it depend on its brackets.
            first, line = source.line_starts[span.line - 1], source.lines[span.line - 1]
            balanced = all(line.count(opener) == line.count(closer) for opener, closer in CLOSERS.items())
            blanked = text[:first] + " " * len(line) + text[first + len(line) :]
            if not balanced or blanked == text:
                break
            text = blanked
    if builder.mistakes:
        raise compile_error(sorted(builder.mistakes, key=lambda mistake: mistake.span.start if mistake.span else 0))
    return result


def parse_program(source: Source) -> list[tree.Statement]:
    statements: list[tree.Statement] = _parse(source, "program")
    return statements


def parse_expression(source: Source) -> tree.Expression:
    expression: tree.Expression = _parse(source, "expression")
    return expression


@cache
def parse_prelude() -> list[tree.Statement]:
    return _made_once("prelude.nn", lambda text: parse_program(Source("prelude.nn", text, is_prelude=True)))
