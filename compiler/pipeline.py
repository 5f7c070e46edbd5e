"""The compiler, from end to end. A stage is imported when it first runs, so a cached module costs none of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from backpass.base.errors import CompileError
from backpass.compiler.diagnostics import Mistake, Source, compile_error
from backpass.compiler.targets.opencl.profile import Machine, Profile

if TYPE_CHECKING:
    from backpass.compiler.ir.program import Program, Routine
    from backpass.compiler.routines.assemble import Derived
    from backpass.compiler.syntax import tree


@dataclass(frozen=True)
class Request:
    """All that the generated source depends on."""

    source: str
    filename: str = "<model>"
    consts: Mapping[str, str] = field(default_factory=dict)  # as source text, like the settings
    settings: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by stage
    dtype: str = "float32"
    profile: Profile | None = None  # the device to make kernels for, or None for NumPy
    standalone: bool = False  # whether the module embeds the runtime, or imports it
    ranks: int = 1  # that split each training batch
    lenient: bool = False  # for a saved model that must open, though it may no longer be trained


@dataclass(frozen=True)
class Compiled:
    text: str
    warnings: list[str] = field(default_factory=list)


@contextmanager
def _refusing_depth() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise CompileError("the model nests too deeply: too many indexings or reshapes follow one another") from None


@_refusing_depth()
def compile_source(request: Request, until: str = "module") -> Compiled:
    from backpass.compiler.ir.printer import graph_text, routines_text
    from backpass.compiler.syntax.tree import tree_text

    statements = parse(request)
    if until == "parse":
        return Compiled(tree_text(statements))
    program = elaborated(request, statements)
    if until == "elaborate":
        objectives = {f"objective of {stage.name}": stage.objective for stage in program.stages}
        return Compiled(graph_text("model", program.outputs | program.metrics | objectives))
    derived = differentiated(program)
    if until == "differentiate":
        return Compiled(routines_text(derived.batch_routines))
    return generate(request, derived, until)


@_refusing_depth()
def generate(request: Request, derived: Derived, until: str = "module") -> Compiled:
    from backpass.compiler.ir.printer import routines_text
    from backpass.compiler.passes.split_batch import pack_exchanges, split_batch
    from backpass.compiler.targets.module import numpy_code, write_module

    split = [stage.step.name for stage in derived.stages if request.ranks > 1]
    derived = derived.mapped(lambda routine: split_batch(routine, request.ranks) if routine.name in split else routine)
    derived = derived.mapped(simplified)
    if until == "simplify":
        return Compiled(routines_text(derived.batch_routines))
    if request.profile is None:
        code = numpy_code(derived.mapped(pack_exchanges), split)
    else:
        from backpass.compiler.targets.opencl.emit import opencl_code
        from backpass.compiler.targets.opencl.schedule import schedule

        machine = Machine(request.profile, request.dtype)
        plans = [schedule(routine, machine) for routine in derived.batch_routines]
        if until == "schedule":
            return Compiled("".join(map(str, plans)))
        code = opencl_code(plans, machine)
    return Compiled(write_module(derived, code, request.filename, request.dtype, request.standalone), derived.warnings)


def simplified(routine: Routine) -> Routine:
    from backpass.compiler.passes.simplify_routine import simplify_routine
    from backpass.compiler.passes.touched_rows import update_touched_rows

    return update_touched_rows(simplify_routine(routine))


def parse(request: Request) -> list[tree.Statement]:
    from backpass.compiler.syntax.parser import parse_program

    text = request.source.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return parse_program(Source(request.filename, text))


def elaborated(request: Request, statements: list[tree.Statement] | None = None) -> Program:
    """`statements` spares a parse, for a caller that already has them."""
    from backpass.compiler.elaborate.model import elaborate
    from backpass.compiler.syntax.parser import parse_expression

    def parsed(texts: Mapping[str, str]) -> dict[str, tree.Expression]:
        return {name: parse_expression(Source(f"<{name}>", text)) for name, text in texts.items()}

    if statements is None:
        statements = parse(request)
    settings = {stage: parsed(texts) for stage, texts in request.settings.items()}
    return elaborate(statements, parsed(request.consts), settings, request.lenient)


@_refusing_depth()
def differentiated(program: Program) -> Derived:
    from backpass.compiler.routines.assemble import assemble

    with reporting_mistakes():
        return assemble(program)


@contextmanager
def reporting_mistakes() -> Iterator[None]:
    try:
        yield
    except Mistake as mistake:
        raise compile_error([mistake]) from None
