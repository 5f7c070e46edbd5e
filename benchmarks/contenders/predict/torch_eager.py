"""PyTorch, without modules or autograd."""

import numpy as np
import torch

from benchmarks.contenders import Setup
from benchmarks.contenders.predict import Predict, block_choices, in_blocks
from benchmarks.contenders.torch_layers import Layers
from benchmarks.contenders.torch_setup import device_of
from benchmarks.contenders.weights import initial_weights
from benchmarks.network_cases import Mlp
from benchmarks.predict_cases import PredictCase


def choices(case: PredictCase, setup: Setup) -> dict[str, list]:
    return block_choices(case) | {"outputs_first": [False, True]}


def predictor(network: Mlp, setup: Setup, block: int | None, outputs_first: bool) -> Predict:
    device, weights = device_of(setup), initial_weights(network, outputs_first)
    net = Layers({name: torch.tensor(w, device=device) for name, w in weights.items()}, outputs_first)

    def predict(x: np.ndarray) -> np.ndarray:
        return network.logits(net, torch.from_numpy(x).to(device)).softmax(1).numpy(force=True)

    return in_blocks(predict, block)
