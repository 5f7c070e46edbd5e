"""Finding GPUs and advising on them, in mock system folders."""

import os
from pathlib import Path
from types import SimpleNamespace

import pyopencl as cl
import pytest

from backpass.base.errors import DeviceError
from backpass.cli import main
from backpass.runtime.devices import find_device
from backpass.runtime.opencl.drivers import discovery, install, system
from backpass.runtime.opencl.drivers.loader import all_drivers_visible
from backpass.runtime.opencl.drivers.system import AMD, INTEL, NVIDIA

RENDER = "dev/dri/renderD128"
VENDORS = "etc/OpenCL/vendors"


@pytest.fixture
def files(monkeypatch, tmp_path):
    discovery.list_devices()  # the loader reads its folder only once, and must not read a mock one
    monkeypatch.setattr(system, "ROOT", tmp_path)
    monkeypatch.setattr(install, "is_installed", lambda: False)
    for name in ("OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH", "RUSTICL_ENABLE"):
        monkeypatch.delenv(name, raising=False)

    def write(contents):
        for name, text in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    return write


def card(maker, kind="0x030200"):
    return {f"sys/bus/pci/devices/{maker}/class": kind, f"sys/bus/pci/devices/{maker}/vendor": hex(maker)}


def test_nvidias_driver_joins_the_others_in_a_container(files):
    files({"dev/nvidia3": "", f"{VENDORS}/pocl.icd": "libpocl.so"})
    with all_drivers_visible():
        drivers = {icd.read_text() for icd in Path(os.environ["OCL_ICD_VENDORS"]).glob("*.icd")}
    assert drivers == {"libpocl.so\n", "libnvidia-opencl.so.1\n"}
    assert "OCL_ICD_VENDORS" not in os.environ


@pytest.mark.parametrize("contents", [{}, {"dev/nvidia0": "", f"{VENDORS}/any.icd": "/lib/libnvidia-opencl.so.1"}])
def test_the_loader_is_otherwise_left_alone(files, contents):
    files(contents)
    with all_drivers_visible():
        assert "OCL_ICD_VENDORS" not in os.environ


@pytest.mark.parametrize(
    ("maker", "contents", "advice"),
    [
        (NVIDIA, {}, "--gpus all"),
        (NVIDIA, {"dev/nvidia0": ""}, "nvidia-opencl-icd"),
        (AMD, {}, "--device /dev/dri"),
        (AMD, {RENDER: ""}, "mesa-opencl-icd"),
        (AMD, {RENDER: "", f"{VENDORS}/rusticl.icd": ""}, "RUSTICL_ENABLE=radeonsi"),
        (AMD, {RENDER: "", f"{VENDORS}/amdocl64.icd": ""}, "may not support this model"),
        (INTEL, {RENDER: ""}, "intel-opencl-icd"),
        (INTEL, {RENDER: "", f"{VENDORS}/rusticl.icd": ""}, "RUSTICL_ENABLE=iris"),
    ],
)
def test_an_unused_gpu_gets_advice(files, maker, contents, advice):
    files(card(maker) | contents)
    (message,) = system.unused_gpus([])
    assert advice in message
    assert system.unused_gpus([maker]) == []


def test_other_hardware_gets_none(files):
    files(card(INTEL, kind="0x060000") | card(0x1234))
    assert system.unused_gpus([]) == []


def test_permissions_and_a_chosen_driver_are_blamed(files, monkeypatch):
    files(card(AMD) | {RENDER: ""})
    monkeypatch.setattr(os, "access", lambda *_: False)
    assert "usermod -aG" in system.unused_gpus([])[0]
    monkeypatch.setenv("OCL_ICD_VENDORS", "pocl.icd")
    assert "unset it" in system.unused_gpus([])[0]


def test_the_advice_reaches_the_user(files, monkeypatch, capsys):
    files(card(INTEL) | {RENDER: ""})
    find_device("auto")
    monkeypatch.setattr(discovery, "list_devices", tuple)
    main(["devices"])
    assert "intel-opencl-icd" in capsys.readouterr().err
    for spec in ("opencl", "opencl:0"):
        with pytest.raises(DeviceError, match="intel-opencl-icd"):
            find_device.__wrapped__(spec)


def test_a_discrete_gpu_outranks_an_integrated_one_and_that_the_cpu():
    def rank(kind, units, unified):
        sizes = ["max_work_group_size", "native_vector_width_float", "global_mem_size", "max_mem_alloc_size"]
        handle = SimpleNamespace(**dict.fromkeys([*sizes, "max_parameter_size", "vendor_id"], 1), extensions="")
        vars(handle).update(type=kind, max_compute_units=units, host_unified_memory=unified)
        handle.platform = SimpleNamespace(name="mock")
        return discovery.OpenCLDevice(handle).rank

    assert rank(cl.device_type.GPU, 8, False) > rank(cl.device_type.GPU, 96, True) > rank(cl.device_type.CPU, 128, True)
