"""What each table of the report shows, and how its ratios are defined."""

from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.example_cases import SKIPPED
from benchmarks.lineups import JAX, NUMPY, ONNX, PRELUDE, SKLEARN, TORCH
from benchmarks.results import Figures, Record

Ratio = Callable[[Record], float | None]
IMPORT_NUMPY = '`python -c "import numpy"`'


def microseconds(seconds: float) -> str:
    return f"{seconds * 1e6:.1f}" if seconds < 100e-6 else f"{seconds * 1e6:,.0f}"


def _in_microseconds(figures: Figures) -> str:
    return microseconds(figures.median)


def _in_seconds(figures: Figures) -> str:
    return f"{figures.median:.2f}"


def _score(figures: Figures) -> str:
    return "" if figures.score is None else f"{figures.score:.3g}"


def speedup(record: Record) -> float | None:
    """The best peer's time over Backpass's."""
    if record.subject and record.peers:
        return min(peer.median for peer in record.peers) / record.subject.median
    return None


def _memory_share(record: Record) -> float | None:
    if record.subject and record.peers:
        return record.subject.peak_bytes / min(peer.peak_bytes for peer in record.peers)
    return None


def _time_over(above: str | None, below: str | None) -> Ratio:
    """Each is a contender's title, or None for Backpass."""

    def ratio(record: Record) -> float | None:
        first, second = (record.figures.get(title) if title else record.subject for title in (above, below))
        return first.median / second.median if first and second else None

    return ratio


@dataclass(frozen=True)
class View:
    """One table: a row for each record, a column for each contender, and then the ratios."""

    caption: str
    cell: Callable[[Figures], str]
    ratios: dict[str, Ratio] = field(default_factory=dict)
    has_mean: bool = False
    only: tuple[str, ...] = ()  # the contenders, if not all; a row must then have each of them


STEP = "Microseconds a training step."
STEPS = View(STEP, _in_microseconds, {"ratio": speedup}, has_mean=True)
LOSSES = View("The loss at the end, after equally many steps; for an RBM, the squared reconstruction error.", _score)
PEAKS = View(
    "Each process's peak resident memory, in MiB.",
    lambda figures: f"{figures.peak_bytes / 2**20:,.0f}",
    {"share of the lightest peer's": _memory_share},
)
LEFT_OUT = "; ".join(f"`{name}.nn` {reason}" for name, reason in SKIPPED.items())

# For each section: its title, the heading of its first column, and its tables.
TABLES: dict[str, tuple[str, str, list[View]]] = {
    "standard": (
        "The standard cases",
        "widths@batch",
        [
            STEPS,
            View(
                "The NumPy back end beside scikit-learn, whose `BernoulliRBM` runs PCD-1 in place of CD-1.",
                _in_microseconds,
                {"ratio": _time_over(SKLEARN.title, NUMPY.title)},
                only=(NUMPY.title, SKLEARN.title),
            ),
            LOSSES,
        ],
    ),
    "shapes": ("Shapes that nothing was tuned to", "widths@batch", [STEPS, LOSSES]),
    "images": ("Images", "model@batch", [STEPS, LOSSES]),
    "random-images": ("Networks for images that nothing was tuned to", "layers@batch", [STEPS, LOSSES]),
    "sequences": ("Sequences", "model@batch", [STEPS, LOSSES]),
    "random-sequences": ("Networks for sequences that nothing was tuned to", "layers@batch", [STEPS, LOSSES]),
    "memory": ("Memory in training", "model@batch", [PEAKS]),
    "rbm": ("Other RBMs", "units@batch", [STEPS, LOSSES]),
    "own": (
        "A user's own code",
        "widths@batch",
        [View(STEP, _in_microseconds, {"ratio": speedup, "to the prelude": _time_over(PRELUDE.title, None)}), LOSSES],
    ),
    "predict": (
        "Prediction",
        "model@rows",
        [
            View(
                "Microseconds a call, from a host array to a host array.",
                _in_microseconds,
                {f"to {peer.title}": _time_over(peer.title, None) for peer in (JAX, TORCH, ONNX)},
            ),
            View("The mean of each row's highest probability, from the same weights.", _score),
        ],
    ),
    "examples": (
        "The examples",
        "model",
        [
            View(
                f"{STEP} A step of gensim is as many pairs as one of `word2vec.nn`'s batches; it updates after each "
                f"pair, and computes no loss. Left out: {LEFT_OUT}.",
                _in_microseconds,
                {"ratio": speedup},
                has_mean=True,
            ),
            LOSSES,
        ],
    ),
    "runs": (
        "Start to finish",
        "model, caches",
        [
            View(
                "Seconds from the start of a process to its end: `backpass train` beside the scripts in "
                "`benchmarks/scripts/`. Only Backpass and JAX keep a cache of compiled code.",
                _in_seconds,
                {"ratio": speedup, "to PyTorch": _time_over(TORCH.title, None)},
            ),
            PEAKS,
            View("The last epoch's loss. Each script draws its own initial weights.", _score),
        ],
    ),
    "waiting": (
        "Waiting",
        "command",
        [View("Seconds for the whole process.", _in_seconds, {"times as long": _time_over(None, IMPORT_NUMPY)})],
    ),
    "interfaces": ("Interfaces", "model", [View("Seconds for the same training, with warm caches.", _in_seconds)]),
    "products": ("One product, spelled in many ways", "", []),
    "sweep": ("Sweeps", "", []),
    "streaming": ("Streaming", "", []),
    "ranks": ("Several processes", "", []),
}
