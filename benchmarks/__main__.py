"""The benchmark's command line. Tables go to standard output, and progress to standard error."""

import argparse
import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from backpass.base.atomic import check_writable
from benchmarks import worker
from benchmarks.contenders import Unavailable
from benchmarks.families import FAMILIES, RANDOM_FAMILIES, WIDEST, named_cases, on_mnist, table_of
from benchmarks.images import DEBIAN_FASHION_MNIST, load_images
from benchmarks.lineups import LINEUPS, has_gpu
from benchmarks.memory import peak_memory
from benchmarks.processes import running
from benchmarks.race import Entry, race
from benchmarks.report import machine, publish, refuse_overwriting
from benchmarks.results import Record, Results, read_results
from benchmarks.variants import Variants
from benchmarks.whole_processes import TIMED_PROCESSES

PROCESS_FAMILIES = TIMED_PROCESSES | {"memory": peak_memory}
DEFAULT_FAMILIES = ["standard", "random", "own", "predict", "runs", "waiting"]
RANDOM_CASES = 8
MOST_IMAGES = 20_000  # a case with more rows repeats them


def parse_options() -> argparse.Namespace:
    families = ", ".join([*FAMILIES, *RANDOM_FAMILIES, *PROCESS_FAMILIES])
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=f"Time Backpass beside its peers. The default families are {', '.join(DEFAULT_FAMILIES)}.",
        epilog="`python -m benchmarks.report` makes tables and a chart from saved results.",
    )
    add = parser.add_argument
    add("--lineup", choices=LINEUPS, help="default: gpu if there is one, else cpu; gpu-on-cpu is a trial without one")
    everyone = ",".join(LINEUPS["cpu"] | LINEUPS["gpu"])
    add("--only", metavar="NAMES", help=f"some of the line-up's contenders, from {everyone}")
    cases = (
        "784-256-10@32, 784-256-10@32/tanh/sgd/clip, 784-256@128/dae, 784-400-20@128/vae, 784-500@100/cd10, "
        "784-256-10@1000/predict, examples/vae, lenet, resnet8@1/predict, 28x28x1-conv8k5s2p2-max2-dense10@32 or "
        "50of26-embed8-gru32-linear26@16"
    )
    add("--case", action="append", default=[], help=f"a family ({families}) or a case such as {cases}; may be repeated")
    add("--random", type=int, metavar="N", help=f"how many networks a random family has (default: {RANDOM_CASES})")
    add("--seed", type=int, default=0, help="chooses the random networks (default: %(default)s)")
    add("--rounds", type=int, default=7, help="timed turns for each contender (default: %(default)s)")
    add("--images", type=Path, default=DEBIAN_FASHION_MNIST, metavar="FOLDER", help="IDX files (default: %(default)s)")
    add("--mnist", type=Path, metavar="FOLDER", help="MNIST's train or t10k IDX files; the RBMs then run on both sets")
    add("--search", action="store_true", help="search for each peer's fastest variant again, though one is remembered")
    add("--save", type=Path, metavar="FILE", help="add each result to this JSON file, in place of the same case's")
    add("--markdown", type=Path, metavar="FILE", help="also write the tables to this file")
    options = parser.parse_args()

    if options.rounds < 1 or (options.random is not None and options.random < 1):
        parser.error("--rounds and --random must be at least 1")
    options.lineup = options.lineup or ("gpu" if has_gpu() else "cpu")
    lineup = LINEUPS[options.lineup]
    try:
        names = options.only.split(",") if options.only else lineup
        options.contenders = [lineup[name] for name in dict.fromkeys(names)]
    except KeyError as error:
        parser.error(f"no contender is named {error}; choose from {', '.join(lineup)}")
    try:
        implied = ["random"] if options.random and not RANDOM_FAMILIES.keys() & options.case else []
        names = dict.fromkeys(options.case + implied or DEFAULT_FAMILIES)
        options.process_families = [PROCESS_FAMILIES[name] for name in names if name in PROCESS_FAMILIES]
        drawn = {name: draw(options.random or RANDOM_CASES, options.seed) for name, draw in RANDOM_FAMILIES.items()}
        groups = [drawn.get(name) or named_cases(name) for name in names if name not in PROCESS_FAMILIES]
        options.cases = list(dict.fromkeys(chain(*groups)))
        options.cases += on_mnist(options.cases) if options.mnist else []
        refuse_overwriting([options.save], [options.markdown])
        for path in filter(None, [options.save, options.markdown]):
            check_writable(path)
        options.saved = Results(machine(), options.lineup)
        if options.save and options.save.is_file():
            options.saved.merge(read_results(options.save))
    except (ValueError, OSError) as error:
        parser.error(str(error))
    return options


def races(options: argparse.Namespace, results: Results) -> Iterator[Record]:
    """The cases that are timed within a warm process."""
    sets = {name: load_images(options.mnist if name else options.images) for name in {c.images for c in options.cases}}
    variants = Variants(results.machine, options.search)
    contenders = [each for each in options.contenders if any(case.module(each) for case in options.cases)]
    with running(contenders) as (processes, absent):
        results.contenders |= {
            each.contender.title: f"{each.ready.version} on {each.ready.device}" for each in processes
        }
        for contender, reason in absent.items():
            print(f"{contender.title} is left out, since {reason}", file=sys.stderr)
            results.contenders[contender.title] = f"**did not run**, since {reason}"
        for case in options.cases:
            print(f"{case}: {case.steps_per_fit} steps a fit, on {case.rows:,} rows", file=sys.stderr)
            data = case.data(*(array[: min(case.rows, MOST_IMAGES)] for array in sets[case.images]))
            entries = race(case, processes, data, options.rounds, variants)
            print("\n".join(f"  {entry}" for entry in entries or ["no contender can run it"]), file=sys.stderr)
            if entries:
                figures = {entry.process.contender.title: entry.figures for entry in entries}
                yield Record(table_of(case), str(case), figures, share_of_ceiling(entries) if case == WIDEST else "")


def share_of_ceiling(entries: list[Entry]) -> str:
    subject = next((entry for entry in entries if entry.process.contender.is_subject), None)
    # The highest of several, since one from a slow spell of the machine would flatter the share.
    ceiling = subject and max(subject.process.call(worker.ceiling) or 0 for _ in range(5))
    if not ceiling:
        return ""
    rate = WIDEST.flops_per_step / subject.figures.median
    return (
        f"Counting the dense products that a step needs, {WIDEST} runs at {rate / 1e9:,.0f} GFLOP/s, which is "
        f"**{rate / ceiling:.0%}** of the measured multiply-add ceiling of {ceiling / 1e9:,.0f} GFLOP/s."
    )


def main() -> None:
    options = parse_options()
    results = Results(machine(), options.lineup)
    for record in chain(races(options, results), *(family(options) for family in options.process_families)):
        results.add(record)
        if options.save:  # at once, so that a run which is cut short loses only one case
            options.saved.merge(results)
            options.saved.save(options.save)
    if not results.records:
        raise SystemExit("error: no contender can run")
    publish(results, options.markdown)


if __name__ == "__main__":
    try:
        main()
    except (Unavailable, FileNotFoundError) as error:
        raise SystemExit(f"error: {error}") from None
