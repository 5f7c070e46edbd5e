"""`backpass tune`."""

import argparse
import statistics

from backpass.cli import options
from backpass.cli.models import read_with_data
from backpass.cli.printing import print_table, tell
from backpass.tuning.search import tune
from backpass.tuning.workload import Setup, set_up


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser, purpose="rows to use instead of random ones")
    options.add_batch(parser)
    options.add_dtype(parser)
    options.add_device(parser)


def read_setup(args: argparse.Namespace) -> Setup:
    program, data = read_with_data(args)
    return set_up(
        program.source,
        program.filename,
        consts=program.consts,
        data=data,
        device=args.device,
        schedule=args.schedule,
        dtype=args.dtype or program.dtype,
        batch=args.batch,
    )


def run(args: argparse.Namespace) -> int:
    outcome = tune(read_setup(args), tell)
    rows = [("candidate", "microseconds a step", "")]
    for each in outcome.candidates:
        time = f"{statistics.median(each.seconds) * 1e6:,.1f}" if each.seconds else "-"
        verdict = f"rejected: {each.fault}" if each.fault else "chosen" if each is outcome.winner else ""
        rows.append((each.title, time, verdict))
    print_table(rows)
    print(f"saved {outcome.path}")
    return 0
