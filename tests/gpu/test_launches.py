"""What a step costs in launches and in calls to the driver, and how long a launch may last."""

import re
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from gpu_kernels import LARGE_GPU, SMALL_GPU, mlp_source, request_for, spec_for

from backpass.checks.selftest_models import BY_TILES, CHAINS, Check
from backpass.compiler.pipeline import Request
from backpass.compiler.targets.opencl.profile import Tuning
from backpass.model import Model
from backpass.runtime.core.clock import Clock
from backpass.runtime.core.dataset import Dataset
from backpass.runtime.devices import find_device
from backpass.runtime.opencl import launcher

TINY = ((16, 32, 32, 3), 32)
BENCHMARKS = [TINY, ((64, 128, 10), 64), ((784, 256, 128, 10), 32), ((784, 256, 128, 10), 128)]
BENCHMARKS += [((784, 1024, 1024, 10), 512)]
each_gpu = pytest.mark.parametrize("profile", [LARGE_GPU, SMALL_GPU], ids=["large", "small"])


def launches(kernels):
    """Of one step. A single group runs all of its waves in one."""
    return 1 if "void run(" in kernels.source else sum(len(run) * times for run, times in kernels.launches)


@each_gpu
@pytest.mark.parametrize(("widths", "batch"), BENCHMARKS)
def test_an_mlp_takes_few_launches_and_updates_in_the_last(profile, widths, batch):
    kernels = spec_for(Request(mlp_source(widths, batch), "mlp", profile=profile)).stages[0].step.code
    assert launches(kernels) <= 7
    *earlier, last = re.split(r"=+ Wave \d+ =+", kernels.source)
    stores = re.compile(r"^ *state\[(?!\d+\]).*\] \+?= ", re.MULTILINE)  # not Adam's scalar counters
    assert len(stores.findall(last)) >= 3 * 2 * (len(widths) - 1)  # each weight and bias, with Adam's two averages
    assert not any(map(stores.search, earlier))


@each_gpu
def test_a_tiny_model_is_one_group(profile):
    kernels = spec_for(Request(mlp_source(*TINY), "mlp", profile=profile)).stages[0].step.code
    assert [run for run, _ in kernels.launches] == [[("run", 1)]]


@pytest.mark.parametrize("tuning", [Tuning(), Tuning(workers=1), Tuning(split_products=False)])
def test_a_loop_too_long_for_a_watchdog_takes_a_launch_each_round(tuning):
    def routines(rounds):
        source = CHAINS.replace("k = 3", f"k = {rounds}") + f"output dream = gibbs(e(v = x), k = {rounds}).v\n"
        spec = spec_for(request_for(Check("chains", source, tuning), LARGE_GPU))
        return spec.stages[0].step.code, spec.predict.code

    assert all(launches(kernels) < 20 for kernels in routines(100))
    assert all(launches(kernels) >= 200_000 for kernels in routines(200_000))


class Driver:
    """Stands in for pyopencl's kernels and commands, and notes each call."""

    def __init__(self, monkeypatch):
        self.calls = []
        self.monkeypatch = monkeypatch

    def calls_of(self, check, routine_of, rows, batch):
        model = Model(request_for(check, LARGE_GPU), find_device("opencl"), 0)
        run = model._run
        model.fit({"x": np.zeros((1, 4)), "y": [0]}, epochs=0)
        run.add_missing(run.spec.stages[0].optimizer_state(run.state, Clock(0, 0)))
        data = Dataset(run.spec, {"x": np.zeros((rows, 4)), "y": np.zeros(rows)})
        job = run.engine.job(routine_of(run.spec), data, batch)
        job.begin(None)
        run.engine.resident.prepare(job.loaded.copy)
        job.launcher.built = dict.fromkeys(job.launcher.built, self)
        for name in dir(cl):
            if name.startswith(("enqueue_", "wait_")):
                self.monkeypatch.setattr(cl, name, getattr(self, name))
        with self.monkeypatch.context() as patch:
            patch.setattr(job.queue, "handle", self)
            job.run(Clock(0, 0), 0, rows)
        return job.loaded.kernels, self.calls

    def __getattr__(self, name):
        return lambda *args, **keywords: self.calls.append(name) or SimpleNamespace(wait=lambda: None)


SMALL = Check("small", mlp_source((4, 5, 3), 2))
ENQUEUE = "enqueue_nd_range_kernel"


def step(spec):
    return spec.stages[0].step


def test_a_run_sets_arguments_once_and_then_only_enqueues(monkeypatch):
    kernels, calls = Driver(monkeypatch).calls_of(replace(SMALL, tuning=BY_TILES), step, rows=19, batch=2)
    assert launches(kernels) > 1
    assert calls == ["set_args"] * launches(kernels) + [ENQUEUE] * 10 * launches(kernels)


def test_a_tiny_model_runs_many_steps_in_one_launch(monkeypatch):
    assert Driver(monkeypatch).calls_of(SMALL, step, rows=200, batch=2)[1] == ["set_args", ENQUEUE]


@pytest.mark.parametrize("routine_of", [step, lambda spec: spec.predict], ids=["training", "prediction"])
def test_a_long_run_in_one_group_is_cut_into_short_launches(monkeypatch, routine_of):
    check = replace(SMALL, tuning=Tuning(workers=1))
    kernels, calls = Driver(monkeypatch).calls_of(check, routine_of, rows=1_000_000, batch=None)
    seconds = 1_000_000 // kernels.rows * kernels.seconds_per_step
    assert calls.count(ENQUEUE) > 1
    assert seconds / calls.count(ENQUEUE) <= launcher.SECONDS_PER_LAUNCH
