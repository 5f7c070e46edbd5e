"""`backpass sweep`."""

import argparse
import os
import sys
from collections.abc import Collection

from tqdm import tqdm

import backpass
from backpass.base.errors import Error
from backpass.building.outline import outline_of
from backpass.cli import options
from backpass.cli.checkpoints import Interruptible
from backpass.cli.models import read_program
from backpass.cli.paths import SWEEP_RECORD, check_output, fresh_name, load_data, still_free
from backpass.cli.printing import print_table, tell
from backpass.cli.train import name_device
from backpass.compiler.pipeline import Request
from backpass.runtime.devices import find_device
from backpass.runtime.ranks.world import world

BAR = "sweep {percentage:3.0f}%|{bar}| {remaining} left"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser, purpose="the training rows, if the model reads any")
    options.add_data(parser, "--valid", purpose="the validation rows")
    parser.add_argument(
        "--grid",
        type=_axis,
        action="append",
        default=[],
        metavar="NAME=A,B,...",
        help="the values to try for a const, as in lr=0.1,0.01 or widths=[64],[64,32]; may be repeated",
    )
    parser.add_argument("--seeds", type=options.whole_number(1), default=1, metavar="N", help="try the seeds 0 to N-1")
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("--minimize", metavar="METRIC", help="rank by this, lowest first; default: loss")
    goal.add_argument("--maximize", metavar="METRIC", help="rank by this, highest first")
    parser.add_argument("-o", "--output", metavar="FILE", help="for the best model; default: a fresh name")
    existing = parser.add_mutually_exclusive_group()
    existing.add_argument("--resume", action="store_true", help="go on with the sweep in FILE.sweep, if there is one")
    existing.add_argument("--force", action="store_true", help="start again, and replace FILE and FILE.sweep")
    options.add_duration(parser)
    options.add_batch(parser)
    options.add_dtype(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    if args.resume and not args.output:
        raise Error("--resume needs the sweep's file, as -o FILE")
    if len(grid := dict(args.grid)) < len(args.grid):
        raise Error("give each const one --grid, with all its values")
    output = world().from_first(args.output or fresh_name(args.model))
    record, is_taken = _make_room(args, output)
    inputs = _inputs(args)
    data, valid = load_data(args, inputs), load_data(args, inputs, "valid")
    name_device(args, find_device(args.device))
    signals, is_quiet = Interruptible(), not sys.stderr.isatty()
    try:
        with (
            tqdm(total=1.0, bar_format=BAR, leave=False, disable=is_quiet) as bar,
            signals.catching_interrupt(),
            options.asking_for_data(args, bool(inputs)),
        ):

            def progress(share: float) -> None:
                bar.update(min(share, 1) - bar.n)
                if signals.interrupted:
                    raise KeyboardInterrupt

            result = backpass.sweep(
                args.model,
                data,
                grid,
                args.seeds,
                valid=valid or None,
                checkpoint=record,
                resume=args.resume,
                progress=progress,
                consts=dict(args.consts),
                **options.given(args, "minimize", "maximize", "device", "schedule", "dtype"),
                **options.given(args, "epochs", "steps", "batch"),
            )
    except KeyboardInterrupt:
        if record and os.path.exists(record):
            tell(f"to go on, run the same command with -o {output} --resume")
        raise
    tell(*result.warnings)
    if args.data and not result.validated:
        tell("warning: with no holdout and no --valid, the ranking is by the rows that the runs trained on")
    print_table(result.cells())
    best = result.best_run
    if world().rank == 0:
        output = output if is_taken else still_free(output)
        result.best.save(output)
    chosen = [f"{name}={value}" for name, value in best.consts.items()]
    print(f"saved {output} ({', '.join([*chosen, f'seed {best.seed}'])})")
    return 0


def _inputs(args: argparse.Namespace) -> Collection[str] | None:
    if not os.path.isfile(args.model):  # a pipe can be read only once
        return None
    program = read_program(args)
    return outline_of(Request(program.source, program.filename)).inputs


def _make_room(args: argparse.Namespace, output: str) -> tuple[str | None, bool]:
    """Gives the record's path, unless the output is a device such as /dev/null, and whether that may be replaced."""
    check_output(output, args)
    record = output + SWEEP_RECORD
    exists, has_output, has_record = world().from_first(
        (os.path.exists(output), os.path.isfile(output), os.path.isfile(record))
    )
    if exists and not has_output:
        return None, True
    check_output(record, args)
    if (has_output or has_record) and not (args.force or (args.resume and has_record)):
        advice = "go on with --resume, " * has_record + "replace it with --force, or choose another name with -o"
        raise Error(f"{record if has_record else output} exists; {advice}")
    return record, has_output or args.force


def _axis(text: str) -> tuple[str, list[str]]:
    """Commas inside brackets belong to one value."""
    name, _, rest = text.partition("=")
    values, depth = [""], 0
    for character in rest:
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            values.append("")
        else:
            values[-1] += character
    if not name.strip().isidentifier() or not all(map(str.strip, values)):
        raise argparse.ArgumentTypeError(f"expected NAME=A,B,..., not {text!r}")
    return name.strip(), [value.strip() for value in values]
