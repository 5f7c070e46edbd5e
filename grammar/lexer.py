"""A Pygments lexer for model files. Its rules are those of the TextMate grammar."""

import json
import re
from importlib import resources
from typing import Any

from pygments.lexer import RegexLexer, bygroups
from pygments.token import Comment, Keyword, Name, Number, Operator, String, Text

#: By the start of a TextMate scope; the first that fits counts.
TOKENS = {
    "comment": Comment.Single,
    "string": String,
    "constant.numeric": Number,
    "constant.language": Keyword.Constant,
    "keyword.operator.word": Keyword,
    "keyword.operator": Operator,
    "keyword": Keyword,
    "storage.type": Keyword.Type,
    "storage": Keyword,
    "entity": Name.Function,
    "variable": Name,
    "": Text,
}


def _token(named: dict[str, Any]) -> Any:
    return next(token for scope, token in TOKENS.items() if named.get("name", "").startswith(scope))


def _rule(pattern: dict[str, Any]) -> tuple[str, Any]:
    groups = range(1, re.compile(pattern["match"]).groups + 1)
    tokens = [_token(pattern["captures"].get(str(group), {})) for group in groups]
    return pattern["match"], bygroups(*tokens) if tokens else _token(pattern)  # type: ignore[no-untyped-call]


_GRAMMAR = json.loads((resources.files("backpass.grammar") / "backpass.tmLanguage.json").read_text("utf-8"))


class BackpassLexer(RegexLexer):
    name = "Backpass"
    aliases = ["backpass", "nn"]
    filenames = ["*.nn"]
    tokens = {"root": [*map(_rule, _GRAMMAR["patterns"]), (r"[\s\S]", Text)]}
