"""`backpass export`."""

import argparse
from pathlib import Path

from backpass.base.errors import Error
from backpass.cli import options
from backpass.cli.models import load_for_inference
from backpass.cli.paths import check_output
from backpass.cli.printing import tell
from backpass.cli.results import draw_weights
from backpass.export import FORMATS


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, "RUN")
    add = parser.add_argument
    formats = "a NumPy module (.py), an .onnx file, the weights alone (.safetensors), or a picture of some (.png)"
    add("-o", "--output", required=True, metavar="FILE", help=formats)
    add("--only", action="append", metavar="OUTPUT", help="export this output, and not all; may be repeated")
    add("--draw", metavar="NAME", help="the parameter that a .png shows; default: the likeliest image")
    options.add_seed(parser, "a model file's initial weights")
    options.add_dtype(parser)
    parser.set_defaults(device="numpy", schedule=None)  # nothing is computed


def run(args: argparse.Namespace) -> int:
    suffix = Path(args.output).suffix.lower()
    if suffix not in (*FORMATS, ".png"):
        raise Error(f"cannot export to {args.output}: the name must end in {', '.join(FORMATS)} or .png")
    if args.only if suffix == ".png" else args.draw:
        raise Error("--draw chooses the parameter in a .png file, and --only the outputs in a .py or .onnx file")
    check_output(args.output, args)
    model, seed = load_for_inference(args)
    if seed is not None:
        raise Error("a saved model is exported with its own seed; give another to the exported `predict`")
    if suffix == ".png":
        draw_weights(args, model.params, model.inputs)
    else:
        model.export(args.output, args.only)
        tell(f"wrote {args.output}")
    return 0
