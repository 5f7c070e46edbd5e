"""JAX, with a whole epoch in one jitted scan, or else one jitted call for each step, and its buffers donated."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cases import EPOCHS
from benchmarks.contenders import Fit, Setup
from benchmarks.contenders.jax_layers import Layers, layer_choices, new_weights
from benchmarks.contenders.jax_optimizers import OPTIMIZERS
from benchmarks.contenders.jax_setup import compiler_options, prepare
from benchmarks.network_cases import CLIP, LEARNING_RATE, Network

__all__ = ["choices", "prepare", "trainer"]


def choices(case: Network, setup: Setup) -> dict[str, list]:
    noise = {"generator": ["threefry2x32", "rbg"], "draw_for": ["step", "epoch"]} if case.noise else {}
    if "stack" in case.traits:
        # On a CPU, XLA's convolutions can be far slower inside a scan. Steps this long gain nothing from unrolling.
        return layer_choices(case) | {"scanned": [False, True]}
    return noise | layer_choices(case) | {"permute_once": [False, True], "unroll": [1, 2, 4]}


def clipped(gradients):
    norm = jnp.sqrt(sum(jnp.vdot(g, g) for g in gradients.values()))
    return {name: g * jnp.minimum(CLIP / norm, 1) for name, g in gradients.items()}


def trainer(
    case: Network,
    setup: Setup,
    outputs_first: bool,
    permute_once: bool = False,
    unroll: int = 1,
    scanned: bool = True,
    channels_last: bool = True,
    generator: str = "threefry2x32",
    draw_for: str | None = None,
    **layer_options: object,
) -> Fit:
    optimizer = OPTIMIZERS[case.optimizer]

    def objective(weights, batch, noise):
        net = Layers(weights, outputs_first, channels_last, noise, **layer_options)
        return case.loss(net, *batch), net.moments

    def draw(key, shape):
        distribution, count = case.noise
        return getattr(jax.random, distribution)(key, (*shape, count))

    def gather(data, rows):
        return [array.at[rows].get(mode="promise_in_bounds") for array in data]

    def run_step(data, state, given):
        (weights, slots, running, step), (rows, noise) = state, given
        batch = rows if permute_once else gather(data, rows)
        noise = draw(noise, (case.batch,)) if draw_for == "step" else noise
        (loss, moments), gradients = jax.value_and_grad(objective, has_aux=True)(weights, batch, noise)
        weights, slots, step = dict(weights), dict(slots), step + 1
        for name, g in (clipped(gradients) if "clip" in case.traits else gradients).items():
            weights[name], *slots[name] = optimizer.update(LEARNING_RATE, step, weights[name], g, *slots[name])
        running = running | {name: running[name] + 0.1 * (new - running[name]) for name, new in moments.items()}
        return (weights, slots, running, step), loss

    jit = partial(jax.jit, donate_argnums=1, compiler_options=compiler_options(setup))
    jitted_step = jit(run_step)

    def stepped_epoch(data, state, order):
        losses = []
        for rows in order:
            state, loss = jitted_step(data, state, (rows, None))
            losses.append(loss)
        return state, losses

    @jit
    def scanned_epoch(data, state, order):
        noise = None
        if case.noise:
            key = jax.random.fold_in(jax.random.key(0, impl=generator), state[-1].astype(jnp.int32))
            noise = jax.random.split(key, len(order)) if draw_for == "step" else draw(key, order.shape)
        given = gather(data, order) if permute_once else order, noise
        return jax.lax.scan(partial(run_step, data), state, given, unroll=unroll)

    weights = new_weights(case, outputs_first, channels_last)
    slots = {name: [np.zeros_like(w) for _ in range(optimizer.slots)] for name, w in weights.items()}
    running = {name: np.stack([0 * w, w]) for name, w in weights.items() if name.endswith(".gamma")}
    state = jax.device_put((weights, slots, running, np.float32(0)), may_alias=False)
    shuffler = np.random.default_rng(0)  # On a CPU, NumPy shuffles faster than jax.random does.

    def fit(*data: np.ndarray) -> float:
        nonlocal state
        data = jax.device_put(data)
        for _ in range(EPOCHS):
            order = shuffler.permutation(case.rows).astype(np.int32).reshape(-1, case.batch)
            state, losses = (scanned_epoch if scanned else stepped_epoch)(data, state, order)
        jax.block_until_ready(state)
        return float(np.asarray(losses).mean())

    return fit
