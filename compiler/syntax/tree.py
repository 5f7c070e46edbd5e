"""The syntax tree."""

from collections.abc import Iterator
from dataclasses import dataclass, is_dataclass
from itertools import takewhile

from backpass.compiler.diagnostics import Span


@dataclass(frozen=True, eq=False)
class Expression:
    span: Span


@dataclass(frozen=True, eq=False)
class Name(Expression):
    """A name, with dots if it is a path to a parameter (`h.W`)."""

    text: str


@dataclass(frozen=True, eq=False)
class Number(Expression):
    value: float


@dataclass(frozen=True, eq=False)
class Text(Expression):
    text: str


@dataclass(frozen=True, eq=False)
class List(Expression):
    items: list[Expression]


@dataclass(frozen=True, eq=False)
class Operation(Expression):
    operator: str
    operands: list[Expression]
    operator_span: Span


@dataclass(frozen=True, eq=False)
class Argument:
    keyword: Name | None
    value: Expression


@dataclass(frozen=True, eq=False)
class Call(Expression):
    function: Name
    arguments: list[Argument]


@dataclass(frozen=True, eq=False)
class Slice(Expression):
    bounds: list[Expression | None]


@dataclass(frozen=True, eq=False)
class Index(Expression):
    value: Expression
    subscripts: list[Expression]


@dataclass(frozen=True, eq=False)
class Member(Expression):
    value: Expression
    member: Name


@dataclass(frozen=True, eq=False)
class Type:
    span: Span
    kind: Name
    classes: Expression | None
    sizes: list[Expression]


@dataclass(frozen=True, eq=False)
class Statement:
    span: Span


@dataclass(frozen=True, eq=False)
class Declaration(Statement):
    """`const`, `input`, `param`, `state`, `output` or `metric`; with no keyword, a plain value or a draw."""

    keyword: Name | None
    name: Name
    type: Type | None
    qualifiers: list[Name]
    drawn: bool
    value: Expression | None


@dataclass(frozen=True, eq=False)
class Unpacking(Statement):
    """`a, b = f(x)`, or `a, b = b, a`."""

    names: list[Name]
    values: list[Expression]


@dataclass(frozen=True, eq=False)
class Update(Statement):
    target: Name
    value: Expression


@dataclass(frozen=True, eq=False)
class Function(Statement):
    name: Name
    shared: bool
    parameters: list[tuple[Name, Expression | None]]
    body: list[Statement]


@dataclass(frozen=True, eq=False)
class Energy(Statement):
    name: Name
    units: list[tuple[Name, Type]]
    body: list[Statement]


@dataclass(frozen=True, eq=False)
class Stage(Statement):
    name: Name
    body: list[Statement]


@dataclass(frozen=True, eq=False)
class Loop(Statement):
    variable: Name
    values: Expression
    body: list[Statement]


@dataclass(frozen=True, eq=False)
class Scan(Statement):
    names: list[Name]
    values: list[Expression]
    body: list[Statement]


@dataclass(frozen=True, eq=False)
class Yield(Statement):
    binding: Declaration


@dataclass(frozen=True, eq=False)
class Branch(Statement):
    condition: Expression
    body: list[Statement]
    otherwise: list[Statement]


@dataclass(frozen=True, eq=False)
class Assertion(Statement):
    condition: Expression
    message: str | None


@dataclass(frozen=True, eq=False)
class Return(Statement):
    values: list[Expression]


@dataclass(frozen=True, eq=False)
class Minimize(Statement):
    value: Expression


def tree_text(item: object, depth: int = 0) -> str:
    """The tree with one node on each line, for `--emit`."""
    indent = "  " * depth
    if isinstance(item, list | tuple):
        return "".join(tree_text(child, depth) for child in item)
    if isinstance(item, Name | Number | Text) or (isinstance(item, Expression) and depth > 40):
        return f"{indent}{item.span.text}\n"
    if not is_dataclass(item) or isinstance(item, Span):
        return f"{indent}{item}\n" if isinstance(item, str) else ""
    return f"{indent}{type(item).__name__}\n" + tree_text(list(vars(item).values()), depth + 1)


def bound_names(statements: list[Statement], with_yields: bool = True) -> Iterator[Name]:
    """The names that these statements may give a value. What a scan among them yields counts in any case."""
    for statement in statements:
        match statement:
            case Loop():
                yield from bound_names(statement.body, with_yields)
            case Scan():
                yield from bound_names(statement.body)
            case Yield() if with_yields:
                yield statement.binding.name
            case Branch():
                yield from bound_names(statement.body + statement.otherwise, with_yields)
            case Unpacking():
                yield from statement.names
            case Declaration() | Energy() | Function():
                yield statement.name


def always_returns(statements: list[Statement]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, Branch):
        return always_returns(last.body) and always_returns(last.otherwise)
    return isinstance(last, Return)


def sure_calls(statements: list[Statement]) -> Iterator[str]:
    """The name in each call that these statements make whatever the constants are: in no block, and before any `if`."""
    waiting: list[object] = list(takewhile(lambda statement: not isinstance(statement, Branch), statements))
    while waiting:
        item = waiting.pop()
        if isinstance(item, Call):
            yield item.function.text
        if isinstance(item, list):
            waiting += item
        elif isinstance(item, Expression | Argument | Declaration | Unpacking | Update | Return):
            waiting += vars(item).values()
