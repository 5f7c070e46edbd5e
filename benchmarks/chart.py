"""The README's chart: Backpass's speed over the best peer's, in each standard case."""

import statistics
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from backpass.base.atomic import atomic_write
from benchmarks.families import STANDARD
from benchmarks.results import Results
from benchmarks.tables import speedup

# The page shows through, so each colour is a middle tone that stands out from both white and black.
INK, BAR, MEAN = "#737c86", "#3b8be0", "#d9822b"
STYLE = dict.fromkeys(["text.color", "axes.labelcolor", "xtick.color", "ytick.color"], INK) | {
    "font.size": 11,
    "svg.hashsalt": "backpass",  # the same results then give the same file
}
KINDS = {"": "MLP", "dae": "Denoising autoencoder", "vae": "VAE", "cd1": "RBM, CD-1", "cd10": "RBM, CD-10"}


def _label(case: str) -> str:
    shape, _, kind = case.partition("/")
    return f"{KINDS[kind]}  {shape.replace('@', ', batch ')}"


def draw_chart(results: Results, path: Path) -> None:
    measured = {record.case: speedup(record) for record in results.records if record.table == "standard"}
    ratios = {_label(case): measured[case] for case in map(str, STANDARD) if measured.get(case)}
    if not ratios:
        raise ValueError("the chart needs a standard case that both Backpass and a peer have run")
    colours = [BAR] * len(ratios) + [MEAN]
    ratios["geometric mean"] = statistics.geometric_mean(ratios.values())
    with matplotlib.rc_context(STYLE):
        figure = Figure((8.5, 1 + 0.3 * len(ratios)), layout="constrained")
        axes = figure.subplots()
        axes.barh(list(ratios), ratios.values(), 0.68, color=colours)
        # In a column of their own, where no line crosses them.
        values = axes.secondary_yaxis("right")
        values.set_yticks(range(len(ratios)), [f"{ratio:.2f}×" for ratio in ratios.values()], fontweight="bold")
        axes.axvline(1, color=INK, linewidth=1.5)
        axes.axvline(2, color=INK, linewidth=1.5, linestyle="--")
        axes.set_xticks([1, 2], ["1×", "2×"])
        axes.set(xlim=(0, 1.02 * max(2.1, *ratios.values())), ylim=(len(ratios) - 0.4, -0.6))
        axes.set_xlabel("Backpass's speed over the best peer's")
        for each in (axes, values):
            each.spines[:].set_visible(False)
            each.tick_params(length=0, pad=6)
        with atomic_write(path) as file:
            figure.savefig(file, format="svg", transparent=True, metadata={"Date": None, "Creator": None})
