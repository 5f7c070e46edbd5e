"""Commands start quickly because of what they leave out, so that is what is tested, and not the time."""

import subprocess
import sys

import numpy as np
import pytest

from backpass.base import disk_cache
from backpass.runtime.devices import find_device
from backpass.runtime.opencl.drivers import discovery

MODEL = """input x: real[{}]
input y: class(2)
output p = softmax(dense(x, 2))
train {{
  minimize -log(p[y])
  epochs = 1
}}
"""
LISTING = "import sys; from backpass.__main__ import main; status = main(); print(*sys.modules); sys.exit(status)"

EXTRAS = {"bs4", "matplotlib", "mpi4py", "numpy.ma", "onnx", "PIL", "polars", "pygments", "sklearn", "tqdm"}
BACK_ENDS = {"jinja2", "backpass.compiler.targets.numpy", "backpass.compiler.targets.opencl.schedule"}
FRONT_END = {
    "lark",
    *(f"backpass.compiler.{stage}" for stage in ("syntax", "elaborate", "ir", "passes", "energy", "routines")),
}
RUNNING = {"pyopencl", "safetensors", "numpy.random", "backpass.model", "backpass.data.files"}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def imported_by(command):
    done = subprocess.run([sys.executable, "-c", LISTING, *command.split()], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines()[-1].split())


def test_help_loads_not_even_numpy():
    assert imported_by("--help") & {"numpy", "backpass.compiler", *EXTRAS} == set()


def test_check_loads_only_the_front_end_and_builds_no_parser_for_a_new_model(tmp_path, monkeypatch):
    monkeypatch.setenv("BACKPASS_CACHE", "cache")
    written = []
    for size in (3, 4):
        (tmp_path / "m.nn").write_text(MODEL.format(size))
        modules = imported_by("check m.nn")
        assert "lark" in modules
        assert modules & (EXTRAS | BACK_ENDS | RUNNING) == set()
        written.append({path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/*/*")})
    assert written[0] == written[1] != {}


@pytest.mark.parametrize(("device", "size"), [("numpy", "n"), ("opencl", 3)])
def test_new_rows_epochs_and_seed_load_no_compiler_stage(tmp_path, device, size):
    (tmp_path / "m.nn").write_text(MODEL.format(size))
    for rows in (4, 7):
        np.savez("rows.npz", x=np.ones((rows, 3)), y=np.arange(rows) % 2)
        modules = imported_by(f"train m.nn --data rows.npz --device {device} --epochs {rows} --seed {rows}")
    assert modules & (EXTRAS | BACK_ENDS | FRONT_END) == set()
    assert ("pyopencl" in modules) == (device == "opencl")


def test_a_driver_is_tried_until_it_passes_and_then_only_when_asked(monkeypatch):
    handle, tried = find_device("opencl").opencl.handle, []
    build = discovery.OpenCLDevice.build

    def failing_once(device, *arguments):
        tried.append(device)
        if len(tried) == 1:
            raise discovery.DeviceError("no linker")
        return build(device, *arguments)

    monkeypatch.setenv("BACKPASS_CACHE", "cache")
    monkeypatch.setattr(discovery.OpenCLDevice, "build", failing_once)
    assert [discovery.RememberedDevice(handle).fault for _ in range(3)] == ["no linker", None, None]
    assert len(tried) == 2
    disk_cache.forget("trials")
    assert discovery.RememberedDevice(handle).fault is None
    assert len(tried) == 3


def test_a_driver_that_breaks_after_its_trial_is_passed_over_next_time(monkeypatch, tmp_path):
    handle = find_device("opencl").opencl.handle
    monkeypatch.setenv("BACKPASS_CACHE", "cache")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert (device := discovery.RememberedDevice(handle)).fault is None
    program = discovery.cl.Program
    monkeypatch.setattr(discovery.cl, "Program", lambda context, _: program(context, "no kernel"))
    with pytest.raises(discovery.DeviceError, match="could not build"):
        device.build(discovery.TRIAL_KERNEL, [])
    assert "could not build" in discovery.RememberedDevice(handle).fault
