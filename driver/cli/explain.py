"""`backpass explain`."""

import argparse
import sys
from pathlib import PurePath

from backpass import build
from backpass.cli import options
from backpass.cli.models import read_with_data
from backpass.cli.paths import check_output
from backpass.compiler.explain.formats import FORMATS, explain
from backpass.compiler.opencl_target.profile import Profile
from backpass.compiler.pipeline import Request
from backpass.runtime.atomic import atomic_write
from backpass.runtime.devices import find_device


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser, purpose="rows to take the model's open sizes from")
    parser.add_argument("--format", choices=FORMATS, help="default: as the output ends, in .tex or .html, or else text")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    options.add_dtype(parser)
    options.add_device(parser)


def run(args: argparse.Namespace) -> int:
    if args.output is not None:
        check_output(args.output, args)
    ending = PurePath(args.output or "").suffix.lower()
    format = args.format or next((name for name, endings in FORMATS.items() if ending in endings), "text")
    program, _ = read_with_data(args)
    profile = None
    if format == "html":
        profile = build.profile_of(find_device(args.device), args.schedule) or Profile(style=args.schedule or "cpu")
    consts, dtype = build.as_sources(program.consts), args.dtype or program.dtype
    contents = explain(Request(program.source, program.filename, consts, dtype=dtype, profile=profile), format)
    if args.output is None:
        sys.stdout.write(contents)
    else:
        with atomic_write(args.output) as file:
            file.write(contents.encode())
    return 0
