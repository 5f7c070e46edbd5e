"""`backpass predict`."""

import argparse
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from backpass.base.errors import DataError
from backpass.cli import options
from backpass.cli.models import load_for_inference
from backpass.cli.paths import load_data
from backpass.cli.results import add_destination, check_destination, write_results
from backpass.data.predictions import Outputs
from backpass.data.sequences.series import first_example
from backpass.pictures.images import MOST_IMAGES
from backpass.runtime.tables.sources import TableSource

if TYPE_CHECKING:
    from backpass.runtime.tables.table import Column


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
    data = load_data(args, model.inputs)
    if args.keep and (model.vocabulary or not isinstance(data, TableSource)):
        raise DataError("--keep copies a column, so the data must be a table")
    kept: dict[str, Iterator[str]] = {}

    def with_copies(outputs: Outputs) -> Outputs:
        if not outputs:
            raise DataError(f"{args.model} has no output that these inputs give; `backpass check` lists its outputs")
        # By now the model has opened the table, in the form that it knows.
        if args.keep and not kept and isinstance(data, TableSource):
            first = max(first_example(encoding) for _, encoding in data.encoded.values())
            kept.update({x.name: islice(_as_written(x), first, None) for x in map(data.open().chosen, args.keep)})
        rows = max(map(len, outputs.values()))
        copies = {name: np.array(list(islice(cells, rows)), np.str_) for name, cells in kept.items()}
        return {"given_" * (name in outputs) + name: cells for name, cells in copies.items()} | dict(outputs)

    pieces = map(with_copies, model.predict_pieces(data, seed=seed))
    write_results(args, pieces, model.inputs, model.score_names, lambda name: model.arrays(data, [name], MOST_IMAGES))
    return 0


def _as_written(column: "Column") -> Iterator[str]:
    return (cell for part in column.parts() for cell in part.cells.written())
