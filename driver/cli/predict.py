"""`backpass predict`."""

import argparse

from backpass.cli import options
from backpass.cli.models import load_for_inference
from backpass.cli.paths import load_data
from backpass.cli.results import add_destination, check_destination, write_results
from backpass.runtime.core.errors import DataError
from backpass.runtime.images import MOST_IMAGES
from backpass.runtime.predictions import Outputs


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, "RUN")
    options.add_data(parser, required=True)
    add_destination(parser, has_data=True)
    parser.add_argument(
        "--keep", action="append", default=[], metavar="COLUMN", help="copy this column of the table; may be repeated"
    )
    options.add_inference(parser)


def run(args: argparse.Namespace) -> int:
    check_destination(args)
    model, seed = load_for_inference(args)
    data = load_data(args.data, model.inputs)
    if args.keep and isinstance(data, dict):
        raise DataError("--keep copies a column, so the data must be a table")
    kept = [] if isinstance(data, dict) else [data.chosen(key).as_written() for key in args.keep]

    def with_copies(outputs: Outputs) -> Outputs:
        if not outputs:
            raise DataError(f"{args.model} has no output that these inputs give; `backpass check` lists its outputs")
        rows = max(map(len, outputs.values()))
        return {"given_" * (cells.name in outputs) + cells.name: cells.take(rows) for cells in kept} | dict(outputs)

    pieces = map(with_copies, model.predict_pieces(data, seed=seed))
    write_results(args, pieces, model.inputs, model.score_names, lambda name: model.arrays(data, [name], MOST_IMAGES))
    return 0
