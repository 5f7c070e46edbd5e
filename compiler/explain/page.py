"""One HTML page that needs nothing else. Each part of it lists the lines of the source that it comes from."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from pygments import highlight
from pygments.formatters import HtmlFormatter

from backpass.compiler import pipeline
from backpass.compiler.explain.chapters import chapters
from backpass.compiler.explain.documents import about, runs
from backpass.compiler.explain.equations import Name
from backpass.compiler.explain.formulas import Formulas
from backpass.compiler.explain.graph import HEIGHT, Graph
from backpass.compiler.explain.notations import Html
from backpass.compiler.ir.node import Node
from backpass.compiler.ir.program import Routine
from backpass.compiler.pipeline import Request
from backpass.compiler.routines.assemble import Derived
from backpass.compiler.targets.opencl.emit import opencl_code
from backpass.compiler.targets.opencl.planning.plan import title
from backpass.compiler.targets.opencl.profile import Machine, Profile
from backpass.compiler.targets.opencl.schedule import schedule
from backpass.compiler.templating import render
from backpass.grammar.lexer import BackpassLexer


@dataclass
class Kernels:
    """One routine's."""

    name: str
    waves: list[list[tuple[str, str, list[int]]]]  # each phase's title, summary and lines
    paragraphs: list[tuple[str, list[int]]]  # of the generated source, with the lines that each quotes


def _lines_of(nodes: Iterable[Node]) -> list[int]:
    return sorted({node.origin.span.line for node in nodes if node.origin and not node.origin.span.source.is_prelude})


def _kernels(routine: Routine, machine: Machine) -> Kernels:
    plan = schedule(pipeline.simplified(routine), machine)
    waves = [
        [(title(each.phase), plan.summary(each), _lines_of(each.phase.nodes)) for each in wave]
        for wave in plan.waves.waves
    ]
    paragraphs = re.split(r"(?<=\n)\n+(?=\S)", opencl_code([plan], machine).text)
    quoted = [[int(line) for line in re.findall(r"^/\* line (\d+):", text, re.MULTILINE)] for text in paragraphs]
    return Kernels(routine.name, waves, list(zip(paragraphs, quoted, strict=True)))


def highlighted(source: str, formatter: "HtmlFormatter[str]") -> str:
    return highlight(source, BackpassLexer(stripnl=False), formatter)


def as_html(heading: str, request: Request, derived: Derived) -> str:
    """A model that runs on NumPy is shown with the kernels that a common CPU would get."""
    program, machine = derived.program, Machine(request.profile or Profile(), request.dtype)
    routines = [*(stage.step for stage in derived.stages), derived.predict]
    kernels = [_kernels(routine, machine) for routine in routines if routine.roots]
    found = chapters(derived)
    declared = {name: _lines_of([node]) for name, node in program.inputs.items()}
    declared |= {name: [kept.span.line] for name, kept in program.kept.items()}

    def linked(name: Name, lines: list[int]) -> list[int]:
        """A parameter, its gradient and its new value also belong to the line that declares it."""
        return list(dict.fromkeys([*lines, *declared.get(name.word, [])]))

    return render(
        "explain.html.j2",
        title=heading,
        source=highlighted(request.source, HtmlFormatter(nowrap=True)).removesuffix("\n").split("\n"),
        parameters=program.parameters,
        chapters=[(chapter, Formulas(chapter.names, Html())) for chapter in found],
        graphs=[(chapter, Graph(chapter)) for chapter in [c for c in found if c.is_stage] or found[-1:]],
        kernels=kernels,
        machine=machine,
        box_height=HEIGHT,
        about=about,
        runs=runs,
        linked=linked,
    )
