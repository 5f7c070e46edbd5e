"""Runs statements: binds names, declares parameters, unrolls loops and inlines calls."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from backpass.compiler.diagnostics import MAX_ERRORS, Mistake, Span, did_you_mean, printable
from backpass.compiler.elaborate import checks, distributions
from backpass.compiler.elaborate.calls import call_builtin, match_arguments
from backpass.compiler.elaborate.expressions import Expressions, TooLarge
from backpass.compiler.elaborate.indexing import subscript
from backpass.compiler.elaborate.messages import filled_in
from backpass.compiler.elaborate.scope import (
    AlreadyReported,
    Arguments,
    Closure,
    Failed,
    Frame,
    Namespace,
    Scope,
    Value,
)
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Blank, Variable, constant, switch
from backpass.compiler.ir.movement import broadcast
from backpass.compiler.ir.node import BINARY, REAL, Kind, Node, Shape, class_of, stamp, type_text
from backpass.compiler.ir.program import Kept, StateUpdate
from backpass.compiler.passes.fold import overflows
from backpass.compiler.syntax import tree

V = TypeVar("V")
KINDS = ("real", "binary", "class")


class Statements(Expressions):
    """The statements that may stand anywhere."""

    def __init__(self) -> None:
        super().__init__()
        self.mistakes: list[Mistake] = []

    def run_all(self, statements: list[tree.Statement]) -> None:
        """Runs statements outside any call, and goes on after a mistake so that one run reports several."""
        for statement in statements:
            depth = len(self.frames)
            try:
                self.run(statement)
            except TooLarge:
                raise
            except (Mistake, AlreadyReported, RecursionError) as error:
                del self.frames[depth:]
                if isinstance(error, RecursionError):
                    error = Mistake("this statement nests too deeply; split it into several", statement.span)
                if isinstance(error, Mistake):
                    self.mistakes.append(error)
                if len(self.mistakes) >= MAX_ERRORS:
                    return
                self.fail(statement)

    def fail(self, statement: tree.Statement) -> None:
        scope = self.frame.scope
        scope.values |= {
            name.text: Failed() for name in tree.bound_names([statement]) if name.text not in scope.declared
        }

    def run(self, statement: tree.Statement) -> None:
        self.frame.target = None
        with self.at(statement.span):
            match statement:
                case tree.Declaration():
                    self.frame.target = statement.name.text
                    self.declare(statement)
                case tree.Unpacking():
                    self._unpack(statement)
                case tree.Branch():
                    for inner in self.chosen(statement):
                        self.run(inner)
                case tree.Assertion():
                    self._check(statement)
                case tree.Update():
                    self.update(statement)
                case tree.Function(name=name):
                    self._define(statement, name)
                case tree.Loop():
                    self._unroll(statement)
                case _:
                    self.run_other(statement)

    def run_other(self, statement: tree.Statement) -> None:
        where = {
            tree.Return: "'return' stands only as the last statement of a def, or of an 'if' in it",
            tree.Minimize: "'minimize' stands only in a train block",
        }
        raise Mistake(where.get(type(statement), "this block stands only at the top level"))

    def bind(self, name: tree.Name, value: Value, keyword: str = "") -> None:
        scope = self.frame.scope
        # A loop runs the same declaration again, and each pass makes its own.
        if name.text in scope.declared and scope.declared[name.text][1] != name.span:
            declared_as, place = scope.declared[name.text]
            advice = f"; to change it, write {name.text} := ..." if declared_as == "state" else "; choose a new name"
            message = f"'{name.text}' is already declared with '{declared_as}', and cannot be bound again{advice}"
            raise Mistake(message, name.span, [(place, "declared here")])
        scope.values[name.text] = value
        if keyword:
            scope.declared[name.text] = (keyword, name.span)

    def declare(self, statement: tree.Declaration) -> None:
        keyword = statement.keyword.text if statement.keyword else ""
        if statement.qualifiers:
            word = statement.qualifiers[0]
            raise Mistake(f"unexpected '{word.text}'", word.span)
        if keyword in ("param", "state"):
            self._keep(statement, keyword)
        elif keyword == "const":
            value = self.value_of(statement)
            self.bind(statement.name, self.frozen(value, f"the const '{statement.name.text}'"), keyword)
        elif keyword:
            blocks = "def, loop, 'if'" if keyword == "input" else "def, loop"
            raise Mistake(f"'{keyword}' stands only at the top level, outside any {blocks} or train block")
        elif statement.type or statement.drawn:
            self.bind(statement.name, self.value_of(statement))
        else:
            assert statement.value
            first_rank = next(self.ranks)
            self.bind(statement.name, self._named(self.argument(statement.value), statement.name, first_rank))

    def check_distinct(self, names: list[tree.Name]) -> None:
        for position, name in enumerate(names):
            if name.text != "_" and any(name.text == other.text for other in names[:position]):
                raise Mistake(f"'{name.text}' is listed twice", self.place(name.span))

    def _unpack(self, statement: tree.Unpacking) -> None:
        names, first_rank = statement.names, next(self.ranks)
        self.check_distinct(names)
        self.frame.target = names[0].text
        values = self.several(statement.values)
        if len(values) != len(names):
            raise Mistake(f"there are {len(names)} names here, for {len(values)} value{'s' * (len(values) > 1)}")
        for name, value in zip(names, values, strict=True):
            self.bind(name, self._named(value, name, first_rank))

    def chosen(self, branch: tree.Branch) -> list[tree.Statement]:
        advice = "to choose between values, write where(condition, a, b)"
        unknown = f"'if' needs a condition that is known at compile time; {advice}"
        return branch.body if self._holds(branch.condition, unknown) else branch.otherwise

    def _check(self, assertion: tree.Assertion) -> None:
        if not self._holds(assertion.condition, "'assert' needs a condition that is known at compile time"):
            message = assertion.message or f"'{assertion.condition.span.text}' does not hold"
            raise Mistake(printable(filled_in(message, lambda name: self.look_up(tree.Name(assertion.span, name)))))

    def _holds(self, condition: tree.Expression, unknown: str) -> bool:
        """As in Python, the right side of `and` or `or` is read only if it decides."""
        match condition:
            case tree.Operation(operator="and", operands=operands):
                return all(self._holds(operand, unknown) for operand in operands)
            case tree.Operation(operator="or", operands=operands):
                return any(self._holds(operand, unknown) for operand in operands)
            case tree.Operation(operator="not", operands=[operand]):
                return not self._holds(operand, unknown)
        with self.at(condition.span):
            value = self.operand(condition)
            if not value.fixed:
                raise checks.mismatch(unknown, value)
            return bool(checks.required_value(checks.scalar(value, "a condition", "; use min or max"), "a condition"))

    def frozen(self, value: Node, what: str) -> Node:
        numbers = checks.required_value(value, what)
        if not np.isfinite(numbers).all() and overflows(value):
            raise Mistake(f"{what} is past the limit of a number, about 1.8e308")
        return stamp(constant(numbers, value.kind), value.origin)

    def _named(self, value: V, name: tree.Name, first_rank: int) -> V:
        """Generated code calls a value by the first variable that it was assigned to, and not by an alias."""
        if isinstance(value, Node) and value.origin and value.origin.rank > first_rank and not value.fixed:
            if self.frame.blame:
                value.hint = self.unique(self.frame.label + name.text)
            else:
                value.name = self.unique(self.frame.label + name.text)
        return value

    def declared_type(self, declared: tree.Type) -> tuple[Kind, Shape]:
        word = declared.kind.text
        with self.at(declared.kind.span):
            if word not in KINDS:
                hint = did_you_mean(word, KINDS) or "; the types are real, binary and class(n)"
                raise Mistake(f"there is no type '{word}'{hint}")
            if (word == "class") != bool(declared.classes):
                raise Mistake("write class(n) for n classes" if word == "class" else f"write a shape as {word}[n]")
        kind = BINARY if word == "binary" else REAL
        if declared.classes:
            with self.at(declared.classes.span):
                kind = class_of(checks.indexable(checks.integer(self.node(declared.classes), "a class count", 1)))
        shape: list[int] = []
        for size in declared.sizes:
            with self.at(size.span):
                shape += checks.integers(self.node(size), "a size")
        with self.at(declared.span):
            return kind, checks.checked_shape(tuple(shape))

    def value_of(self, statement: tree.Declaration) -> Node:
        """The right side, drawn if it follows `~`, and held to the declared type."""
        name, first_rank = statement.name, next(self.ranks)
        if statement.value is None:
            raise Mistake(f"'{name.text}' needs a value: add '= ...' or '~ ...'")
        kind, shape = self.declared_type(statement.type) if statement.type else (None, None)
        with self.at(statement.value.span):
            value = self._draw(statement.value, shape) if statement.drawn else self.node(statement.value)
            if kind and shape is not None:
                value = broadcast(checks.filling(value, shape, f"'{name.text}'"), shape)
                value = _of_kind(value, kind, name.text)
        return self._named(stamp(value, self.origin(statement.value.span)), name, first_rank)

    def _draw(self, call: tree.Expression, shape: Shape | None) -> Node:
        if not isinstance(call, tree.Call) or call.function.text not in distributions.NAMES:
            hint = did_you_mean(call.function.text, distributions.NAMES) if isinstance(call, tree.Call) else ""
            raise Mistake(f"'~' needs a distribution ({', '.join(distributions.NAMES)}){hint}")
        name = call.function.text
        sampler = getattr(distributions.Distributions(self.fresh_draw, shape, self.computed_once), name)
        return call_builtin(name, sampler, self.arguments(call))

    def _keep(self, statement: tree.Declaration, keyword: str) -> None:
        word = statement.name.text
        if statement.type is None:
            raise Mistake(f"a {keyword} needs a type, as in {keyword} {word}: real[10] = 0")
        per_example, self.draws_per_example = self.draws_per_example, False
        try:
            initial = self.value_of(statement)
        finally:
            self.draws_per_example = per_example
        kind, shape = self.declared_type(statement.type)
        if keyword == "param" and kind != REAL:
            raise Mistake("a param is learned by gradients, so it must be real", self.place(statement.type.span))
        if initial.loops:
            raise checks.mismatch(f"'{word}' is made once, so it cannot start from one round's value", initial)
        if initial.batched:
            message = f"all examples share '{word}', so it cannot start from one example's value; use data_mean(...)"
            raise checks.mismatch(message, initial)
        namespace = self.frame.namespace
        name = namespace.claim(word, "kept")
        if name not in self.program.kept:
            leaf = Node(
                Variable(name), (), shape, kind, name.rpartition("/")[2], origin=self.origin(statement.name.span)
            )
            span = self.place(statement.name.span)
            self.program.kept[name] = Kept(name, leaf, initial, span, keyword == "param", leaf)
        elif not namespace.shared or self.program.kept[name].leaf.shape != shape:
            earlier = self.program.kept[name].leaf
            problem = "all calls of a shared def use one" if namespace.shared else "two values are both named"
            shapes = f"which is {earlier.type_text}, and this one needs it to be {type_text(kind, shape)}"
            raise checks.mismatch(f"{problem} '{name}', {shapes}", earlier)
        contents = self.frame.contents
        (contents.parameters if keyword == "param" else contents.states).add(self.program.kept[name])
        self.bind(statement.name, self.program.kept[name], keyword)

    def new_value(self, statement: tree.Update) -> tuple[Kept, Node]:
        """The two sides of a `:=`."""
        name = statement.target.text
        kept = self.look_up(statement.target, lambda value: isinstance(value, Kept))
        if not isinstance(kept, Kept):
            raise Mistake(f"':=' changes a state, and '{name}' is not one; write '=' to bind a name")
        self.frame.target = name
        value = self.operand(statement.value)
        with self.at(statement.value.span):
            if value.batched:
                raise Mistake(f"all examples share '{name}', but this value is one example's; use batch_mean(...)")
            value = broadcast(checks.filling(value, kept.leaf.shape, f"'{name}'"), kept.leaf.shape)
            return kept, _of_kind(value, kept.leaf.kind, name)

    def update(self, statement: tree.Update) -> None:
        kept, value = self.new_value(statement)
        if kept.is_parameter:
            raise Mistake(f"'{kept.name}' is a param; ':=' changes one only in a train block, after each update")
        update = StateUpdate(Blank(f"update {next(self.ranks)}"), kept, value)
        self.program.updates.append(update)
        self.frame.updates.append(update)
        self.frame.contents.updates.append(update)
        latest = ew.where(switch(update.switch), ew.stop_gradient(value), kept.latest)
        kept.latest = stamp(replace(latest, name=kept.leaf.name, kind=kept.leaf.kind), self.origin(statement.span))

    def _define(self, function: tree.Function, name: tree.Name) -> None:
        self.check_function(function)
        in_prelude = name.span.source.is_prelude
        self.bind(name, Closure(function, self.frame.scope, None if in_prelude else self.frame.namespace), "def")

    def check_function(self, function: tree.Function) -> None:
        seen = set()
        for parameter, _ in function.parameters:
            if parameter.text in seen:
                raise Mistake(f"'{parameter.text}' is listed twice", parameter.span)
            seen.add(parameter.text)
        if not tree.always_returns(function.body):
            each = ", whichever way its 'if' goes" * any(isinstance(last, tree.Branch) for last in function.body[-1:])
            raise Mistake(f"'{function.name.text}' must end with 'return'{each}", function.name.span)

    def _unroll(self, loop: tree.Loop) -> None:
        if isinstance(loop.values, tree.List):
            values: list[Value] = [self.argument(item) for item in loop.values.items]
            count = len(values)
        else:
            whole = self.node(loop.values)
            if not whole.shape:
                raise Mistake("'for' needs a list; to count, write range(n)", self.place(loop.values.span))
            known, count = checks.known_value(whole), whole.shape[0]
        self.reserve(count * (len(loop.body) + 1), loop.span)
        first_rank = next(self.ranks)
        for position in range(count):
            if position == 1:
                # Half of what the first round suggests: the others are usually alike, but need not be.
                self.reserve((next(self.ranks) - first_rank) * (count - 1) // 2, loop.span)
            if isinstance(loop.values, tree.List):
                value = values[position]
            else:
                item = subscript(whole, [constant(position)]) if known is None else constant(np.copy(known[position]))
                value = stamp(item, self.origin(loop.variable.span))
            self.bind(loop.variable, value)
            for statement in loop.body:
                self.run(statement)

    def results_of(
        self, closure: Closure, arguments: Arguments, span: Span, namespace: Namespace | None = None
    ) -> list[Node]:
        function, caller = closure.definition, self.frame
        name = function.name.text
        if any(frame.closure and frame.closure.definition is function for frame in self.frames):
            raise Mistake(f"'{name}' calls itself, and a def cannot: calls are inlined; use a 'for' loop")
        self.reserve(closure.least_calls(), span)
        parameters = {parameter.text: default for parameter, default in function.parameters}
        required = [parameter for parameter, default in parameters.items() if default is None]
        scope = Scope(closure.scope, match_arguments(name, list(parameters), required, arguments))
        if function.shared:
            namespace = Namespace(closure.namespace, name, shared=True)
        label = f"{caller.label}{caller.target or name}_"
        blame = None if closure.namespace else self.place(span)
        frame = Frame(scope, namespace or Namespace(caller.namespace, caller.target or name), closure, blame, label)
        frame.arguments = {word: value for word, value in scope.values.items() if isinstance(value, Node)}
        first_rank = next(self.ranks)
        self.frames.append(frame)
        try:
            results = self._body(function, parameters)
        except Mistake as mistake:
            if not caller.blame and not isinstance(mistake, TooLarge):
                if blame:
                    mistake.message = f"in {name}: {mistake.message}"
                else:
                    mistake.notes.append((span, f"in this call of '{name}'"))
            raise
        finally:
            self.frames.pop()
        self.program.layers += frame.contents.hand_over(caller.contents)
        if frame.updates:
            results = [stamp(ew.identity(result), self.origin(span)) for result in results]
            for update in frame.updates:
                update.results = tuple(results)
        for result in results:
            if result.origin and result.origin.rank > first_rank:
                result.hint = self.unique((label if caller.target else caller.label) + name)
        return results

    def _body(self, function: tree.Function, defaults: dict[str, tree.Expression | None]) -> list[Node]:
        values = self.frame.scope.values
        for parameter, default in defaults.items():
            if default and parameter not in values:
                values[parameter] = self.argument(default)
        return self._until_return(function.body)

    def _until_return(self, statements: list[tree.Statement]) -> list[Node]:
        """What they return, or nothing."""
        for statement in statements:
            self.frame.target = None
            if isinstance(statement, tree.Return) and statement is statements[-1]:
                return self.several(statement.values)
            if not isinstance(statement, tree.Branch):
                self.run(statement)
            elif results := self._until_return(self.chosen(statement)):
                return results
        return []


def _of_kind(value: Node, kind: Kind, name: str) -> Node:
    """`value` as the declared kind, which it must be sure to fit."""
    if kind in (value.kind, REAL):
        return value
    known, limit = checks.known_value(value), kind.classes or 2
    if known is None:
        fits = 0 < (2 if value.kind == BINARY else value.kind.classes) <= limit
    else:
        fits = bool(((known >= 0) & (known < limit) & (known % 1 == 0)).all())
    if not fits:
        raise checks.mismatch(f"'{name}' is declared as {kind}, but is given {value.type_text}", value)
    return Node(ew.identity, (value,), value.shape, kind)
