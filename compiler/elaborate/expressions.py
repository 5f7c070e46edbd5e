"""Evaluates expressions to graph nodes."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np

from backpass.compiler import limits
from backpass.compiler.diagnostics import Mistake, Span, did_you_mean
from backpass.compiler.elaborate import builtins, checks, derivatives, distributions
from backpass.compiler.elaborate.calls import call_builtin, not_a_value
from backpass.compiler.elaborate.indexing import subscript
from backpass.compiler.elaborate.missing import Presence
from backpass.compiler.elaborate.scope import (
    AlreadyReported,
    Argument,
    Arguments,
    Builtin,
    Closure,
    Failed,
    Frame,
    Namespace,
    Record,
    Scope,
    Text,
    Value,
)
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Query
from backpass.compiler.ir.leaves import TRAINING, Blank, Constant, Input, Uniform, Variable, constant, counter, switch
from backpass.compiler.ir.node import BINARY, Node, Op, Origin, Shape, stamp, topological
from backpass.compiler.ir.program import Kept, Program
from backpass.compiler.ir.reductions import BatchMean, batch_mean
from backpass.compiler.syntax import tree


class TooLarge(Mistake):
    """Ends elaboration at once."""


def is_function(value: Value) -> bool:
    return isinstance(value, Closure | Builtin)


def is_value(value: Value) -> bool:
    return not is_function(value)


class Expressions(ABC):
    def __init__(self) -> None:
        self.program = Program()
        self.presence = Presence(self.program.optional)
        self.differentiated = 0
        self.ranks = count()
        self.sites = count()
        self.uses: Counter[str] = Counter()
        self.section = "forward"
        self.draws_per_example = True
        self.in_metric = False
        functions = builtins.FUNCTIONS | {"batch_mean": self._batch_mean, "data_mean": self._data_mean}
        functions |= {"known": self._known, "grad": partial(self._grad, None, None)}
        scope = Scope(
            values={name: Builtin(name, partial(call_builtin, name, function)) for name, function in functions.items()}
        )
        scope.values |= {name: counter(name) for name in ("step", "epoch", "progress")} | {
            "batch_rows": counter("rows")
        }
        scope.values["training"] = switch(TRAINING)
        scope.values |= {"true": constant(1, BINARY), "false": constant(0, BINARY), "pi": constant(math.pi)}
        scope.values["inf"] = constant(math.inf)
        self.frames = [Frame(scope, Namespace())]

    @abstractmethod
    def results_of(
        self, closure: Closure, arguments: Arguments, span: Span, namespace: Namespace | None = None
    ) -> list[Node]: ...

    def inline(self, closure: Closure, arguments: Arguments, span: Span, namespace: Namespace | None = None) -> Node:
        results, name = self.results_of(closure, arguments, span, namespace), closure.definition.name.text
        if len(results) > 1:
            example = ", ".join("abcdefgh"[: len(results)])
            advice = f"; to take them, write {example} = {name}(...)" * (namespace is None)
            raise Mistake(f"'{name}' gives {len(results)} values, where one is needed{advice}")
        return results[0]

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def place(self, span: Span) -> Span:
        return self.frame.blame or span

    def origin(self, span: Span) -> Origin:
        return Origin(self.place(span), self.section, self.reserve(0, span))

    def reserve(self, expressions: int, span: Span) -> int:
        """The next rank, if there is room for so many more expressions after it."""
        rank = next(self.ranks)
        if rank + expressions > limits.UNROLLED_EXPRESSIONS:
            limit = f"the limit of {limits.UNROLLED_EXPRESSIONS:,} expressions"
            raise TooLarge(f"with its loops unrolled and its calls inlined, the model passes {limit}", self.place(span))
        return rank

    def differentiating(self, graph: Sequence[Node]) -> None:
        """Counts what a `grad` or a stage will walk."""
        self.differentiated += len(graph)
        if self.differentiated > limits.DIFFERENTIATED_OPERATIONS * limits.allowance(self.program.lenient):
            limit = f"the limit of {limits.DIFFERENTIATED_OPERATIONS:,} operations"
            raise TooLarge(f"together, the model's grads and stages differentiate more than {limit}")

    def unique(self, word: str) -> str:
        """A name for generated code, numbered if it has been used."""
        self.uses[word] += 1
        return word if self.uses[word] == 1 else f"{word}_{self.uses[word]}"

    @contextmanager
    def at(self, span: Span) -> Iterator[None]:
        """Places the mistakes that have no place yet."""
        try:
            yield
        except Mistake as mistake:
            mistake.span = mistake.span or self.place(span)
            raise

    def node(self, expression: tree.Expression) -> Node:
        value = self.argument(expression)
        if not isinstance(value, Node):
            raise Mistake(f"'{expression.span.text}' is {not_a_value(value)}", self.place(expression.span))
        return value

    def operand(self, expression: tree.Expression) -> Node:
        """A value to compute with, which rules out the empty list."""
        node = self.node(expression)
        with self.at(expression.span):
            checks.checked_shape(node.shape)
        return node

    def several(self, expressions: Sequence[tree.Expression]) -> list[Node]:
        """The values after `return` or `a, b =`. A call that stands alone there may give several."""
        call = expressions[0]
        if len(expressions) == 1 and isinstance(call, tree.Call):
            with self.at(call.span):
                if isinstance(function := self.function(call.function), Closure):
                    results = self.results_of(function, self._operands(call, function), call.span)
                    return [stamp(result, self.origin(call.span)) for result in results]
        return [self.node(expression) for expression in expressions]

    def argument(self, expression: tree.Expression) -> Argument:
        with self.at(expression.span):
            value = self._evaluate(expression)
            if isinstance(value, Node):
                if value.size:
                    checks.checked_shape(value.shape)
                stamp(value, self.origin(expression.span))
            return value

    def _evaluate(self, expression: tree.Expression) -> Argument:
        match expression:
            case tree.Number(value=value):
                return constant(value)
            case tree.Text(text=text):
                return Text(text)
            case tree.Name():
                meaning = self.look_up(expression)
                if isinstance(meaning, Node) and meaning.op == TRAINING and self.frame.closure:
                    return self._unless_frozen(meaning)
                return meaning.latest if isinstance(meaning, Kept) else meaning
            case tree.List(items=items):
                return _list(items, [self.operand(item) for item in items])
            case tree.Operation():
                return self._operations(expression)
            case tree.Index(value=indexed, subscripts=subscripts):
                return subscript(self.operand(indexed), [self._subscript(item) for item in subscripts])
            case tree.Call():
                function = self.function(expression.function)
                if function is self.frames[0].scope.values["grad"]:
                    function, expression = self._grad_call(expression)
                return self.call(function, self._operands(expression, function), expression.span)
            case tree.Member(value=whole, member=member):
                return self._member(self.argument(whole), member)
        raise AssertionError(expression)

    def _unless_frozen(self, training: Node) -> Node:
        frozen = Blank(f"frozen {next(self.ranks)}")
        self.frame.contents.switches.append(frozen)
        return ew.where(switch(frozen), constant(0, BINARY), training)

    def _operations(self, last: tree.Operation) -> Node:
        """a + b + c + ... is taken in a loop, so that it may be of any length."""
        chain = [last]
        while isinstance(first := chain[-1].operands[0], tree.Operation):
            chain.append(first)
        value = self.operand(first)
        for operation in reversed(chain):
            others = [self.operand(operand) for operand in operation.operands[1:]]
            with self.at(operation.operator_span):
                operators = builtins.BINARY_OPERATORS if others else builtins.UNARY_OPERATORS
                value = operators[operation.operator](value, *others)
                checks.checked_shape(value.shape)
            stamp(value, self.origin(operation.span))
        return value

    def _member(self, whole: Value, member: tree.Name) -> Node:
        members = whole.members if isinstance(whole, Record) else {}
        if member.text not in members:
            hint = did_you_mean(member.text, members) or (f"; it has {', '.join(members)}" if members else "")
            what = f"this {whole.maker}" if isinstance(whole, Record) else "this value"
            raise Mistake(f"{what} has no member '{member.text}'{hint}", self.place(member.span))
        return members[member.text]

    def _subscript(self, item: tree.Expression) -> Node | slice:
        if not isinstance(item, tree.Slice):
            return self.operand(item)
        return slice(*(bound and checks.integer(self.node(bound), "a bound of a slice") for bound in item.bounds))

    def look_up(self, name: tree.Name, fits: Callable[[Value], bool] = is_value) -> Argument | Kept:
        """Only a name that `fits` is suggested for an unknown one."""
        meanings: Sequence[Value] = self.frame.scope.meanings(name.text)
        if "." in name.text:
            first, _, rest = name.text.partition(".")
            for whole in self.frame.scope.meanings(first)[:1]:
                if isinstance(whole, Failed):
                    raise AlreadyReported
                if isinstance(whole, Record):
                    return self._member(whole, tree.Name(name.span, rest))
            paths = (prefix + name.text for prefix in self.frame.namespace.prefixes())
            meanings = [self.program.kept[path] for path in paths if path in self.program.kept]
        if not meanings:
            dotted = [path for path, kept in self.program.kept.items() if fits(kept)]
            hint = did_you_mean(name.text, dotted if "." in name.text else self.frame.scope.names(fits))
            hint = "; write transpose(x)" if name.text.endswith(".T") else hint
            raise Mistake(f"'{name.text}' is not defined{hint}", self.place(name.span))
        if isinstance(meanings[0], Failed):
            raise AlreadyReported
        return meanings[0]

    def function(self, name: tree.Name, fits: Callable[[Value], bool] = is_function) -> Closure | Builtin:
        """A value of the same name does not hide a function: after `norm = norm(x)`, `norm(y)` still works."""
        scope = self.frame.scope
        meanings = scope.meanings(name.text)
        for meaning in meanings:
            if isinstance(meaning, Closure | Builtin):
                return meaning
        if any(isinstance(meaning, Failed) for meaning in meanings):
            raise AlreadyReported
        if meanings:
            message = f"'{name.text}' is a value, not a function"
        elif name.text in distributions.NAMES:
            message = f"a distribution stands only after '~', as in z ~ {name.text}(...)"
        else:
            message = f"there is no function '{name.text}'{did_you_mean(name.text, scope.names(fits))}"
        raise Mistake(message, self.place(name.span))

    def arguments(self, call: tree.Call) -> Arguments:
        positional: list[Argument] = []
        keywords: dict[str, Argument] = {}
        for argument in call.arguments:
            if argument.keyword is None:
                if keywords:
                    raise Mistake("an argument with no name cannot follow a named one", self.place(argument.value.span))
                positional.append(self.argument(argument.value))
            elif argument.keyword.text in keywords:
                raise Mistake(f"'{argument.keyword.text}' is given twice", self.place(argument.keyword.span))
            else:
                keywords[argument.keyword.text] = self.argument(argument.value)
        return positional, keywords

    def _operands(self, call: tree.Call, function: Closure | Builtin) -> Arguments:
        if isinstance(function, Closure):
            self._check_functions_given(call, function.definition)
        arguments = self.arguments(call)
        is_measured = isinstance(function, Builtin) and function.name in ("size", "shape")
        for first in arguments[0][: not is_measured]:
            if isinstance(first, Node) and first.args and self.frame.target and not (first.name or first.hint):
                first.hint = self.unique(f"{self.frame.label}{self.frame.target}_input")
        return arguments

    def _check_functions_given(self, call: tree.Call, callee: tree.Function) -> None:
        """An unknown name, given for a parameter that the def calls, was meant to be a function's."""
        for argument, (parameter, _) in zip(call.arguments, callee.parameters, strict=False):
            if isinstance(name := argument.value, tree.Name) and "." not in name.text:
                word = (argument.keyword or parameter).text
                if not self.frame.scope.meanings(name.text) and word in tree.sure_calls(callee.body):
                    self.function(name)

    def call(self, function: Closure | Builtin, arguments: Arguments, span: Span) -> Argument:
        if isinstance(function, Closure):
            return self.inline(function, arguments, span)
        result = function.function(arguments)
        if isinstance(result, Node) and result.origin is None and self.frame.target:
            result.hint = result.hint or self.unique(f"{self.frame.label}{self.frame.target}_{function.name}")
        return result

    def fresh_draw(self, shape: Shape) -> Node:
        return Node(Uniform(next(self.sites), self.draws_per_example), (), shape, hint="draw")

    def _batch_mean(self, e: Node) -> Node:
        return batch_mean(e, spans_report=self.in_metric and self.frame.closure is None)

    def _known(self, y: Node) -> Node:
        # The prelude's losses take any label, even one that was computed.
        return self.presence.known(y, strict=self.frame.blame is None)

    def _grad_call(self, call: tree.Call) -> tuple[Builtin, tree.Call]:
        """Takes `fixed` out of the call, since the items of that list may differ in shape."""
        fixed = [each for each in call.arguments if each.keyword and each.keyword.text == "fixed"][:1]
        rest = replace(call, arguments=[each for each in call.arguments if each not in fixed])
        function = partial(self._grad, rest, fixed[0].value if fixed else None)
        return Builtin("grad", partial(call_builtin, "grad", function)), rest

    def _grad(
        self, call: tree.Call | None, listed: tree.Expression | None, u: Node, x: Node, fixed: Node | None = None
    ) -> Node:
        if fixed:
            raise Mistake("give 'fixed' once and by name, as in grad(u, x, fixed = [p])")
        paths = derivatives.Paths(u, x)
        self.differentiating(paths.graph)
        if call and listed is None and (detours := paths.detours(self.frame.arguments)):
            self.program.warnings.append(call.span.render("warning", derivatives.total_or_partial(call, detours)))
        held = []
        for item in listed.items if isinstance(listed, tree.List) else filter(None, [listed]):
            with self.at(item.span):
                held.append(self.operand(item))
                derivatives.check_is_used(item, held[-1], paths, is_listed=item is not listed)
        return paths.derivative(held)

    def _first_unsteady(self, value: Node, allowed: tuple[type[Op], ...]) -> Node | None:
        """Something under `value` that is neither a constant, a mean over the data, nor of an allowed kind."""
        for node in topological([value]):
            is_mean = isinstance(node.op, Variable) and node.op.name in self.program.data_means
            if isinstance(node.op, BatchMean | Query) or not (
                node.args or is_mean or isinstance(node.op, (Constant, *allowed))
            ):
                return node
        return None

    def _own_name(self, use: str, taken: Collection[str]) -> str:
        """Calls of a shared def share their parameters, but each has its own means and tables."""
        name = f"{self.frame.namespace.claim(self.frame.target or 'data', use)}/{use}"
        return name if name not in taken else f"{name}.{len(taken)}"

    def _data_mean(self, e: Node) -> Node:
        if unsteady := self._first_unsteady(e, (Input,)):
            message = "data_mean is taken once, before training, so it may depend only on inputs and constants"
            raise Mistake(message, notes=[(unsteady.origin.span, "it depends on this")] if unsteady.origin else [])
        if not e.batched:
            return e
        name = self._own_name("mean", self.program.data_means)
        self.program.data_means[name] = e
        return Node(Variable(name), (), e.shape, name=name.replace("/", "_"))

    def computed_once(self, value: Node) -> Node | None:
        origin = value.args[0].origin
        if self._first_unsteady(value, ()) or not self.draws_per_example or origin is None:
            return None
        name = self._own_name("table", self.program.kept)
        leaf = Node(Variable(name), (), value.shape, name=name.replace("/", "_"), origin=origin)
        self.program.kept[name] = Kept(name, leaf, stamp(value, origin), origin.span, False, leaf)
        return leaf


def _list(written: Sequence[tree.Expression], items: list[Node]) -> Node:
    values = [item.op.value for item in items if isinstance(item.op, Constant)]
    result = builtins.stack(items)
    if len(values) < len(items) or result.size > limits.CONSTANT_ELEMENTS:
        return result
    # A value with one element may stand for a scalar, but numbers that are typed out so are a slip.
    if len({item.shape for item in items}) > 1 and any(isinstance(item, tree.List) for item in written):
        raise Mistake("the items of a list must have one shape, but these are nested to different depths")
    return constant(np.reshape([value.ravel() for value in values], result.shape))
