"""Backpass as a user calls it."""

from benchmarks.contenders import Setup
from benchmarks.contenders.backpass_opencl import compiled
from benchmarks.contenders.predict import Predict
from benchmarks.network_cases import Mlp

CHOICES = {"device": ["opencl"]}


def predictor(network: Mlp, setup: Setup, device: str) -> Predict:
    """The model has the default batch size: the rows of a call are not part of it."""
    model = compiled(Mlp(network.widths, 128).source, setup, device)
    return lambda x: model.predict({"x": x})["p"]
