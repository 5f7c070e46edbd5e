import os
import re
import subprocess
import sys
from pathlib import Path

import pyopencl as cl
import pytest

from backpass.base.errors import DeviceError
from backpass.runtime import devices
from backpass.runtime.devices import find_device
from backpass.runtime.opencl.drivers import discovery

uncached_find = find_device.__wrapped__


class FakeDevice:
    description = "fake"
    gpu_maker = None

    def __init__(self, rank, fault=None):
        self.rank, self._fault, self.tried = rank, fault, False

    @property
    def fault(self):
        self.tried = True
        return self._fault


@pytest.fixture
def listed(monkeypatch):
    fakes = []
    monkeypatch.setattr(discovery, "list_devices", lambda: fakes)
    return fakes


@pytest.fixture
def opencl():
    return find_device("opencl").opencl


def test_numpy_does_not_load_pyopencl():
    code = "import sys, backpass.runtime.devices as d; print(d.find_device('numpy').spec, 'pyopencl' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["numpy", "False"]


def test_every_name_of_a_device_shares_its_context():
    device = find_device("opencl")
    assert device.label.startswith(f"{device.spec} (")
    assert find_device("auto") == find_device(device.spec) == device
    assert find_device("auto").opencl.context is device.opencl.context


@pytest.mark.parametrize("spec", ["cuda", "", "opencl:", "opencl:-1", "opencl:²", "numpy:0"])
def test_unknown_names_list_the_choices(spec):
    with pytest.raises(DeviceError, match="auto, numpy, opencl or opencl:N"):
        find_device(spec)


def test_auto_tries_only_as_far_as_the_best_working_device(listed):
    listed += [FakeDevice((0,)), FakeDevice((2,), "broken"), FakeDevice((1,))]
    assert uncached_find("auto").spec == "opencl:2"
    assert [device.tried for device in listed] == [False, True, True]


def test_a_named_device_is_never_replaced(listed):
    listed += [FakeDevice((0,)), FakeDevice((1,), "broken")]
    with pytest.raises(DeviceError, match=r"opencl:1 \(fake\) does not work: broken"):
        uncached_find("opencl:1")
    with pytest.raises(DeviceError, match="no device opencl:2; found opencl:0"):
        uncached_find("opencl:2")


@pytest.mark.parametrize("faults", [[], ["broken"]])
def test_only_auto_settles_for_numpy(listed, faults):
    listed += [FakeDevice((0,), fault) for fault in faults]
    assert uncached_find("auto") is devices.NUMPY
    for spec in ("opencl", "opencl:0"):
        with pytest.raises(DeviceError, match="backpass devices --install"):
            uncached_find(spec)


@pytest.mark.parametrize(
    ("kernel", "fault"),
    [("__kernel void trial(__global float *values) {}", "wrong result"), ("not OpenCL", "could not build")],
)
def test_the_trial_finds_a_bad_driver(opencl, monkeypatch, tmp_path, kernel, fault):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(discovery, "TRIAL_KERNEL", kernel)
    assert fault in discovery.OpenCLDevice(opencl.handle).fault


def test_a_failed_build_leaves_a_log(opencl, monkeypatch, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    source = "__kernel void k(__global float *a) { a[0] = never_declared; }"
    with pytest.raises(DeviceError) as raised:
        opencl.build(source, [])
    log = Path(re.search(r"are in (.*)", str(raised.value))[1]).read_text()
    assert log.startswith(source)
    assert "never_declared" in log.removeprefix(source)


def test_options_are_passed_and_warnings_are_silent(opencl, capfd, recwarn):
    source = "#warning noise\n__kernel void NAME(__global char *a) { a[0] = 1000; }"
    program = opencl.build(source, ["-DNAME=chosen"])
    assert cl.Kernel(program, "chosen").num_args == 1
    assert capfd.readouterr() == ("", "")
    assert not recwarn


def test_only_a_cpu_is_capped_by_affinity(opencl, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: {0}, raising=False)
    device = discovery.OpenCLDevice(opencl.handle)
    assert device.cores == (1 if device.is_cpu else opencl.handle.max_compute_units)
