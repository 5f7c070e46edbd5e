"""Turns Lark's tree into ours. Each method is named after a rule of the grammar."""

import unicodedata
from typing import Any

from lark import Token, v_args
from lark.tree import Meta
from lark.visitors import Transformer_NonRecursive

from backpass.compiler.diagnostics import Mistake, Source, Span, did_you_mean
from backpass.compiler.syntax import tree

DECLARATIONS = ("const", "input", "param", "state", "output", "metric")
MISPLACED = {
    "if": "'if' needs a condition, as in if n > 1 { ... }",
    "else": "'else' stands only after the '}' of an 'if', and before '{' or 'if'",
    "scan": "'scan' needs a name and an array, as in scan x in xs { ... }",
    "elif": "there is no 'elif'; write 'else if'",
}


@v_args(meta=True)
class TreeBuilder(Transformer_NonRecursive[Token, Any]):
    def __init__(self, source: Source) -> None:
        super().__init__(visit_tokens=False)
        self.source = source
        self.mistakes: list[Mistake] = []

    def _span(self, place: Meta | Token) -> Span:
        return Span(self.source, place.start_pos or 0, place.end_pos or 0)

    def _name(self, token: Token) -> tree.Name:
        return tree.Name(self._span(token), unicodedata.normalize("NFKC", str(token)))

    def _keyword(self, token: Token, *allowed: str) -> tree.Name:
        if token in MISPLACED:
            self.mistakes.append(Mistake(MISPLACED[token], self._span(token)))
        elif token not in allowed:
            expected = " or ".join(f"'{word}'" for word in allowed)
            hint = did_you_mean(token, allowed) or f"; expected {expected}"
            self.mistakes.append(Mistake(f"'{token}' cannot start this statement{hint}", self._span(token)))
        return self._name(token)

    def _children(self, _: Meta, children: list[Any]) -> list[Any]:
        return children

    program = block = parameters = units = items = arguments = values = _children

    def expression(self, _: Meta, children: list[Any]) -> Any:
        return children[0]

    def declaration(self, meta: Meta, children: list[Any]) -> tree.Declaration:
        keyword, name, declared, qualifiers, sign, value = children
        return tree.Declaration(
            self._span(meta),
            self._keyword(keyword, *DECLARATIONS),
            self._name(name),
            declared,
            qualifiers,
            sign == "~",
            value,
        )

    def qualifiers(self, _: Meta, children: list[Token]) -> list[tree.Name]:
        return [self._name(token) for token in children]

    def binding(self, meta: Meta, children: list[Any]) -> tree.Declaration:
        name, declared, sign, value = children
        return tree.Declaration(self._span(meta), None, self._name(name), declared, [], sign == "~", value)

    def unpacking(self, meta: Meta, children: list[Any]) -> tree.Unpacking:
        return tree.Unpacking(self._span(meta), [self._name(name) for name in children[:-1]], children[-1])

    def update(self, meta: Meta, children: list[Any]) -> tree.Update:
        return tree.Update(self._span(meta), *children)

    def function(self, meta: Meta, children: list[Any]) -> tree.Function:
        modifier, name, parameters, body = children
        if modifier:
            self._keyword(modifier, "shared")
        return tree.Function(self._span(meta), self._name(name), bool(modifier), parameters, body)

    def energy(self, meta: Meta, children: list[Any]) -> tree.Energy:
        keyword, name, units, body = children
        self._keyword(keyword, "energy")
        return tree.Energy(self._span(meta), self._name(name), units, body)

    def stage(self, meta: Meta, children: list[Any]) -> tree.Stage:
        keyword, name, body = children
        self._keyword(keyword, "train")
        return tree.Stage(self._span(meta), self._name(name or keyword), body)

    def loop(self, meta: Meta, children: list[Any]) -> tree.Loop:
        variable, values, body = children
        return tree.Loop(self._span(meta), self._name(variable), values, body)

    def scan(self, meta: Meta, children: list[Any]) -> tree.Scan:
        *names, values, body = children
        return tree.Scan(self._span(meta), [self._name(name) for name in names], values, body)

    def yielding(self, meta: Meta, children: list[Any]) -> tree.Yield:
        return tree.Yield(self._span(meta), children[0])

    def branch(self, meta: Meta, children: list[Any]) -> tree.Branch:
        condition, body, otherwise = children
        otherwise = [otherwise] if isinstance(otherwise, tree.Branch) else otherwise or []
        return tree.Branch(self._span(meta), condition, body, otherwise)

    def assertion(self, meta: Meta, children: list[Any]) -> tree.Assertion:
        condition, message = children
        return tree.Assertion(self._span(meta), condition, message and message[1:-1])

    def result(self, meta: Meta, children: list[Any]) -> tree.Return:
        return tree.Return(self._span(meta), children[0])

    def minimize(self, meta: Meta, children: list[Any]) -> tree.Minimize:
        return tree.Minimize(self._span(meta), children[0])

    def annotation(self, meta: Meta, children: list[Any]) -> tree.Type:
        kind, classes, sizes = children
        return tree.Type(self._span(meta), self._name(kind), classes, sizes or [])

    def parameter(self, _: Meta, children: list[Any]) -> tuple[tree.Name, Any]:
        return self._name(children[0]), children[-1]

    unit = parameter

    def path(self, meta: Meta, children: list[Token]) -> tree.Name:
        return tree.Name(self._span(meta), "".join(self._name(token).text for token in children))

    name = path

    def binary(self, meta: Meta, children: list[Any]) -> tree.Operation:
        left, operator, right = children
        return tree.Operation(self._span(meta), str(operator), [left, right], self._span(operator))

    def unary(self, meta: Meta, children: list[Any]) -> tree.Operation:
        operator, operand = children
        return tree.Operation(self._span(meta), str(operator), [operand], self._span(operator))

    def call(self, meta: Meta, children: list[Any]) -> tree.Call:
        return tree.Call(self._span(meta), self._name(children[0]), children[1])

    def argument(self, _: Meta, children: list[Any]) -> tree.Argument:
        return tree.Argument(self._name(children[0]) if len(children) > 1 else None, children[-1])

    def index(self, meta: Meta, children: list[Any]) -> tree.Index:
        return tree.Index(self._span(meta), children[0], children[1:])

    def slice(self, meta: Meta, children: list[Any]) -> tree.Slice:
        return tree.Slice(self._span(meta), children)

    def member(self, meta: Meta, children: list[Any]) -> tree.Expression:
        value, member = children[0], self._name(children[1])
        if isinstance(value, tree.Name):
            return tree.Name(self._span(meta), value.text + member.text)
        return tree.Member(self._span(meta), value, tree.Name(member.span, member.text[1:]))

    def number(self, meta: Meta, children: list[Token]) -> tree.Number:
        return tree.Number(self._span(meta), float(children[0]))

    def text(self, meta: Meta, children: list[Token]) -> tree.Text:
        return tree.Text(self._span(meta), children[0][1:-1])

    def literal(self, meta: Meta, children: list[Any]) -> tree.List:
        return tree.List(self._span(meta), children[0])
