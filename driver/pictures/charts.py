"""Training curves and confusion matrices, drawn with Matplotlib."""

import math
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backpass.base.atomic import StrPath, atomic_write
from backpass.base.errors import DataError
from backpass.base.extras import needing

FORMATS = (".png", ".svg", ".pdf")
PANEL_INCHES, PANELS_IN_A_ROW = (4.2, 3.2), 4
MOST_DOTS = 30
# A loss that falls further than this would lie flat along a linear axis.
WIDEST_LINEAR_RANGE = 30
# A value that varies by less than this share is drawn flat, so that rounding does not look like learning.
LEAST_RANGE = 1e-3
MOST_NUMBERED, MOST_NAMED, LONGEST_LABEL = 24, 60, 24
TITLE_LETTERS_AN_INCH = 9


def check_chart(path: StrPath) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise DataError(f"cannot draw in {path}: the name must end in .png, .svg or .pdf")
    with needing("plots", "drawing a chart"):
        import matplotlib  # noqa: F401


@contextmanager
def _figure(path: StrPath, width: float, height: float) -> Iterator[Any]:
    check_chart(path)
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Names and labels are plain text, with or without dollar signs.
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(width, height), dpi=110, layout="constrained")
        yield figure
        with atomic_write(path) as file:
            figure.savefig(file, format=Path(path).suffix.lower()[1:])


def write_curves(path: StrPath, history: Sequence[Mapping[str, Any]]) -> None:
    """Draws what `fit` returned: a panel for the loss and for each metric, in each stage."""
    stages = [(stage, list(entries)) for stage, entries in groupby(history, lambda entry: entry["stage"])]
    panels = []
    for stage, entries in stages:
        names = list({name: None for entry in entries for name in entry if name not in ("stage", "epoch")})
        panels += [
            (f"{stage}: {name}" if len(stages) > 1 else name, name, entries)
            for name in names
            if name not in [f"valid_{other}" for other in names]
        ]
    if not panels:
        raise DataError("the history has no epoch to draw")
    in_a_stage = math.ceil(len(panels) / len(stages))
    columns = min(in_a_stage if in_a_stage > 1 else len(panels), PANELS_IN_A_ROW)
    rows = math.ceil(len(panels) / columns)
    with _figure(path, PANEL_INCHES[0] * columns, PANEL_INCHES[1] * rows) as figure:
        for number, (title, name, entries) in enumerate(panels, 1):
            _curve(figure.add_subplot(rows, columns, number, title=title, xlabel="epoch"), name, entries)


def _curve(axes: Any, name: str, entries: Sequence[Mapping[str, Any]]) -> None:
    from matplotlib.ticker import LogFormatter, MaxNLocator

    epochs, drawn = [entry["epoch"] for entry in entries], []
    for label, key in (("training", name), ("validation", f"valid_{name}")):
        if any(key in entry for entry in entries):
            values = np.array([entry.get(key) for entry in entries], float)
            axes.plot(epochs, values, label=label, marker="." if len(entries) <= MOST_DOTS else "")
            drawn += values[np.isfinite(values)].tolist()
    if drawn and 0 < WIDEST_LINEAR_RANGE * min(drawn) < max(drawn):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the usual ones write formulas
        axes.yaxis.set_minor_formatter(LogFormatter(labelOnlyBase=True))
    elif drawn and 0 < max(drawn) - min(drawn) < (margin := abs(drawn[0]) * LEAST_RANGE):
        axes.set_ylim(drawn[0] - margin, drawn[0] + margin)
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.grid(alpha=0.3)
    axes.legend()


def write_confusion(path: StrPath, counts: NDArray[Any], labels: Sequence[str], title: str) -> None:
    """Each cell's shade is its share of its row, so that a rare class shows as well as a common one."""
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    labels = [label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…" for label in labels]
    side = min(max(0.5 * len(labels), 2.8), 11) + 1 + 0.06 * max(map(len, labels))
    with _figure(path, side + 0.9, side) as figure:
        axes = figure.add_subplot(xlabel="predicted", ylabel="true")
        axes.set_title(textwrap.fill(title, int(side * TITLE_LETTERS_AN_INCH)))
        figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the true class", shrink=0.8)
        named = range(0, len(labels), math.ceil(len(labels) / MOST_NAMED))
        angle = 45 if len(labels) <= MOST_NUMBERED else 90
        slant = {"rotation": angle, "ha": "right", "rotation_mode": "anchor"} if max(map(len, labels)) > 2 else {}
        axes.set_xticks(named, [labels[place] for place in named], **slant)
        axes.set_yticks(named, [labels[place] for place in named])
        for row, column in np.argwhere(counts) if len(labels) <= MOST_NUMBERED else ():
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{counts[row, column]:,}", ha="center", va="center", color=colour, size=9)
