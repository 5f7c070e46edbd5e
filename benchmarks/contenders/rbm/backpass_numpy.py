"""Backpass's NumPy back end, which is compared with scikit-learn alone."""

from benchmarks.contenders.rbm.backpass_opencl import trainer

__all__ = ["CHOICES", "trainer"]

CHOICES = {"device": ["numpy"]}
