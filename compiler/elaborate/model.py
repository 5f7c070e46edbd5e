"""The top level of a model file: its constants, its ports and its stages."""

from collections.abc import Mapping, Sequence

from backpass.compiler.diagnostics import Mistake, Span, compile_error, did_you_mean
from backpass.compiler.elaborate import checks
from backpass.compiler.elaborate.energies import Energies
from backpass.compiler.elaborate.expressions import TooLarge
from backpass.compiler.elaborate.missing import unguarded_choices
from backpass.compiler.elaborate.scope import AlreadyReported, Failed, Frame, Namespace, Scope
from backpass.compiler.elaborate.stages import StageReader
from backpass.compiler.ir.leaves import Input
from backpass.compiler.ir.movement import Reshape
from backpass.compiler.ir.node import Node, stamp
from backpass.compiler.ir.program import Program
from backpass.compiler.open_sizes import OpenInput, SizesNeeded
from backpass.compiler.syntax import tree
from backpass.compiler.syntax.parser import parse_prelude
from backpass.compiler.syntax.qualifiers import read_qualifiers

Overrides = Mapping[str, tree.Expression]


class ModelReader(Energies):
    def __init__(self, consts: Overrides, settings: Mapping[str, Overrides]) -> None:
        super().__init__()
        self.consts, self.settings = consts, settings
        self.settable: list[str] = []
        self.open_sizes: dict[str, Span] = {}
        self.open_inputs: dict[str, OpenInput] = {}
        self.input_types: dict[str, str] = {}
        self.top_level: set[tree.Statement] = set()
        self.reader: StageReader | None = None
        self.run_all(parse_prelude())
        self.frames.append(Frame(Scope(self.frame.scope), Namespace()))

    def run(self, statement: tree.Statement) -> None:
        if isinstance(statement, tree.Branch) and statement in self.top_level:
            chosen = self.chosen(statement)
            self.top_level.update(inner for inner in chosen if not _is_interface(inner))
            self.run_all(chosen)
        elif self.reader and self.frame.closure is None and not isinstance(statement, tree.Branch):
            with self.at(statement.span):
                self.reader.read(statement)
        else:
            super().run(statement)

    def run_other(self, statement: tree.Statement) -> None:
        if isinstance(statement, tree.Stage) and statement in self.top_level:
            self._stage(statement)
        elif isinstance(statement, tree.Energy) and statement in self.top_level:
            self.define_energy(statement)
        else:
            super().run_other(statement)

    def declare(self, statement: tree.Declaration) -> None:
        keyword, name = statement.keyword.text if statement.keyword else "", statement.name
        if statement not in self.top_level:
            super().declare(statement)
        elif keyword == "input":
            self._input(statement)
        elif keyword == "const":
            self.settable.append(name.text)
            if name.text in self.consts:
                self._set(name)
            else:
                super().declare(statement)
        elif keyword in ("output", "metric") and not statement.qualifiers:
            self._port(statement, keyword)
        else:
            super().declare(statement)

    def _set(self, name: tree.Name) -> None:
        given = self.consts[name.text]
        with self.at(given.span):
            self.bind(name, self.frozen(self.node(given), f"the const '{name.text}'"), "const")

    def _input(self, statement: tree.Declaration) -> None:
        name, declared = statement.name, statement.type
        if declared is None or statement.value:
            raise Mistake(f"an input has a type and no value, as in input {name.text}: real[10]")
        for size in (declared.classes, *declared.sizes):
            if isinstance(size, tree.Name) and size.text not in self.frame.scope.values:
                self.settable.append(size.text)
                if size.text in self.consts:
                    self._set(size)
                else:
                    self.open_sizes[size.text] = size.span
                    self.bind(size, Failed(), "const")
        self.input_types[name.text] = declared.span.text
        words = read_qualifiers(statement.qualifiers)
        if words.tokens and (words.window or not declared.classes or len(declared.sizes) != 1):
            raise Mistake(f"a text gives runs of classes, as in input {name.text}: class(k)[64] from {words.tokens}")
        if words.window and not declared.sizes:
            raise Mistake(f"'{words.window}' needs a first axis that counts the rows, as in real[1] or real[24, n]")
        if any(map(self._is_open, (declared.classes, *declared.sizes))):
            classes = self._sizes(declared.classes) if declared.classes else [0]
            self.open_inputs[name.text] = OpenInput(
                classes[0], [size for item in declared.sizes for size in self._sizes(item)]
            )
        kind, shape = self.declared_type(declared)
        leaf = Node(Input(name.text), (), shape, kind, name.text, origin=self.origin(name.span))
        self.bind(name, leaf, "input")
        self.program.inputs[name.text] = leaf
        if words.optional:
            self.program.optional.add(name.text)

    def _is_open(self, size: tree.Expression | None) -> bool:
        return isinstance(size, tree.Name) and size.text in self.open_sizes

    def _sizes(self, size: tree.Expression) -> Sequence[str | int]:
        if isinstance(size, tree.Name) and self._is_open(size):
            return [size.text]
        with self.at(size.span):
            return checks.integers(self.node(size), "a size")

    def _port(self, statement: tree.Declaration, keyword: str) -> None:
        name = statement.name
        ports = self.program.outputs if keyword == "output" else self.program.metrics
        if name.text in ports:
            raise Mistake(f"there is already {'an output' if keyword == 'output' else 'a metric'} '{name.text}'")
        if statement.value is None and statement.type is None:
            value = self.operand(name)
            self.frame.scope.declared.setdefault(name.text, (keyword, name.span))
        else:
            self.in_metric = keyword == "metric"
            try:
                value = self.value_of(statement)
            finally:
                self.in_metric = False
            checks.checked_shape(value.shape)
            self.bind(name, value, keyword)
        if keyword == "metric":
            if (
                name.text in ("stage", "epoch")
                or name.text.removeprefix("valid_") in (*ports, "loss")
                and name.text != "loss"
            ):
                raise Mistake(f"training reports its own '{name.text}'; give the metric another name", name.span)
            with self.at((statement.value or name).span):
                value = stamp(checks.scalar(value, "a metric", "; use sum or mean"), value.origin)
        ports[name.text] = value

    def _stage(self, block: tree.Stage) -> None:
        name = block.name
        if any(stage.name == name.text for stage in self.program.stages):
            raise Mistake(f"there is already a stage '{name.text}'; name each one, as in train second {{", name.span)
        self.reader = reader = StageReader(self, block, self.settings.get(name.text, {}))
        mistakes, values = len(self.mistakes), dict(self.frame.scope.values)
        self.run_all(block.body)
        self.reader, self.frame.scope.values = None, values
        if len(self.mistakes) > mistakes and reader.objective is None:
            raise AlreadyReported
        self.program.stages.append(stage := reader.stage())
        refusals = reader.refusals + unguarded_choices(self.program, stage)
        if refusals and self.program.lenient:
            stage.refusal = str(compile_error(refusals))
            self.program.warnings.append(stage.span.render("warning", f"this can no longer be trained: {refusals[0]}"))
        else:
            self.mistakes += refusals

    def check_whole(self) -> None:
        for name, given in self.consts.items():
            if name not in self.settable:
                message = f"the model has no const '{name}'{did_you_mean(name, self.settable)}"
                self.mistakes.append(Mistake(message, given.span))
        loss = self.program.metrics.get("loss")
        if loss and any(_source(stage.objective) is not _source(loss) for stage in self.program.stages):
            message = "training reports its objective as 'loss'; give this metric another name"
            self.mistakes.append(Mistake(message, self.frame.scope.declared["loss"][1]))


def _is_interface(statement: tree.Statement) -> bool:
    """Inputs and settable consts are read from the text before any size or condition is known."""
    keyword = statement.keyword if isinstance(statement, tree.Declaration) else None
    return keyword is not None and keyword.text in ("input", "const")


def _source(scalar: Node) -> Node:
    """A scalar as it was written, before any reshape to no axes."""
    return scalar.args[0] if isinstance(scalar.op, Reshape) else scalar


def elaborate(
    statements: list[tree.Statement], consts: Overrides, settings: Mapping[str, Overrides], lenient: bool = False
) -> Program:
    reader = ModelReader(consts, settings)
    reader.top_level, reader.program.lenient = set(statements), lenient
    try:
        reader.run_all(statements)
        reader.check_whole()
    except TooLarge as mistake:
        reader.mistakes.append(mistake)
    if reader.mistakes:
        raise compile_error(reader.mistakes)
    if reader.open_sizes:
        raise SizesNeeded(reader.open_sizes, reader.open_inputs, reader.input_types, reader.program)
    return reader.program
