"""Chapters as plain text or as LaTeX."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from backpass.compiler.explain.chapters import Chapter, Section
from backpass.compiler.explain.equations import Equation
from backpass.compiler.explain.formulas import Formulas
from backpass.compiler.explain.notations import Latex, Notation
from backpass.compiler.ir.loops import Item
from backpass.compiler.ir.node import Node

COMMENT_COLUMN = 56
REMARKS = {
    "positive phase": "Positive phase: the units are clamped to the data.",
    "the chain": "The chain: Gibbs sampling, through which no gradient flows.",
    "negative phase": "Negative phase: the units are those that the chain reached.",
    "data less model": "The free energy of the data, less that of the chain's state.",
}
PREAMBLE = r"""\documentclass{article}
\usepackage{amsmath}
\usepackage[margin=25mm]{geometry}
\setlength{\parindent}{0pt}
\setlength{\parskip}{6pt}
% An equation that may break after any operator, with its shape and its line of the source at the right.
\newcommand{\derived}[3][0em]{\par{\raggedright\leftskip=\dimexpr 1em + #1\relax\hangindent=3em\lineskip=4pt
  $\displaystyle #2$\hfill\mbox{}\allowbreak\hspace*{1em plus 1fill}\mbox{\footnotesize #3}\par}}
\raggedright
\begin{document}"""


@dataclass
class Run:
    """Equations that follow one another, under a remark or as the body of a loop."""

    remark: str
    opens: list[tuple[int, list[Node]]]  # the loops that start here, each with its rounds and the items that it takes
    depth: int
    closes: int
    equations: list[Equation]


def runs(section: Section) -> Iterator[Run]:
    items = [each for each in section.equations if isinstance(each.target.op, Item)]
    others = (each for each in section.equations if not isinstance(each.target.op, Item))
    parts = [list(part) for _, part in groupby(others, lambda each: (each.loop, not each.loop and each.remark))]
    nests, latest = [(), *(part[0].loop.nest if part[0].loop else () for part in parts), ()], ""
    for equations, before, nest, after in zip(parts, nests, nests[1:], nests[2:], strict=False):
        remark = equations[0].remark
        new = (loop for loop in nest if loop not in before)
        opens = [(loop.rounds.count, [each.target for each in items if each.loop is loop]) for loop in new]
        closes = sum(loop not in after for loop in nest)
        yield Run(REMARKS.get(remark, remark) * (remark != latest), opens, len(nest), closes, equations)
        latest = remark or latest


def about(equation: Equation) -> str:
    shape, lines = equation.target.shape, equation.lines
    return ", ".join([str(list(shape))] * bool(shape) + [f"line {line}" for line in lines[:1]])


def as_text(title: str, chapters: Sequence[Chapter]) -> str:
    """Prose is in comments, so that all else is equations."""
    blocks = [[f"# {title}"]]
    for chapter in chapters:
        formulas = Formulas(chapter.names, Notation())
        blocks.append([f"# ======== {chapter.title} ========"])
        for section in chapter.sections:
            legend = " d_x is the gradient by x." * (section.equations[0].section == "backward")
            lines = [f"# ---- {section.title} ----"] * bool(section.title)
            lines += [f"# {line}" for line in textwrap.wrap(section.note + legend, 98)]
            for run in runs(section):
                lines += ["", f"# {run.remark}"] * bool(run.remark)
                for depth, loop in enumerate(run.opens, run.depth - len(run.opens)):
                    lines.append(f"{'  ' * depth}{formulas.heading(*loop)} {{")
                for equation in run.equations:
                    text, comment = "  " * run.depth + " ".join(formulas.equation(equation)), about(equation)
                    lines.append(f"{text:{COMMENT_COLUMN - 2}}  # {comment}" if comment else text)
                lines += ["  " * (run.depth - closed) + "}" for closed in range(1, run.closes + 1)]
            blocks.append(lines)
    return "\n\n".join("\n".join(lines) for lines in blocks) + "\n"


def as_latex(title: str, chapters: Sequence[Chapter]) -> str:
    latex = Latex()
    lines = [PREAMBLE, rf"{{\LARGE\bfseries {latex.text(title)}}}"]
    for chapter in chapters:
        formulas = Formulas(chapter.names, latex)
        lines += ["", rf"\section*{{{latex.text(chapter.title)}}}"]
        for section in chapter.sections:
            lines += [rf"\subsection*{{{section.title}}}"] * bool(section.title) + [latex.text(section.note)]
            for run in runs(section):
                lines += [rf"\par\emph{{{run.remark}}}"] * bool(run.remark)
                opened = enumerate(run.opens, run.depth - len(run.opens))
                rows = [(depth, formulas.heading(*loop) + latex.word(":"), "") for depth, loop in opened]
                rows += [(run.depth, " ".join(formulas.equation(each)), about(each)) for each in run.equations]
                for depth, formula, comment in rows:
                    line = rf"\derived{f'[{2 * depth}em]' * bool(depth)}{{{formula}}}{{{comment}}}"
                    lines += textwrap.wrap(line, 120, break_long_words=False, break_on_hyphens=False)
    return "\n".join([*lines, r"\end{document}"]) + "\n"
