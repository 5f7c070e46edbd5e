"""Times a sweep of 16-32-32-3 beside JAX's `vmap` over a scanned epoch: `python -m benchmarks.sweep`.

Both sides draw each run's weights, shuffle each seed's rows, train with Adam, and end with each run's loss on all rows.
Compiling is not timed. JAX takes the fastest variant that a search finds, in a process of its own.
"""

import argparse
import multiprocessing
import os
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from benchmarks.processes import core_count

WIDTHS, BATCH = (16, 32, 32, 3), 32
SOURCE = f"""
const lr = 0.001
input x: real[{WIDTHS[0]}]
input y: class({WIDTHS[-1]})
h = x
for width in {list(WIDTHS[1:-1])} {{
  h = relu(dense(h, width))
}}
output p = softmax(dense(h, {WIDTHS[-1]}))
train {{
  minimize cross_entropy(p, y)
  optimizer = adam(lr = lr)
  batch = {BATCH}
}}
"""
CHOICES = {"rows_last": [False, True], "permute_once": [False, True], "unroll": [1, 2], "outputs_first": [False, True]}


class Case(NamedTuple):
    rates: int
    seeds: int
    epochs: int
    steps: int

    def data(self):
        generator = np.random.default_rng(0)
        x = generator.normal(size=(self.steps * BATCH, WIDTHS[0])).astype(np.float32)
        return x, (np.sin(x[:, : WIDTHS[-1]]) + x[:, -WIDTHS[-1] :] ** 2).argmax(1).astype(np.int32)

    @property
    def learning_rates(self):
        return np.geomspace(1e-4, 1e-2, self.rates).tolist()


def ours(case):
    import backpass

    def sweep(x, y):
        grid = {"lr": case.learning_rates}
        result = backpass.sweep(SOURCE, {"x": x, "y": y}, grid, case.seeds, device="opencl", epochs=case.epochs)
        return statistics.mean(row.mean["loss"] for row in result.table)

    return sweep


def theirs(case, shards, rows_last, permute_once, unroll, outputs_first):
    """With several `shards`, each core is a device that has its share of the runs."""
    import jax
    import jax.numpy as jnp
    from jax.sharding import NamedSharding, PartitionSpec

    from benchmarks.contenders import Setup
    from benchmarks.contenders.jax_optimizers import ADAM
    from benchmarks.contenders.jax_setup import compiler_options

    mesh, by_run = jax.sharding.Mesh(jax.devices()[:shards], ("runs",)), PartitionSpec("runs")

    def for_all_runs(function, **keywords):
        function = jax.vmap(function, (0, 0, None))
        function = jax.shard_map(function, mesh=mesh, in_specs=(by_run, by_run, PartitionSpec()), out_specs=by_run)
        return jax.jit(function, compiler_options=compiler_options(Setup()), **keywords)

    def loss_of(layers, x, y):
        x = x.T if rows_last else x
        for depth, (weights, biases) in enumerate(layers):
            x, weights = jax.nn.relu(x) if depth else x, weights.T if outputs_first else weights
            x = weights.T @ x + biases[:, None] if rows_last else x @ weights + biases
        axis = 0 if rows_last else 1
        return -jnp.sum(jax.nn.log_softmax(x, axis) * jax.nn.one_hot(y, WIDTHS[-1], axis=axis)) / len(y)

    @partial(for_all_runs, donate_argnums=0)
    def run_epoch(state, order, data):
        def gather(rows):
            return [array.at[rows].get(mode="promise_in_bounds") for array in data]

        def run_step(state, scanned):
            layers, means, squares, rate, step = state
            loss, gradients = jax.value_and_grad(loss_of)(layers, *(scanned if permute_once else gather(scanned)))
            updated = jax.tree.map(partial(ADAM.update, rate, step + 1), layers, gradients, means, squares)
            return (*jax.tree.transpose(jax.tree.structure(layers), None, updated), rate, step + 1), loss

        state, losses = jax.lax.scan(run_step, state, gather(order) if permute_once else order, unroll=unroll)
        return state, losses.mean()

    evaluate = for_all_runs(lambda layers, _, data: loss_of(layers, *data))
    runs, generator, sharded = case.rates * case.seeds, np.random.default_rng(0), NamedSharding(mesh, by_run)

    def layer(inputs, outputs):
        shape, limit = (outputs, inputs) if outputs_first else (inputs, outputs), (6 / (inputs + outputs)) ** 0.5
        return generator.uniform(-limit, limit, (runs, *shape)).astype(np.float32), np.zeros(
            (runs, outputs), np.float32
        )

    def sweep(x, y):
        data = jax.device_put((x, y), NamedSharding(mesh, PartitionSpec()))
        layers, rates = [layer(*sizes) for sizes in pairwise(WIDTHS)], np.repeat(case.learning_rates, case.seeds)
        zeros = [jax.tree.map(np.zeros_like, layers) for _ in range(2)]
        state = jax.device_put(
            (layers, *zeros, np.float32(rates), np.zeros(runs, np.float32)), sharded, may_alias=False
        )
        for _ in range(case.epochs):
            orders = np.tile(np.int32([generator.permutation(len(x)) for _ in range(case.seeds)]), (case.rates, 1))
            state, _ = run_epoch(state, jax.device_put(orders.reshape(runs, -1, BATCH), sharded), data)
        return float(np.mean(evaluate(state[0], state[-1], data)))

    return sweep


