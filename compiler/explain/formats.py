"""From a model's source to its explanation."""

import os

from backpass.base.errors import Error
from backpass.compiler import pipeline
from backpass.compiler.diagnostics import printable
from backpass.compiler.explain.chapters import chapters
from backpass.compiler.explain.documents import as_latex, as_text
from backpass.compiler.pipeline import Request

#: With the endings of each one's files.
FORMATS = {"text": [".txt", ""], "latex": [".tex"], "html": [".html", ".htm"]}


def explain(request: Request, format: str = "text") -> str:
    if format not in FORMATS:
        raise Error(f"format must be one of {', '.join(FORMATS)}, not {format!r}")
    derived = pipeline.differentiated(pipeline.elaborated(request))
    title = printable(os.path.basename(request.filename))
    with pipeline.reporting_mistakes():
        if format == "html":
            from backpass.compiler.explain.page import as_html

            return as_html(title, request, derived)
        return (as_text if format == "text" else as_latex)(title, chapters(derived))
