"""`backpass sample`."""

import argparse

from backpass.base.atomic import atomic_write
from backpass.base.errors import Error
from backpass.cli import options
from backpass.cli.models import load_for_inference
from backpass.cli.paths import check_output
from backpass.cli.results import add_destination, check_destination, write_results


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, "RUN")
    parser.add_argument("--count", type=options.whole_number(1), metavar="N", help="how many samples (default: 64)")
    parser.add_argument("--steps", type=options.whole_number(1), metavar="N", help="Gibbs rounds (default: 1000)")
    add = parser.add_argument_group("for a model that was trained on a text").add_argument
    add("--prompt", metavar="TEXT", help="what the text begins with")
    add("--length", type=options.whole_number(1), metavar="N", help="how many tokens follow it (default: 500)")
    add("--temperature", type=float, metavar="T", help="0 takes the likeliest, and more is wilder (default: 1)")
    add_destination(parser)
    options.add_inference(parser)


def run(args: argparse.Namespace) -> int:
    model, seed = load_for_inference(args)
    drawing, writing = options.given(args, "count", "steps"), options.given(args, "prompt", "length", "temperature")
    if not (writing or (model.vocabulary and not drawing)):
        check_destination(args)
        write_results(args, model.sample(seed=seed, **drawing), model.inputs, model.score_names)
        return 0
    if drawing or args.draw:
        raise Error("--count, --steps and --draw are not for writing text")
    if args.output is None:
        print(model.generate(seed=seed, **writing))
        return 0
    check_output(args.output, args)
    with atomic_write(args.output) as file:
        file.write(model.generate(seed=seed, **writing).encode(errors="replace") + b"\n")
    return 0
