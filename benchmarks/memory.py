"""The peak memory of training. As a command, it is the new process that trains one pickled case."""

import pickle
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from benchmarks import worker
from benchmarks.images import load_images
from benchmarks.results import Figures, Record
from benchmarks.stacks.cases import NAMED_STACKS, parse_stack
from benchmarks.whole_processes import measure


def peak_memory(options: Namespace) -> Iterator[Record]:
    """Of Backpass with warm caches, and of eager PyTorch."""
    images, labels = load_images(options.images)
    for case in (parse_stack(name).shortened() for name in NAMED_STACKS):
        print(f"{case}, peak memory", file=sys.stderr)
        data, figures = case.data(images[: case.rows], labels[: case.rows]), {}
        for contender in (each for each in options.contenders if each.script in ("train", "torch_train")):
            with tempfile.TemporaryDirectory() as folder:
                (job := Path(folder, "job")).write_bytes(pickle.dumps((contender, case, data)))
                for _ in range(1 + contender.caches_code):
                    seconds, peak, _ = measure([sys.executable, "-m", "benchmarks.memory", job], Path(folder))
            figures[contender.title] = Figures([seconds], contender.is_peer, contender.is_subject, peak_bytes=peak)
        yield Record("memory", str(case), figures)


def main() -> None:
    contender, case, data = pickle.loads(Path(sys.argv[1]).read_bytes())
    worker.prepare(contender)
    worker.start_case(contender, case, data)
    worker.warm_up({name: values[0] for name, values in worker.choices(contender, case).items()})


if __name__ == "__main__":
    main()
