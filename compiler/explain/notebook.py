"""How a model shows itself in a notebook."""

import html

from pygments.formatters import HtmlFormatter

from backpass.compiler.explain.formats import explain
from backpass.compiler.explain.page import highlighted
from backpass.compiler.open_sizes import SizesNeeded
from backpass.compiler.pipeline import Request


def notebook_view(request: Request) -> str:
    """The page in a frame, which keeps its styles and the notebook's apart."""
    try:
        page = explain(request, "html")
    except SizesNeeded:
        note = "<p>This model takes sizes from its training data. Once it is fitted, it shows its derivation here.</p>"
        return highlighted(request.source, HtmlFormatter(noclasses=True)) + note
    style = "width: 100%; height: 720px; border: 1px solid #8884"
    return (
        f'<iframe title="Backpass model" sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
    )
