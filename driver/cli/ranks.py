"""What a command does when `mpiexec` or `srun` has started it several times."""

import argparse
import os
from contextlib import ExitStack, redirect_stderr, redirect_stdout

from backpass.base.errors import Error
from backpass.runtime.ranks.ending import failing_together
from backpass.runtime.ranks.world import GO_ALONE, go_alone, world

WRITTEN = ("output", "plot")


def run_on_ranks(args: argparse.Namespace, argv: list[str], is_shared: bool, quiet: ExitStack) -> int:
    """Ranks that write different files run apart. Else they share the work, or the first does it for the others."""
    files = [os.path.abspath(path) for name in WRITTEN if (path := getattr(args, name, None))]
    if not (files or is_shared) or world().size == 1:
        return int(args.run(args))
    ranks, own = world(), files[:1] or [os.getcwd(), *argv]
    results = ranks.gather(own)
    if not is_shared or all(results.count(result) == 1 for result in results):
        go_alone()
        return int(args.run(args)) if results.index(own) == ranks.rank else 0
    if ranks.rank:
        nowhere = quiet.enter_context(open(os.devnull, "w", encoding="utf-8", errors="replace"))  # noqa: SIM115
        quiet.enter_context(redirect_stdout(nowhere))
        quiet.enter_context(redirect_stderr(nowhere))
    with failing_together():
        if results.count(own) < ranks.size:
            raise Error(f"the ranks must all have the same output file, or each its own; {GO_ALONE}")
        return int(args.run(args))
