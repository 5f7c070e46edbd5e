"""JAX, jitted, with the weights as constants of the compiled code."""

from functools import partial

import jax
import numpy as np

from benchmarks.contenders import Setup
from benchmarks.contenders.jax_layers import Layers, layer_choices, new_weights
from benchmarks.contenders.jax_setup import compiler_options
from benchmarks.contenders.predict import Predict, block_choices, in_blocks
from benchmarks.network_cases import Network
from benchmarks.predict_cases import PredictCase


def choices(case: PredictCase, setup: Setup) -> dict[str, list]:
    return block_choices(case) | layer_choices(case.network)


def predictor(
    network: Network,
    setup: Setup,
    block: int | None,
    outputs_first: bool,
    channels_last: bool = True,
    **layer_options: object,
) -> Predict:
    weights = new_weights(network, outputs_first, channels_last)
    net = Layers(weights, outputs_first, channels_last, training=False, **layer_options)

    @partial(jax.jit, compiler_options=compiler_options(setup))
    def probabilities(x):
        return net.activate(network.last_activation, network.logits(net, x))

    return in_blocks(lambda x: np.asarray(probabilities(x)), block)
