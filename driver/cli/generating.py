"""What `compile` and `explain` share: each makes one text from a model's source."""

import argparse
import sys

from backpass.base.atomic import atomic_write
from backpass.cli import options


def add_options(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser)
    options.add_data(parser, purpose="rows to take the model's open sizes from")
    parser.add_argument("-o", "--output", metavar="FILE", help="default: standard output")
    options.add_dtype(parser)
    options.add_device(parser)


def write_text(args: argparse.Namespace, text: str) -> None:
    contents = (text.rstrip("\n") + "\n").encode()  # Python source and the page are UTF-8, whatever the locale
    if args.output is None:
        sys.stdout.buffer.write(contents)
    else:
        with atomic_write(args.output) as file:
            file.write(contents)
