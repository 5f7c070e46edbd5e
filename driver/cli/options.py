"""The arguments that several commands share."""

import argparse
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from backpass.base.errors import DataError, Error

MODEL_SUFFIXES = (".nn", ".safetensors")


class UsageError(Error):
    """A mistake in the command line that shows only once the model is known."""


def add_model(parser: argparse.ArgumentParser, metavar: str = "MODEL") -> None:
    model = parser.add_argument("model", metavar=metavar, help="a model file (.nn) or a saved model")
    model.required = False  # recover_model requires it
    parser.add_argument(
        "--set",
        dest="consts",
        type=_assignment,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="override a const, as in n=512 or widths=[64,32]; may be repeated",
    )


def add_data(
    parser: argparse.ArgumentParser, flag: str = "--data", *, purpose: str = "the rows", required: bool = False
) -> None:
    parser.add_argument(
        flag,
        nargs="+",
        action="extend",
        default=[],
        required=required,
        metavar="DATA",
        help=f"{purpose}: a table (CSV, TSV, Parquet, xlsx), a text, a folder of images, FILE.npz, "
        "or NAME=FILE (.npy or IDX) for each input",
    )
    if flag == "--data":
        add_form(parser)


def add_form(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "a table's form", "by default what the table shows, or else the model's"
    ).add_argument
    add("--separator", metavar="MARK", help="what stands between cells: one character, `tab` or `space`")
    add("--decimal", metavar="MARK", help="the decimal mark: . or ,")
    add("--encoding", metavar="NAME", help="of text that is not Unicode, as in windows-1252")
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row has the columns' names")
    add("--missing", action="append", metavar="WORD", help="a further word or number for a gap; may be repeated")


def form(args: argparse.Namespace) -> dict[str, Any]:
    return given(args, "separator", "decimal", "encoding", "header", "missing")


@contextmanager
def asking_for_data(args: argparse.Namespace, has_inputs: bool) -> Iterator[None]:
    """Only training can tell whether --data may be left out."""
    try:
        yield
    except DataError as error:
        if has_inputs and not args.data:
            raise UsageError(f"--data is required: {error}\n{args.parser.format_usage().rstrip()}") from None
        raise


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="auto", help="auto (the default), numpy, opencl or opencl:N")
    parser.add_argument("--schedule", choices=["cpu", "gpu"], help="the style of OpenCL kernels; default: the device's")


def add_batch(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batch", type=whole_number(1), metavar="N", help="override the model's setting")


def add_duration(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--epochs", type=whole_number(0), metavar="N", help="override the model's setting")
    parser.add_argument("--steps", type=whole_number(1), metavar="N", help="make each epoch this many batches long")


def add_dtype(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dtype", choices=["float32", "float64"], help="default: float32, or a saved model's own")


def add_seed(parser: argparse.ArgumentParser, purpose: str) -> None:
    parser.add_argument("--seed", type=whole_number(0), metavar="N", help=f"seeds {purpose}")


def add_inference(parser: argparse.ArgumentParser) -> None:
    """What `load_for_inference` reads, beside the model."""
    add_seed(parser, "a saved model's draws, or a model file's initial weights")
    add_dtype(parser)
    add_device(parser)


def whole_number(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"expected a whole number of at least {least}, not {text!r}")
        return int(text)

    return parse


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that were given, so that the others keep the library's defaults."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def recover_model(args: argparse.Namespace) -> None:
    """Takes the model back from an option that swallowed it, as in `--data a.npz mlp.nn`."""
    if "model" not in args or args.model is not None:
        return
    lists = [getattr(args, option, []) for option in ("data", "valid")]
    candidates = [(values, value) for values in lists for value in values[1:] if value.endswith(MODEL_SUFFIXES)]
    if len(candidates) != 1:
        args.parser.error("a model is required; name it straight after the command")
    values, args.model = candidates[0]
    values.remove(args.model)


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name.isidentifier() or not value:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, not {text!r}")
    return name, value
