"""PyTorch, without modules or autograd."""

import numpy as np
import torch

from benchmarks.contenders import Setup
from benchmarks.contenders.predict import Predict, block_choices, in_blocks
from benchmarks.contenders.torch_layers import new_layers
from benchmarks.contenders.torch_setup import device_of
from benchmarks.contenders.weights import layout_choices
from benchmarks.network_cases import Network
from benchmarks.predict_cases import PredictCase


def choices(case: PredictCase, setup: Setup) -> dict[str, list]:
    return block_choices(case) | layout_choices(case.network)


def predictor(
    network: Network, setup: Setup, block: int | None, outputs_first: bool, channels_last: bool = True
) -> Predict:
    device = device_of(setup)
    net = new_layers(network, device, outputs_first, channels_last, training=False)

    def predict(x: np.ndarray) -> np.ndarray:
        logits = network.logits(net, torch.from_numpy(x).to(device))
        return net.activate(network.last_activation, logits).numpy(force=True)

    return in_blocks(predict, block)
