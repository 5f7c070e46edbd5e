"""Backpass on the same model as a user's own code, but with the prelude's layers, loss and optimizer."""

from benchmarks.contenders import Fit, Setup, backpass_opencl
from benchmarks.contenders.backpass_opencl import CHOICES, prepare
from benchmarks.network_cases import Mlp

__all__ = ["CHOICES", "prepare", "trainer"]


def trainer(case: Mlp, setup: Setup, device: str) -> Fit:
    return backpass_opencl.trainer(case.with_prelude(), setup, device)
