"""Backpass as a user calls it."""

from dataclasses import replace

from benchmarks.contenders import Setup
from benchmarks.contenders.backpass_opencl import compiled
from benchmarks.contenders.predict import Predict
from benchmarks.network_cases import Network

CHOICES = {"device": ["opencl"]}


def predictor(network: Network, setup: Setup, device: str) -> Predict:
    """The model has the default batch size: the rows of a call are not part of it."""
    model = compiled(replace(network, batch=128).source, setup, device)
    return lambda x: model.predict({"x": x})["p"]
