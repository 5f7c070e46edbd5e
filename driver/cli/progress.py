"""Showing how training goes: a line for each epoch and, on a terminal, a bar for the epoch under way."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, NoReturn

from backpass.cli.printing import tell

if TYPE_CHECKING:
    from tqdm import tqdm

    from backpass.runtime.core.loop import Progress


class ProgressDisplay:
    def __init__(self) -> None:
        self._on_terminal = sys.stderr.isatty()
        self._bar: tqdm[NoReturn] | None = None

    def __call__(self, progress: Progress) -> None:
        title = f"{progress.stage} epoch {progress.epoch}/{progress.last_epoch}".lstrip()
        values = "  ".join(f"{name} {value:.4g}" for name, value in progress.values.items())
        if progress.rows_done == progress.rows:
            self.close()
            tell(f"{title}  {values}")
        elif self._bar is not None:
            self._bar.set_postfix_str(values, refresh=False)
            self._bar.update(progress.rows_done - self._bar.n)
        elif self._on_terminal:
            from tqdm import tqdm

            # A terminal may report its size as 0, at which tqdm would draw nothing.
            columns, lines = os.get_terminal_size(sys.stderr.fileno())
            self._bar = tqdm(
                desc=title,
                total=progress.rows,
                initial=progress.rows_done,
                postfix=values,
                bar_format="{desc} {percentage:3.0f}%|{bar}| {remaining} left{postfix}",
                ncols=(columns or 80) - 1,
                nrows=lines or 24,
                leave=False,
            )

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None
