"""Backpass's NumPy back end, which is compared with scikit-learn alone."""

import numpy as np

from benchmarks.contenders import Ready, Setup
from benchmarks.contenders.backpass_opencl import trainer

__all__ = ["CHOICES", "prepare", "trainer"]

CHOICES = {"device": ["numpy"]}


def prepare(setup: Setup) -> Ready:
    return Ready(f"NumPy {np.__version__}", "cpu", False)
