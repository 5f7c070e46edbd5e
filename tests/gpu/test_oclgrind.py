"""Oclgrind runs work-groups of many items with real barriers, and reports races and bad reads and writes."""

import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from example_cases import each_example, random_data, small_consts
from gpu_kernels import SMALL_GPU, request_for
from outside_programs import program_path

from backpass.checks.selftest_models import CHECKS, Check
from backpass.compiler.pipeline import compile_source
from backpass.compiler.targets.opencl.profile import Profile, Tuning

BY_NAME = {check.name: check for check in CHECKS}
QUICK = ("tiled products", "long sums", "loops across launches")
# Sizes that the examples write as plain numbers. The simulator is far too slow for them.
PLAIN_SIZES = {"784": "10", "392": "5", "500": "3", "256": "3", "32, 32": "3, 3", "k = 50": "k = 2", "k = 5": "k = 2"}


def simulate(check, data=None, *, options=(), build_options="", **profile_changes):
    # Its check of uninitialised values cannot run LLVM's `freeze`, which only the optimiser makes.
    command = [program_path("oclgrind"), "--build-options", f"-cl-opt-disable {build_options}".strip(), *options]
    command += ["--data-races", "--uniform-writes", "--max-errors", "20"]
    command += ["--uninitialized"] * (profile_changes.get("style") != "cpu")  # a CPU's vectors carry padding along
    command += ["--num-threads", "1", "--compute-units", "4", "--local-mem-size", "32768"]
    result = subprocess.run(
        [*command, sys.executable, Path(__file__).with_name("in_simulator.py")],
        input=pickle.dumps((check, data, profile_changes)),
        env=os.environ | {"PYOPENCL_NO_CACHE": "1"},
        capture_output=True,
        timeout=300,
    )
    report = re.sub(r"\d+ warnings? generated\.\n", "", result.stderr.decode())
    return report + (result.stdout.decode() or "no result") * bool(result.returncode)


@each_example
@pytest.mark.slow
def test_an_example_is_clean(path, build_reference):
    source = path.read_text()
    if not re.search(r"\b28\b", source):  # a model that knows an image's sides must keep its size
        source = re.sub(rf"\b({'|'.join(PLAIN_SIZES)})\b", lambda size: PLAIN_SIZES[size[0]], source)
    source = re.sub(r"\bbatch = \d+", "batch = 2", source)
    consts = {name: min(value, 5) for name, value in small_consts(source).items()}
    data = random_data(build_reference(source, consts=consts).inputs, rows=3)
    # In float32, Adam would magnify the rounding of a gradient that should be zero.
    check = Check(path.name, source, Tuning(workers=2), consts=consts, dtype="float64")
    assert simulate(check, data, group_items=8) == ""


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in BY_NAME]
)
def test_each_kind_of_kernel_is_clean(name):
    assert simulate(BY_NAME[name], group_items=32) == ""


@pytest.mark.parametrize("name", QUICK)
def test_a_cpus_parts_keep_to_their_own_ranges(name):
    check = replace(BY_NAME[name], tuning=Tuning(workers=3, split_products=True), dtype="float64")
    assert "split along" in compile_source(request_for(check, Profile(vector_bytes=16)), "schedule").text
    assert simulate(check, style="cpu", vector_bytes=16) == ""


@pytest.mark.parametrize("limit", [1, 64, pytest.param(256, marks=pytest.mark.slow)])
def test_code_for_256_threads_runs_under_any_limit(limit):
    check = replace(BY_NAME["tiled products"], rows=18)
    assert simulate(check, options=["--max-wgsize", str(limit)], group_items=256) == ""


def test_the_largest_register_tile_is_clean():
    """A few items and little local memory give a small product the tile of a large one, stored in several turns."""
    check = replace(BY_NAME["tiled products"], rows=30, consts={"inputs": 13, "hidden": 30, "rows": 29})
    changes = {"group_items": 4, "local_bytes": 1024, "workers": 1}
    assert "8 x 8 in registers" in compile_source(request_for(check, replace(SMALL_GPU, **changes)), "schedule").text
    assert simulate(check, **changes) == ""


def test_a_missing_barrier_would_be_noticed():
    """The model is tiny, since Oclgrind takes minutes over many races."""
    check = Check("sum", "input x: real[9]\nparam w: real = 1\ntrain { minimize sum(x * w)^2 }", rows=1)
    assert re.search("data race|Uninitialized", simulate(check, build_options="-Dbarrier(fence)=", group_items=8))
