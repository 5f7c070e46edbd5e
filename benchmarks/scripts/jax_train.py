"""JAX, with its persistent cache. The pixels stay bytes, and an epoch is one scan, without a short last batch."""

import sys
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.contenders.jax_optimizers import ADAM
from benchmarks.scripts.jobs import JOBS, read

model, device, output, *files = sys.argv[1:]
job, data, random = JOBS[model], read(files), np.random.default_rng(0)
jax.config.update("jax_platforms", device)
jax.config.update("jax_default_matmul_precision", "highest")
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def loss_and_accuracy(weights, x, y):
    x = x / job.brightest
    for depth in range(0, len(weights), 2):
        x = (jax.nn.relu(x) if depth else x) @ weights[depth] + weights[depth + 1]
    return -(jax.nn.log_softmax(x) * jax.nn.one_hot(y, x.shape[1])).sum(1).mean(), (x.argmax(1) == y).mean()


@partial(jax.jit, donate_argnums=0, compiler_options={"xla_cpu_prefer_vector_width": 512} if device == "cpu" else None)
def run_epoch(state, x, y, order):
    def run_step(state, rows):
        tensors, step = state
        values, gradients = jax.value_and_grad(loss_and_accuracy, has_aux=True)(
            [t[0] for t in tensors], x[rows], y[rows]
        )
        pairs = zip(tensors, gradients, strict=True)
        return ([ADAM.update(job.rate, step, w, g, m, v) for (w, m, v), g in pairs], step + 1), values

    state, (losses, accuracies) = jax.lax.scan(run_step, state, order)
    return state, jnp.mean(losses), jnp.mean(accuracies)


weights = []
for inputs, outputs in pairwise(job.widths):
    weights += [np.float32(random.normal(0, (2 / inputs) ** 0.5, (inputs, outputs))), np.zeros(outputs, np.float32)]
state = jax.device_put(([(w, np.zeros_like(w), np.zeros_like(w)) for w in weights], np.float32(1)))
x, y = jax.device_put((data.pop("x"), data.pop("y")))
for epoch in range(1, job.epochs + 1):
    order = random.permutation(len(x))[: len(x) // job.batch * job.batch]
    state, loss, accuracy = run_epoch(state, x, y, order.astype(np.int32).reshape(-1, job.batch))
    print(f"epoch {epoch} loss {loss:.4g} accuracy {accuracy:.4g}")
np.savez(output, *(w for w, _, _ in state[0]))
