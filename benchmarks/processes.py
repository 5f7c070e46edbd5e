"""A process of its own for each contender, so that no two share a thread pool, a heap or a BLAS."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from benchmarks import worker
from benchmarks.contenders import Contender, Ready, Unavailable

# The first two pin OpenBLAS to kernels for another CPU, which can halve its speed. The others overrule a precision.
UNSET_VARIABLES = ["OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "NVIDIA_TF32_OVERRIDE", "TORCH_ALLOW_TF32_CUBLAS_OVERRIDE"]
SHARE_THE_GPU = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # else each JAX takes three quarters of its memory
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC"], "1")


@dataclass(frozen=True)
class Process:
    contender: Contender
    one_thread: bool
    ready: Ready
    executor: ProcessPoolExecutor

    @property
    def seconds_to_rest(self) -> float:
        """Thread pools spin for a while after their last task, and would take cores from the next process."""
        return 0.2 if self.contender.spins and not self.one_thread else 0.02

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self.executor.submit(function, *arguments).result()


@contextmanager
def running(contenders: list[Contender]) -> Iterator[tuple[list[Process], dict[Contender, str]]]:
    """The processes, and why any contender is absent.

    On a CPU a peer gets a second process with one thread, since small networks often train faster that way.
    """
    processes, absent = [], {}
    with ExitStack() as stack:
        starting = [
            (contender, one_thread, *_start(contender, one_thread, stack))
            for contender in contenders
            for one_thread in ([False, True] if _tries_one_thread(contender) else [False])
        ]
        for contender, one_thread, executor, preparing in starting:
            try:
                processes.append(Process(contender, one_thread, preparing.result(), executor))
            except Unavailable as error:
                absent[contender] = str(error)
            except ModuleNotFoundError as error:
                absent[contender] = f"{error.name} is not installed"
        yield processes, absent


def _tries_one_thread(contender: Contender) -> bool:
    return contender.is_peer and contender.setup.style == "cpu" and not contender.needs


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


def _start(contender: Contender, one_thread: bool, stack: ExitStack) -> tuple[ProcessPoolExecutor, Future[Ready]]:
    executor = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
    # Libraries read these as they load, so the process must inherit them. It starts at the first call.
    with patch.dict(os.environ, SHARE_THE_GPU | (ONE_THREAD if one_thread else {})):
        for name in UNSET_VARIABLES:
            os.environ.pop(name, None)
        return executor, executor.submit(worker.prepare, contender)
