"""The file of `backpass compile --target opencl`, away from Backpass, and the embedding that makes it so."""

import ast
import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backpass
from backpass.building.build import generate
from backpass.compiler.targets.embedding import Unembeddable, runtime_for
from backpass.compiler.targets.opencl.emit import RUNTIME

# Its names are those of the runtime's own definitions.
SOURCE = """
input memory: real[5]
input Queue: class(3)
Slot = dropout(relu(dense(memory - data_mean(memory), 7)), 0.1)
output Kernels = softmax(dense(Slot, 3))
train {
  minimize -log(Kernels[Queue])
  batch = 8
  epochs = 2
}
"""
X = np.random.default_rng(0).normal(size=(20, 5))
DATA = {"memory": X, "Queue": X[:, :3].argmax(1)}
ALONE = """
import runpy, sys

class Refusal:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] not in {*sys.stdlib_module_names, *NEEDED} and not name.startswith("_sysconfig"):
            raise ModuleNotFoundError(name, name=name)

NEEDED = {"numpy", "pyopencl", "pytools", "platformdirs", "siphash24", "typing_extensions"}  # by pyopencl
sys.meta_path.insert(0, Refusal())
sys.argv[0] = "net.py"
runpy.run_path("net.py", run_name="__main__")
"""


def run_alone(folder, *options, schedule=None, **variables):
    (folder / "net.py").write_text(generate(SOURCE, "net.nn", target="opencl", schedule=schedule).text)
    np.savez(folder / "rows.npz", **DATA)
    command = [sys.executable, "-c", ALONE, "--data", "rows.npz", "--seed", "4", "-o", "state.npz", *options]
    return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)


@pytest.fixture(scope="module")
def fitted():
    model = backpass.compile(SOURCE, "opencl", 4)
    model.fit(DATA)
    return model


def test_it_trains_to_the_same_bits_as_fit(fitted, tmp_path):
    done = run_alone(tmp_path, BACKPASS_CACHE="cache", PMI_SIZE="2")
    assert (done.returncode, done.stderr) == (0, f"device: {fitted.device.label}\n")
    with np.load(tmp_path / "state.npz") as state:
        for name, value in fitted.params.items():
            assert_array_equal(state[name], value)
    assert not (tmp_path / "cache").exists()


def test_kernels_for_a_gpu_state_their_device_and_run_on_this_one(fitted, tmp_path):
    done = run_alone(tmp_path, "--device", fitted.device.spec, schedule="gpu")
    assert done.returncode == 0, done.stderr
    units = fitted.device.opencl.cores if fitted.device.opencl.is_gpu else 64
    assert f"tuned for a GPU of {units} compute units" in (tmp_path / "net.py").read_text()
    with np.load(tmp_path / "state.npz") as state:
        for name, value in fitted.params.items():
            assert_allclose(state[name], value, atol=1e-5)


@pytest.mark.parametrize(
    ("device", "message"), [("opencl:99", "no device opencl:99; found opencl:0"), ("cuda", "choose opencl or opencl:N")]
)
def test_a_wrong_device_is_one_line(tmp_path, device, message):
    done = run_alone(tmp_path, "--device", device)
    assert done.returncode == 1 and message in done.stderr and done.stderr.count("\n") == 1


def test_a_missing_driver_is_one_line(tmp_path):
    done = run_alone(tmp_path, OCL_ICD_VENDORS=str(tmp_path / "absent.icd"))
    assert done.stderr.startswith("error: no OpenCL device was found; ") and done.stderr.count("\n") == 1


def test_data_that_the_device_cannot_hold_goes_in_pieces(tmp_path):
    (tmp_path / "net.py").write_text(generate(SOURCE, "net.nn", target="opencl").text)
    net, data = runpy.run_path(str(tmp_path / "net.py")), {name: np.repeat(a, 50, axis=0) for name, a in DATA.items()}
    whole = net["fit"](net["init"](), data)
    net["module"].device.largest_buffer = 16_000
    assert_array_equal(net["fit"](net["init"](), data)["Slot.W"], whole["Slot.W"])


@pytest.mark.parametrize("target", ["numpy", "opencl"])
def test_a_file_imports_nothing_else(target):
    tree = ast.parse(generate(SOURCE, "net.nn", target=target).text)
    imported = [alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names]
    imported += [node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names <= {"numpy", "pyopencl"}


def test_no_name_of_a_stage_can_give_a_routine_a_name_of_the_runtime():
    stage = "train {} {{ minimize (w - v)^2 }}\n"
    source = "param w: real = 0\nparam v: real = w\n" + stage.format("Z1") + stage.format("Z2")
    text = generate(source, "net.nn", target="opencl").text
    names = set(re.findall(r"^(?:def |class )?(\w+)(?= =|\(|:)", text, re.MULTILINE))
    endings = ("_first_chains", "_retake", *(name[2:] for name in names if name.startswith("Z1_")))
    assert "_train_step" in endings
    assert {name for name in names if name.endswith(endings) and not name.startswith(("Z1_", "Z2_"))} == set()


@pytest.mark.parametrize(
    ("code", "modules", "message"),
    [
        ("Queue = OpenCLModule", RUNTIME, "both define Queue"),
        ("MPIWorld", ["backpass.runtime.ranks.mpi"], "would need mpi4py"),
    ],
)
def test_what_would_break_a_file_is_refused(code, modules, message):
    with pytest.raises(Unembeddable, match=message):
        runtime_for(code, modules, embed=True)
