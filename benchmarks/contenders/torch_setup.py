"""PyTorch's device and precision."""

from collections.abc import Callable

import torch

from benchmarks.contenders import Ready, Setup, Unavailable


def prepare(setup: Setup) -> Ready:
    if setup.on_gpu and not torch.cuda.is_available():
        raise Unavailable(f"PyTorch {torch.__version__} finds no GPU; it needs a build for this driver")
    # Adam's moments for dead units decay into denormals, which many CPUs handle slowly. XLA flushes them too.
    torch.set_flush_denormal(True)
    torch.backends.cuda.matmul.allow_tf32 = setup.tf32
    probe = torch.zeros(1, device=device_of(setup))
    return Ready(str(torch.__version__), torch.cuda.get_device_name() if probe.is_cuda else "cpu", probe.is_cuda)


def compiled(function: Callable, setup: Setup, whole: bool = True) -> Callable:
    """Each case and variant compiles the same code again, and past the limit on that, PyTorch would run it eagerly."""
    if not setup.compiled:
        return function
    torch.compiler.config.recompile_limit = torch.compiler.config.accumulated_recompile_limit = 2**16
    return torch.compile(function, fullgraph=whole, dynamic=False)


def device_of(setup: Setup) -> str:
    return "cuda" if setup.on_gpu else "cpu"


def wait(setup: Setup) -> None:
    if setup.on_gpu:
        torch.cuda.synchronize()
