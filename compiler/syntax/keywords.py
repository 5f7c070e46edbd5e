"""Words that are keywords only by their position, so that they stay free as names."""

from collections import deque
from collections.abc import Iterator

from lark import Token

EXPRESSION_STARTS = {"NAME", "NUMBER", "STRING", "LPAR", "LSQB", "PLUS", "MINUS", "NOT"}
#: Each is a keyword where a statement may start and an expression follows. Its terminal is declared in the grammar.
OPENING = {"if": "_IF", "scan": "_SCAN", "yield": "_YIELD", "assert": "_ASSERT"}
BEFORE_STATEMENT = {"_NEWLINE", "LBRACE", "_ELSE"}


def with_keywords(stream: Iterator[Token]) -> Iterator[Token]:
    """Gives those words their own terminals, and lets `else` stand on the line after its `}`."""
    waiting: deque[Token] = deque()

    def ahead(distance: int) -> Token:
        while len(waiting) <= distance and (following := next(stream, None)):
            waiting.append(following)
        return waiting[distance] if distance < len(waiting) else Token("$END", "")

    def is_else(distance: int) -> bool:
        return ahead(distance) == "else" and ahead(distance + 1) in ("{", "if")

    before = "_NEWLINE"
    while ahead(0):
        if before == "RBRACE" and ahead(0).type == "_NEWLINE" and is_else(1):
            waiting.popleft()
        token = ahead(0)
        if before == "RBRACE" and is_else(0):
            token = token.update("_ELSE")
        elif before in BEFORE_STATEMENT and token in OPENING and ahead(1).type in EXPRESSION_STARTS:
            token = token.update(OPENING[token])
        waiting.popleft()
        before = token.type
        yield token
