"""Reads a `train` block."""

from collections.abc import Mapping

from backpass.compiler.diagnostics import Mistake, Span, did_you_mean
from backpass.compiler.elaborate import checks
from backpass.compiler.elaborate.scope import Arguments, Closure, Namespace, Value
from backpass.compiler.elaborate.statements import Statements
from backpass.compiler.ir.energy import Query
from backpass.compiler.ir.leaves import Blank, Input
from backpass.compiler.ir.movement import broadcast
from backpass.compiler.ir.node import Node, stamp, topological
from backpass.compiler.ir.program import Kept, Optimizer, Stage, variables_of
from backpass.compiler.syntax import tree

SETTINGS = ("optimizer", "batch", "epochs", "steps", "shuffle", "l1", "l2", "clip", "holdout", "patience", "only")


class StageReader:
    def __init__(self, elaborator: Statements, block: tree.Stage, overrides: Mapping[str, tree.Expression]) -> None:
        self.elaborator = elaborator
        self.block = block
        self.settings: dict[str, tree.Expression] = {}
        self.overrides = overrides
        self.objective: tree.Minimize | None = None
        self.afterwards: list[tree.Update] = []
        self.refusals: list[Mistake] = []  # which stand in the way of training alone

    def read(self, statement: tree.Statement) -> None:
        """Takes in one of the block's statements."""
        match statement:
            case tree.Minimize():
                if self.objective:
                    notes = [(self.objective.span, "the first is here")]
                    raise Mistake("a train block has one 'minimize'; add the terms together", notes=notes)
                self.objective = statement
            case tree.Update():
                self.afterwards.append(statement)
            case tree.Declaration(keyword=None, type=None, drawn=False, name=name, value=tree.Expression() as value):
                _check_setting(name.text, name.span)
                if name.text in self.settings:
                    raise Mistake(f"'{name.text}' is set twice", name.span)
                self.settings[name.text] = value
            case _:
                raise Mistake("a train block holds only 'minimize', settings and ':='; define other values above it")

    def stage(self) -> Stage:
        if self.objective is None:
            raise Mistake("this train block has no 'minimize'", self.block.name.span)
        for name, value in self.overrides.items():
            _check_setting(name, value.span)
        self.settings |= self.overrides
        run = self.elaborator
        with run.at(self.objective.value.span):
            loss = run.operand(self.objective.value)
            loss = stamp(checks.scalar(loss, "the objective", "; use sum or mean"), loss.origin)
            run.differentiating(topological([loss]))
        stage = Stage(self.block.name.text, self.objective.value.span, loss)
        for name, least in {"batch": 1, "epochs": 0, "steps": 1, "shuffle": 0, "patience": 1}.items():
            if name in self.settings:
                with run.at(self.settings[name].span):
                    setattr(stage, name, checks.integer(run.node(self.settings[name]), f"'{name}'", least))
        stage.holdout, stage.measures_fit = self._holdout(), not _is_contrast_alone(loss)
        if stage.patience and not stage.measures_fit:
            message = "'patience' watches the validation loss, but the value of cd or pcd does not measure fit"
            self.refusals.append(Mistake(message, self.settings["patience"].span))
        stage.l1, stage.l2, stage.clip = (self._amount(name) for name in ("l1", "l2", "clip"))
        reached = set(variables_of(loss))
        candidates = self._only([kept for kept in run.program.parameters if kept.name in reached])
        run.section, run.draws_per_example = "update", False
        try:
            stage.optimizers = self._optimizers(candidates)
            stage.afterwards = [self._afterwards(statement) for statement in self.afterwards]
        finally:
            run.section, run.draws_per_example = "forward", True
        return stage

    def _holdout(self) -> float:
        if "holdout" not in self.settings:
            return 0
        with self.elaborator.at(self.settings["holdout"].span):
            share = checks.scalar(self.elaborator.operand(self.settings["holdout"]), "'holdout'")
            if not 0 <= (value := float(checks.required_value(share, "'holdout'"))) < 1:
                raise Mistake("'holdout' is a share of the rows, from 0 up to but not including 1")
        return value

    def _amount(self, name: str) -> Node | None:
        if name not in self.settings:
            return None
        with self.elaborator.at(self.settings[name].span):
            amount = checks.scalar(self.elaborator.operand(self.settings[name]), f"'{name}'")
            known = checks.known_value(amount)
            if amount.batched:
                raise Mistake(f"'{name}' cannot depend on an example")
            if known is not None and not (known > 0 or (known == 0 and name != "clip")):
                raise Mistake(f"'{name}' must be positive")
        return None if known == 0 else amount

    def _only(self, reached: list[Kept]) -> list[Kept]:
        if "only" not in self.settings:
            return reached
        listed, chosen = self.settings["only"], []
        for item in listed.items if isinstance(listed, tree.List) else [listed]:
            kept = self.elaborator.look_up(item, _is_parameter) if isinstance(item, tree.Name) else None
            if not isinstance(kept, Kept) or not kept.is_parameter:
                raise Mistake("'only' takes a list of parameters, as in [p.W, p.b]", item.span)
            if kept not in reached:
                raise Mistake(f"the objective does not depend on '{kept.name}'", item.span)
            chosen.append(kept)
        return [kept for kept in reached if kept in chosen]

    def _optimizers(self, candidates: list[Kept]) -> dict[Kept, Optimizer]:
        run, chosen = self.elaborator, self.settings.get("optimizer")
        span = chosen.span if chosen else self.block.name.span
        name = chosen.function if isinstance(chosen, tree.Call) else chosen
        function: object = run.frames[0].scope.values["adam"] if name is None else None
        if isinstance(name, tree.Name):
            function = run.function(name, _looks_like_optimizer)
        if not isinstance(function, Closure) or len(function.definition.parameters) < 2:
            raise Mistake("an optimizer is a def that takes a weight and its gradient, as in adam(lr = 0.001)", span)
        if function.definition.shared:
            raise Mistake("an optimizer keeps its own state for each weight, so it cannot be a shared def", span)
        with run.at(span):
            arguments = run.arguments(chosen) if isinstance(chosen, tree.Call) else ([], {})
            return {kept: self._optimizer(function, arguments, kept, span) for kept in candidates}

    def _optimizer(self, function: Closure, arguments: Arguments, kept: Kept, span: Span) -> Optimizer:
        run, shape = self.elaborator, kept.leaf.shape
        gradient = Node(Blank(f"gradient of {kept.name}"), (), shape, origin=run.origin(span))
        # Its states are the stage's and the optimizer's own: another one's `v` means something else.
        namespace = Namespace(Namespace(), f"{self.block.name.text}/{function.definition.name.text}/{kept.name}")
        run.frame.target = kept.name
        kept_before, updates_before = len(run.program.kept), len(run.program.updates)
        weight = run.inline(function, ([kept.leaf, gradient, *arguments[0]], arguments[1]), span, namespace)
        states = [run.program.kept.popitem()[1] for _ in range(len(run.program.kept) - kept_before)][::-1]
        updates, run.program.updates[updates_before:] = run.program.updates[updates_before:], []
        if any(state.is_parameter for state in states):
            raise Mistake("an optimizer cannot declare a param; use 'state'")
        for state in (*states, *(update.state for update in updates)):
            if not state.name.startswith(namespace.prefix):
                message = "an optimizer runs once for each weight, so it may change only its own states, "
                message += f"and not '{state.name}'"
                raise Mistake(message, notes=[(state.span, "declared here, outside it or in a shared def")])
        if weight.batched:
            raise Mistake("the optimizer's result depends on one example; use batch_mean(...)")
        weight = stamp(broadcast(checks.filling(weight, shape, f"'{kept.name}'"), shape), run.origin(span))
        return Optimizer(gradient.op, weight, states, [update.switch for update in updates])

    def _afterwards(self, statement: tree.Update) -> tuple[Kept, Node]:
        with self.elaborator.at(statement.span):
            kept, value = self.elaborator.new_value(statement)
        return kept, stamp(value, self.elaborator.origin(statement.span))


def _is_parameter(value: Value) -> bool:
    return isinstance(value, Kept) and value.is_parameter


def _looks_like_optimizer(value: Value) -> bool:
    """A def of the model's own that could be one, or one of the prelude's that takes a gradient."""
    if not isinstance(value, Closure) or len(value.definition.parameters) < 2:
        return False
    return value.namespace is not None or value.definition.parameters[1][0].text == "g"


def _is_contrast_alone(objective: Node) -> bool:
    def is_contrast(node: Node) -> bool:
        return isinstance(node.op, Query) and node.op.what in ("cd", "pcd")

    outside = topological([objective], operands=lambda node: () if is_contrast(node) else node.args)
    reads = (node.op.name for node in outside if isinstance(node.op, Input))
    return any(map(is_contrast, outside)) and all(name.endswith("/known") for name in reads)


def _check_setting(name: str, span: Span) -> None:
    if name not in SETTINGS:
        hint = did_you_mean(name, SETTINGS) or f"; the settings are {', '.join(SETTINGS)}"
        hint = "; give it to the optimizer, as in optimizer = adam(lr = 0.01)" if name == "lr" else hint
        raise Mistake(f"there is no setting '{name}'{hint}", span)
