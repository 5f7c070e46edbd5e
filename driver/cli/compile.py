"""`backpass compile`."""

import argparse

from backpass.building import build
from backpass.cli.generating import add_options, write_text
from backpass.cli.models import read_with_data
from backpass.cli.paths import check_output
from backpass.cli.printing import tell
from backpass.compiler import STAGES


def configure(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    parser.add_argument("--target", choices=["numpy", "opencl"], default="numpy", help="default: numpy")
    parser.add_argument("--emit", choices=STAGES, help="write what this stage of the compiler gives instead")


def run(args: argparse.Namespace) -> int:
    if args.output is not None:
        check_output(args.output, args)
    program, _ = read_with_data(args)
    compiled = build.generate(
        program.source,
        program.filename,
        target=args.target,
        consts=program.consts,
        dtype=args.dtype or program.dtype,
        device=args.device,
        schedule=args.schedule,
        emit=args.emit,
        lenient=program.is_saved,
    )
    tell(*compiled.warnings)
    write_text(args, compiled.text)
    return 0
