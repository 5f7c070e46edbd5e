import os
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from backpass.base.errors import DeviceError
from backpass.runtime.opencl.drivers import install
from backpass.runtime.opencl.drivers.loader import all_drivers_visible

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="--install is for Linux")


@pytest.fixture(autouse=True)
def rattler(monkeypatch, tmp_path):
    """A private data folder, and a rattler that writes one file where the real one downloads."""

    async def solve(channels, packages, **options):
        return packages

    async def unpack(records, folder, **options):
        fake.installs += 1
        vendors = folder / "etc/OpenCL/vendors"
        vendors.mkdir(parents=True)
        (vendors / "pocl.icd").write_text("installed pocl")
        if fake.failure:
            raise fake.failure

    fake = SimpleNamespace(solve=solve, install=unpack, Gateway=dict, VirtualPackage=SimpleNamespace(detect=list))
    fake.failure, fake.installs = None, 0
    monkeypatch.setitem(sys.modules, "rattler", fake)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("PATH", os.environ["PATH"])
    return fake


def test_installs_once_in_the_data_folder(rattler, tmp_path):
    install.install_driver()
    install.install_driver()
    assert install.is_installed()
    assert install.driver_folder().is_relative_to(tmp_path)
    assert rattler.installs == 1


@pytest.mark.parametrize(
    ("failure", "raised"), [(Exception("no network"), DeviceError), (KeyboardInterrupt(), KeyboardInterrupt)]
)
def test_a_broken_install_does_not_count_and_can_be_redone(rattler, failure, raised):
    rattler.failure = failure
    with pytest.raises(raised):
        install.install_driver()
    assert not install.is_installed()
    rattler.failure = None
    install.install_driver()
    assert install.is_installed()


def test_a_missing_rattler_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(DeviceError, match=r"extra `install` with: .*pip install .*py-rattler"):
        install.install_driver()


def test_the_installed_pocl_joins_other_drivers_and_replaces_another_pocl(monkeypatch, tmp_path):
    (tmp_path / "pocl.icd").write_text("system pocl")
    (tmp_path / "gpu.icd").write_text("system gpu")
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    install.install_driver()
    with all_drivers_visible():
        drivers = {icd.read_text() for icd in Path(os.environ["OCL_ICD_VENDORS"]).iterdir()}
    assert drivers == {"installed pocl", "system gpu"}
    assert os.environ["OCL_ICD_VENDORS"] == str(tmp_path)
    assert os.get_exec_path()[-1] == str(install.driver_folder() / "bin")


def test_a_single_driver_chosen_by_the_user_is_left_alone(monkeypatch):
    monkeypatch.setenv("OCL_ICD_VENDORS", "libsimulator.so")
    install.install_driver()
    with all_drivers_visible():
        assert os.environ["OCL_ICD_VENDORS"] == "libsimulator.so"
