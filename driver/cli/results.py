"""Where `predict` and `sample` put their arrays, and `export` draws its weights."""

import argparse
import re
import sys
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from backpass.base.errors import DataError, Error
from backpass.base.functions import Array
from backpass.cli.paths import check_output
from backpass.cli.printing import tell
from backpass.data.predictions import Outputs, Pieces, ScoreNames, write_csv, write_predictions
from backpass.pictures import images

#: Gives an input's rows, under its name.
InputRows = Callable[[str], Outputs]
Shapes = dict[str, tuple[int, ...]]
MOST_COMPARED = 128


def add_destination(parser: argparse.ArgumentParser, has_data: bool = False) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="a .png, .csv or .npz file; default: CSV on standard output"
    )
    parser.add_argument("--draw", metavar="NAME", help="the value that a .png shows; default: the likeliest image")
    parser.set_defaults(beside=None)
    if has_data:
        parser.add_argument("--beside", metavar="INPUT", help="in a .png, show this input above each image")


def check_destination(args: argparse.Namespace) -> None:
    for option in ("draw", "beside"):
        if getattr(args, option) is not None and _suffix(args) != ".png":
            raise Error(f"--{option} chooses what a picture shows, so it needs -o FILE.png")
    if args.output is None:
        return
    check_output(args.output, args)
    if _suffix(args) == ".png":
        images.require_pillow()
    elif _suffix(args) not in (".csv", ".npz"):
        raise Error(f"cannot write to {args.output}: the name must end in .png, .csv or .npz")


def write_results(
    args: argparse.Namespace,
    values: Pieces,
    inputs: Mapping[str, str],
    scores: ScoreNames,
    given: InputRows | None = None,
) -> None:
    if args.output is None:
        write_csv(sys.stdout, values, scores)
    elif _suffix(args) == ".png":
        _draw_outputs(args, _enough_to_draw(values), _shapes(inputs), given)
    else:
        write_predictions(args.output, values, scores)


def _suffix(args: argparse.Namespace) -> str:
    return Path(args.output or "").suffix.lower()


def _shapes(inputs: Mapping[str, str]) -> Shapes:
    return {name: tuple(map(int, re.findall(r"\d+", text.partition("[")[2]))) for name, text in inputs.items()}


def _enough_to_draw(values: Pieces) -> Outputs:
    """The values that are numbers, with more rows than a picture shows if there are more."""
    pieces = iter([values] if isinstance(values, Mapping) else values)
    outputs = {name: value for name, value in next(pieces).items() if value.dtype.kind != "U"}
    while outputs and max(map(len, outputs.values())) <= images.MOST_IMAGES and (more := next(pieces, None)):
        outputs = {name: np.concatenate([value, more[name]]) for name, value in outputs.items()}
    return outputs


def _draw_outputs(args: argparse.Namespace, values: Outputs, shapes: Shapes, given: InputRows | None) -> None:
    values = {name: images.like_an_input(value, shapes.values()) for name, value in values.items()}
    if not given or args.beside is None:
        _draw(args, values, shapes, images.MOST_IMAGES, lambda shown: [shown])
        return
    name = unicodedata.normalize("NFKC", args.beside)
    if name not in shapes or (originals := given(name).get(name)) is None:
        raise DataError(f"--beside needs an input that the data gives; the model's are {', '.join(shapes)}")
    if not images.image_shape(shapes[name]):
        raise DataError(f"--beside needs an input that is a matrix or of a square size, and '{name}' is neither")
    originals = originals.reshape(-1, *shapes[name])
    _draw(args, values, {name: shapes[name]}, MOST_COMPARED, lambda shown: [originals[: len(shown)], shown])


def draw_weights(args: argparse.Namespace, params: Outputs, inputs: Mapping[str, str]) -> None:
    if not params:
        raise DataError("the model has no parameters to draw")
    shapes = _shapes(inputs)
    # A bias as long as an input is an image too, but a less likely one.
    by_rank = sorted(params, key=lambda name: params[name].ndim < 2)
    units = {name: images.by_unit(params[name], shapes.values()) for name in by_rank}
    _draw(args, units, shapes, images.MOST_IMAGES, lambda shown: [images.filters(shown)])


def _draw(
    args: argparse.Namespace, values: Outputs, shapes: Shapes, most: int, blocks: Callable[[Array], list[Array]]
) -> None:
    names = images.ranked_images(values, shapes.values())
    if not names:
        sizes = ", ".join(f"{name} {list(value.shape[1:])}" for name, value in values.items())
        raise DataError(f"no value has rows that are matrices or of a square size, as images must be ({sizes})")
    name = names[0] if args.draw is None else unicodedata.normalize("NFKC", args.draw)
    if name not in names:
        raise DataError(f"there is no image '{name}' to draw; choose from {', '.join(names)}")
    shown = values[name][:most]
    images.write_grid(args.output, *blocks(shown))
    count = f"{len(shown):,}" if len(shown) == len(values[name]) else f"the first {len(shown):,}"
    others = ", ".join(other for other in names if other != name)
    tell(f"drew {count} of '{name}' in {args.output}" + (f"; --draw also takes {others}" if others else ""))
