"""Backpass's kernels and training loop, launched through CUDA. The product itself has no such back end."""

from importlib.metadata import version

import cupy
import numpy as np

from backpass.building import build
from backpass.compiler.pipeline import Request, compile_source
from backpass.runtime.core.loop import Trainer
from backpass.runtime.core.run import Run, new_state
from benchmarks.cases import EPOCHS
from benchmarks.contenders import Fit, Ready, Setup, Unavailable
from benchmarks.network_cases import Network
from benchmarks.nvrtc.engine import CudaEngine
from benchmarks.nvrtc.source import profile_for

CHOICES = {}


def prepare(setup: Setup) -> Ready:
    try:
        name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise Unavailable(f"CuPy finds no GPU: {error}") from None
    return Ready(f"{version('backpass')}, as CUDA in place of OpenCL, by CuPy {cupy.__version__},", name, True)


def new_trainer(source: str, weights: dict[str, np.ndarray]) -> Trainer:
    profile = profile_for(cupy.cuda.runtime.getDeviceProperties(0)["multiProcessorCount"])
    spec = build.spec_of(compile_source(Request(source, profile=profile)).text)
    return Trainer(Run(spec, CudaEngine(new_state(spec, 0) | weights)))


def train(training: Trainer, data: dict[str, np.ndarray]) -> float:
    """The last report waits for the device."""
    return list(training.fit(data, settings={"epochs": EPOCHS}))[-1].values["loss"]


def trainer(case: Network, setup: Setup) -> Fit:
    training = new_trainer(case.source, {})
    return lambda *data: train(training, dict(zip(case.inputs, data, strict=True)))
