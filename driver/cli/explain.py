"""`backpass explain`."""

import argparse
from pathlib import PurePath

from backpass.base.errors import Error
from backpass.building import build
from backpass.cli.generating import add_options, write_text
from backpass.cli.models import read_with_data
from backpass.cli.paths import check_output
from backpass.compiler.explain.formats import FORMATS, explain
from backpass.compiler.pipeline import Request
from backpass.compiler.targets.opencl.profile import Profile
from backpass.runtime.devices import find_device


def configure(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    parser.add_argument("--format", choices=FORMATS, help="default: text, or as -o ends: .txt, .tex or .html")


def run(args: argparse.Namespace) -> int:
    if args.output is not None:
        check_output(args.output, args)
    format = args.format or _format_of(args.output or "")
    program, _ = read_with_data(args)
    profile = None
    if format == "html":
        profile = build.profile_of(find_device(args.device), args.schedule) or Profile(style=args.schedule or "cpu")
    consts, dtype = build.as_sources(program.consts), args.dtype or program.dtype
    request = Request(program.source, program.filename, consts, dtype=dtype, profile=profile, lenient=program.is_saved)
    write_text(args, explain(request, format))
    return 0


def _format_of(output: str) -> str:
    """Text in a file called .pdf or .png would help nobody."""
    ending = PurePath(output).suffix.lower()
    for format, endings in FORMATS.items():
        if ending in endings:
            return format
    raise Error(f"cannot tell the format of {output}: end the name in .txt, .tex or .html, or give --format")
