"""`backpass eval`."""

import argparse
import json
import math
from dataclasses import asdict

from backpass.base.errors import Error
from backpass.base.json_values import finite_or_none
from backpass.building.energies import CHAINS, STEPS, Likelihood
from backpass.cli import options
from backpass.cli.models import load_for_inference
from backpass.cli.paths import check_output, load_data
from backpass.cli.printing import print_table, print_values, tell
from backpass.pictures.confusion import Confusion, check_confusion_file

KINDS = {
    "exact": "exact",
    "estimate": "an estimate, by annealed importance sampling",
    "bound": "a lower bound, by mean field",
    "estimate of a bound": "an estimate of a lower bound, by mean field and annealed importance sampling",
    "score": "only a score, and no true log-probability, since the clamped values are not all 0 or 1",
}


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_model(parser, "RUN")
    options.add_data(parser)
    add = parser.add_argument
    add("--json", action="store_true", help="print one JSON object")
    add("--likelihood", action="store_true", help="also report the mean log-probability under each energy")
    add("--chains", type=options.whole_number(2), metavar="N", help=f"chains, if it is estimated (default: {CHAINS})")
    add("--steps", type=options.whole_number(1), metavar="N", help=f"annealing steps for each (default: {STEPS})")
    add(
        "--confusion",
        nargs="?",
        const="",
        metavar="FILE",
        help="also count true against predicted classes: printed, or in a .png, .svg, .pdf or .csv file",
    )
    add("--compare", nargs=2, metavar=("OUTPUT", "INPUT"), help="what --confusion counts; default: the likeliest pair")
    options.add_inference(parser)


def run(args: argparse.Namespace) -> int:
    annealing = options.given(args, "chains", "steps")
    if annealing and not args.likelihood:
        raise Error("--chains and --steps need --likelihood")
    if args.compare and args.confusion is None:
        raise Error("--compare needs --confusion")
    if args.confusion:
        check_output(args.confusion, args)
        check_confusion_file(args.confusion)
    model, seed = load_for_inference(args)
    if model.inputs and not args.data:
        args.parser.error("--data is required, since the model has inputs")
    data = load_data(args, model.inputs)
    values = model.evaluate(data, seed=seed)
    likelihoods = model.likelihood(data, seed=seed, **annealing) if args.likelihood else []
    output, target = args.compare or (None, None)
    confusion = None if args.confusion is None else model.confusion(data, output, target, seed)
    if args.json:
        result = finite_or_none(values)  # the space in a further key keeps it apart from any metric's name
        if likelihoods:
            result["log probability"] = [finite_or_none(asdict(each)) for each in likelihoods]
        if confusion:
            result["confusion matrix"] = asdict(confusion) | {"counts": confusion.counts.tolist()}
        print(json.dumps(result))
    else:
        print_values(values)
        for each in likelihoods:
            print(_in_words(each, [other.energy for other in likelihoods].count(each.energy) > 1))
        if confusion and not args.confusion:
            _print_confusion(confusion)
    if confusion and args.confusion:
        confusion.save(args.confusion)
        tell(f"wrote {args.confusion} ({confusion.title})")
    return 0


def _print_confusion(confusion: Confusion) -> None:
    labels = [label if label.isprintable() else repr(label) for label in confusion.labels]
    widths = [max(len(label), len(str(most))) for label, most in zip(labels, confusion.counts.max(axis=0), strict=True)]
    rows = zip(["true \\ predicted", *labels], [labels, *confusion.counts.tolist()], strict=True)
    print(f"\n{confusion.title}")
    print_table([[label, *map(str.rjust, map(str, cells), widths)] for label, cells in rows])


def _in_words(found: Likelihood, has_siblings: bool) -> str:
    model = found.term if has_siblings else found.energy
    interval = f" ({found.low:.6g} to {found.high:.6g})" if found.low != found.high else ""
    advice = "; the chains disagree, so give more --steps" if math.isinf(found.high) else ""
    return f"mean log-probability under {model}: {found.value:.6g} nats{interval}; {KINDS[found.kind]}{advice}"
