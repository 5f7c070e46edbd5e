"""Several one-core ranks against one, in turns: `mpiexec -n 2 python -m benchmarks.ranks`."""

import argparse
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from timeit import timeit

import numpy as np

import backpass
from backpass.runtime.ranks.cores import keep_to_own_cores, own_cores
from backpass.runtime.ranks.ending import failing_together
from backpass.runtime.ranks.world import world
from benchmarks.cases import EPOCHS
from benchmarks.families import WIDEST, parse_case
from benchmarks.images import DEBIAN_FASHION_MNIST, load_images

LONGEST_TURN = 600  # seconds


def seconds(work: Callable[[], float]) -> float:
    """Of the slowest rank. One that waits sleeps, so that it takes nothing from the others."""
    world().gather(None)
    taken = work()
    world().all_arrive(LONGEST_TURN)
    return max(world().gather(taken))


def seconds_a_step(model: backpass.Model, data: dict[str, np.ndarray], steps: int, ranks: bool) -> float:
    """After the first epoch, which also has the ranks agree on their state."""
    ends = {}
    model.fit(data, progress=lambda at: ends.update({at.epoch: time.perf_counter()}), ranks=ranks, epochs=EPOCHS)
    return (max(ends.values()) - min(ends.values())) / ((EPOCHS - 1) * steps)


def seconds_a_sum(array: np.ndarray, times: int) -> float:
    return timeit(partial(world().add_up, array), number=times) / times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", type=parse_case, default=WIDEST, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=60, help="in an epoch")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--images", type=Path, default=DEBIAN_FASHION_MNIST)
    options, ranks = parser.parse_args(), world()
    case, steps = options.case, options.steps
    if ranks.size == 1:
        parser.error("start it with mpiexec -n 2 or more")
    os.sched_setaffinity(0, own_cores()[:1])
    keep_to_own_cores()

    arrays = case.data(*load_images(options.images))
    data = {name: np.resize(x, (steps * case.batch, *x.shape[1:])) for name, x in zip(case.inputs, arrays, strict=True)}
    alone, together = (backpass.compile(case.source, device="opencl") for _ in range(2))
    gradients = np.zeros(sum(weight.size for weight in alone.params.values()), np.float32)
    sums = {"MPI's all-reduce": gradients}
    if (shared := ranks.shared_memory(gradients.nbytes)) is not None:
        sums["the sum in shared memory"] = shared.view(np.float32)
    work = {
        "a step on 1 rank": lambda: 0 if ranks.rank else seconds_a_step(alone, data, steps, False),
        f"a step on {ranks.size} ranks": partial(seconds_a_step, together, data, steps, True),
    }
    for name, array in sums.items():
        work[f"{name} of {array.nbytes / 1e6:.1f} MB"] = partial(seconds_a_sum, array, steps)
    times = {name: [] for name in work}
    for _ in range(options.turns + 1):
        for name, each in work.items():
            times[name].append(seconds(each))
    one, several, *_ = (turns[1:] for turns in times.values())  # the first turn builds the kernels
    ratios = [a / b for a, b in zip(one, several, strict=True)]
    if ranks.rank == 0:
        print(f"{case} on {alone.device.label}")
        for name, turns in times.items():
            print(f"{name}: {1e3 * median(turns[1:]):.2f} ms")
        print(f"speed-up: {median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    with failing_together():
        main()
