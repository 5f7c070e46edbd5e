"""JAX, jitted, with the weights as constants of the compiled code."""

from functools import partial

import jax
import numpy as np

from benchmarks.contenders import Setup
from benchmarks.contenders.jax_layers import Layers
from benchmarks.contenders.jax_setup import compiler_options
from benchmarks.contenders.predict import Predict, block_choices, in_blocks
from benchmarks.contenders.weights import initial_weights
from benchmarks.network_cases import Mlp
from benchmarks.predict_cases import PredictCase


def choices(case: PredictCase, setup: Setup) -> dict[str, list]:
    return block_choices(case) | {"outputs_first": [False, True]}


def predictor(network: Mlp, setup: Setup, block: int | None, outputs_first: bool) -> Predict:
    net = Layers(initial_weights(network, outputs_first), outputs_first)

    @partial(jax.jit, compiler_options=compiler_options(setup))
    def probabilities(x):
        return jax.nn.softmax(network.logits(net, x))

    return in_blocks(lambda x: np.asarray(probabilities(x)), block)
