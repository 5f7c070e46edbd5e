"""`backpass gradcheck`."""

import argparse

from backpass.base.errors import Error
from backpass.checks.gradcheck import gradcheck
from backpass.cli import options
from backpass.cli.models import read_with_data
from backpass.cli.printing import print_table


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser, purpose="rows to use instead of random ones")
    options.add_seed(parser, "the weights and the random rows")
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    program, data = read_with_data(args)
    checks = gradcheck(
        program.source,
        program.filename,
        consts=program.consts,
        data=data,
        device=args.device,
        schedule=args.schedule,
        seed=args.seed or 0,
        lenient=program.is_saved,
    )
    if not checks:
        raise Error(f"{args.model} trains no parameter, so it has no gradient to check")
    rows = [(check.stage, check.parameter, f"{check.error:.1e}", "ok" if check.ok else "FAILED") for check in checks]
    print_table([("stage", "parameter", "relative error", ""), *rows])
    return 0 if all(check.ok for check in checks) else 1
