"""What `train` records beside the run: a JSON-lines log, and a picture of the curves."""

import argparse
import itertools
import json
import os
import sys
import time
from typing import Any

from backpass.base.atomic import atomic_write
from backpass.base.errors import Error
from backpass.base.json_values import finite_or_none
from backpass.cli.paths import check_output
from backpass.cli.printing import tell
from backpass.runtime.core.loop import Progress

Entry = dict[str, Any]

SECONDS_BETWEEN_PLOTS = 30.0
MOST_POINTS = 2000


def add_tracking(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--log", metavar="FILE", help="write a line of JSON as each epoch ends")
    parser.add_argument("--plot", metavar="FILE", help="draw the loss and the metrics in a .png, .svg or .pdf file")


class Log:
    """Each line is complete on disk when its epoch ends. An old file stays as it is until the first step is done."""

    def __init__(self, path: str, earlier: list[Entry]) -> None:
        self.path, self.earlier, self.has_begun = path, earlier, False

    def __call__(self, progress: Progress) -> None:
        def is_saved(entry: Entry) -> bool:
            """A run that crashed has logged epochs after its last save, which it now does again."""
            return bool(entry["stage"] != progress.stage or entry["epoch"] < progress.epoch)

        if not self.has_begun:
            with atomic_write(self.path) as file:
                file.writelines(map(_line, itertools.takewhile(is_saved, self.earlier)))
            self.has_begun, self.earlier = True, []
        if progress.rows_done == progress.rows:
            with open(self.path, "ab") as file:
                file.write(_line(finite_or_none(progress.entry)))


def _line(entry: Entry) -> bytes:
    return json.dumps(entry).encode() + b"\n"


def _read_log(path: str) -> list[Entry]:
    with open(path, "rb") as file:
        lines = [(number, line.strip()) for number, line in enumerate(file.read().splitlines(), 1) if line.strip()]
    if lines and b'{"stage"'.startswith((last := lines[-1][1])[:8]) and not last.endswith(b"}"):
        lines.pop()  # a crash cut it short
    entries = []
    for number, line in lines:
        try:
            entry = json.loads(line)
        except (ValueError, RecursionError):
            entry = None
        if not (isinstance(entry, dict) and "stage" in entry and isinstance(entry.get("epoch"), int)):
            raise Error(f"{path} is not a log: line {number} is no JSON object with a stage and an epoch")
        entries.append(entry)
    return entries


class Tracking:
    """A `progress` callback. A file that can no longer be written costs a warning, and not the run."""

    def __init__(self, args: argparse.Namespace, output: str, command: dict[str, Any], is_resumed: bool) -> None:
        """The curves are kept in `command`, and so in the saved run, for a resumed one to draw from the start."""
        paths = [path for path in (args.log, args.plot) if path is not None]
        for path in paths:
            check_output(path, args)
        if len({os.path.realpath(path) for path in (output, *paths)}) <= len(paths):
            raise Error("-o, --log and --plot each need a file of their own")
        earlier = []
        if args.log and os.path.isfile(args.log) and not args.force:
            if not args.resume:
                raise Error(f"{args.log} exists; go on with --resume, replace it with --force, or choose another name")
            earlier = _read_log(args.log)
        if args.plot:
            from backpass.pictures.charts import check_chart

            check_chart(args.plot)
            command.setdefault("curves", [])
        self.log = Log(args.log, earlier if is_resumed else []) if args.log else None
        self.plot: str | None = args.plot
        self.curves: list[Entry] | None = command.get("curves")
        self.due = time.monotonic() + SECONDS_BETWEEN_PLOTS

    def __call__(self, progress: Progress) -> None:
        if self.log:
            try:
                self.log(progress)
            except OSError as error:
                tell(f"warning: the log {self.log.path} ends here: {error.strerror}")
                self.log = None
        if self.curves is not None and progress.rows_done == progress.rows:
            self.curves.append(finite_or_none(progress.entry))
            if len(self.curves) > MOST_POINTS:
                self.curves[:] = _thinned(self.curves)
            if time.monotonic() > self.due:
                self._draw()

    def close(self) -> None:
        if self.plot and not self.curves and not sys.exc_info()[0]:  # an error says why by itself
            tell(f"warning: no epoch has ended, so {self.plot} was not drawn")
        self._draw()

    def _draw(self) -> None:
        if self.plot and self.curves:
            from backpass.pictures.charts import write_curves

            try:
                write_curves(self.plot, self.curves)
            except OSError as error:
                tell(f"warning: cannot draw {self.plot}: {error.strerror}")
        self.due = time.monotonic() + SECONDS_BETWEEN_PLOTS


def _thinned(curves: list[Entry]) -> list[Entry]:
    """About half of the most points, evenly spaced. Each stage keeps its first and its last."""
    stages = [list(entries) for _, entries in itertools.groupby(curves, lambda entry: entry["stage"])]
    kept = []
    for entries in stages:
        stride = entries[-1]["epoch"] * 2 * len(stages) // MOST_POINTS + 1
        firsts = {entry["epoch"] // stride: entry for entry in reversed(entries[:-1])}
        kept += [*reversed(firsts.values()), entries[-1]]
    return kept
