"""The lexer takes its rules from the TextMate grammar, so these test both."""

import re
from importlib import resources

import pytest
from example_cases import EXAMPLES
from lark import Lark
from lark.lexer import PatternStr
from pygments.lexers import get_lexer_by_name, get_lexer_for_filename
from pygments.token import Comment, Keyword, Name, Number, Operator, String

from backpass.compiler.elaborate.statements import KINDS
from backpass.compiler.syntax.builder import DECLARATIONS
from backpass.compiler.syntax.parser import Tokens
from backpass.grammar.lexer import BackpassLexer

GRAMMAR = resources.files("backpass.grammar")
PARSER = Lark(
    (GRAMMAR / "backpass.lark").read_text("utf-8"), start="program", parser="lalr", lexer="basic", postlex=Tokens()
)
RESERVED = {
    t.pattern.value for t in PARSER.terminals if isinstance(t.pattern, PatternStr) and t.pattern.value.isalpha()
}
BY_POSITION = {*DECLARATIONS, *KINDS, "shared", "energy", "train", "optional", "from", "rest", "except"}
BY_POSITION |= {"past", "future", "characters", "words"}
BY_POSITION |= {"if", "else"}
EVERY_KEYWORD = """const n = 2
input x: real[n] from rest except "id"
input y: class(2) optional from -1
input letters: class(3)[4] from characters
input text: class(3)[4] from words
input before: real[2] past from "a"
input after: real[2] future from "a"
param w: real[n] = 0
shared def f(a) { state s: binary = 0
  return a }
energy e(v: binary[n]) { return -w @ v }
for i in [1] { z = not y and y or y }
if n > 2 { k = 1 } else if (n) { k = n // 2 }
else { k = n % 2 }
output p = f(x)
metric m = z
train first { minimize sum(w * x) }
"""


def words(source, kind):
    return [text for token, text in BackpassLexer().get_tokens(source) if token in kind]


def test_every_keyword_is_one(build_reference):
    build_reference(EVERY_KEYWORD)
    assert "minimize" in RESERVED and set(words(EVERY_KEYWORD, Keyword)) == RESERVED | BY_POSITION


@pytest.mark.parametrize("word", sorted(BY_POSITION))
def test_a_word_that_is_not_reserved_may_be_a_name(word, build_reference):
    source = f"{word} = 1\noutput z = {word} + 2 * {word}\nfor_{word} = z and {word} or z"
    build_reference(source)
    assert words(source, Keyword) == ["output", "and", "or"]


def test_tokens_are_the_parsers_in_every_example():
    kinds = {"NUMBER": Number, "STRING": String}
    kinds |= dict.fromkeys(["PLUS", "MINUS", "TIMES", "POWER", "COMPARE", "TILDE", "EQUALS"], Operator)
    for path in [*EXAMPLES.glob("*.nn"), GRAMMAR / "prelude.nn"]:
        source = path.read_text("utf-8")
        found = {start: (token, text) for start, token, text in BackpassLexer().get_tokens_unprocessed(source)}
        assert "".join(text for _, text in found.values()) == source
        assert words(source, Comment) == re.findall("#.*", source)
        for token in PARSER.parse_interactive(source).iter_parse():
            if token.type in kinds or token in RESERVED:
                assert found[token.start_pos] == (kinds.get(token.type, Keyword), token), (path, token)
            elif token.type == "NAME" and token not in {*BY_POSITION, "true", "false", "training"}:
                assert found[token.start_pos][0] in Name, (path, token)


def test_pygments_finds_the_lexer():
    assert type(get_lexer_by_name("backpass")) is type(get_lexer_for_filename("mlp.nn")) is BackpassLexer
