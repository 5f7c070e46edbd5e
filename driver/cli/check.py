"""`backpass check`."""

import argparse
import math

from backpass.building import build
from backpass.cli import options
from backpass.cli.models import read_with_data
from backpass.cli.printing import print_table, tell


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser, purpose="rows to take the model's open sizes from")


def run(args: argparse.Namespace) -> int:
    program, _ = read_with_data(args)
    summary = build.check(program.source, program.filename, program.consts, program.is_saved)
    tell(*summary.warnings)
    rows = [("input", name, type_text) for name, type_text in summary.inputs.items()]
    rows += [("param", name, f"real{list(shape) or ''}") for name, shape in summary.parameters.items()]
    rows += [("output", name, type_text) for name, type_text in summary.outputs.items()]
    rows += [("stage", name, "") for name in summary.stages]
    print_table(rows)
    if summary.open_sizes:
        print(f"{args.model}: ok so far; to check the rest, give --data, or --set {' and '.join(summary.open_sizes)}")
        return 0
    count = sum(math.prod(shape) for shape in summary.parameters.values())
    print(f"{args.model}: ok, {count:,} parameter{'' if count == 1 else 's'}")
    return 0