@cache
def _warmed_up(maker, case, **choices):
    sweep = maker(case, **choices)
    sweep(*case.data())
    return sweep


def timed(maker, case, choices):
    sweep, data = _warmed_up(maker, case, **choices), case.data()
    started = time.perf_counter()
    loss = sweep(*data)
    return time.perf_counter() - started, loss


def fastest(seconds_of, shards):
    """Tries one choice at a time."""
    best = {"shards": shards} | {name: values[0] for name, values in CHOICES.items()}
    for name, values in CHOICES.items():
        best = min((best | {name: value} for value in values), key=seconds_of)
    return best


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("rates", 8), ("seeds", 8), ("epochs", 10), ("steps", 100), ("rounds", 5)):
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--no-search", action="store_true", help="give JAX its first choices")
    args = parser.parse_args(arguments)
    case, cores = Case(args.rates, args.seeds, args.epochs, args.steps), core_count()
    os.environ.update(JAX_NUM_CPU_DEVICES=str(cores), JAX_PLATFORMS="cpu")
    runs, spawn = case.rates * case.seeds, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as our_process, ProcessPoolExecutor(1, spawn) as their_process:

        def time_of(maker, choices):
            time.sleep(0.1)  # the other's threads may still be spinning
            return (our_process if maker is ours else their_process).submit(timed, maker, case, choices).result()

        lineup = {"Backpass": (ours, {})}
        for title, shards in (("JAX, vmap", 1), ("JAX, vmap on each core", cores)):
            if runs % shards == 0:
                choices = fastest(lambda choices: 0 if args.no_search else time_of(theirs, choices)[0], shards)
                lineup[title] = (theirs, choices)
        rounds = [{title: time_of(*contender) for title, contender in lineup.items()} for _ in range(args.rounds)]
    seconds = {title: statistics.median(each[title][0] for each in rounds) for title in lineup}
    print(f"{runs} runs of {'-'.join(map(str, WIDTHS))}@{BATCH}, {case.epochs} epochs of {case.steps} steps")
    for title, (_, choices) in lineup.items():
        step, ratio = 1e6 * seconds[title] / (runs * case.epochs * case.steps), seconds[title] / seconds["Backpass"]
        figures = f"{seconds[title]:7.3f} s {step:6.2f} µs a step of a run {ratio:5.2f}x"
        print(f"{title:23}{figures}  mean loss {rounds[-1][title][1]:.3f}  {choices or ''}")


if __name__ == "__main__":
    main()
