"""A cache that cannot be written only costs time, whoever it belongs to."""

import os
import subprocess
import sys

import numpy as np

from backpass.runtime.opencl.drivers import caches

CACHES = ("BACKPASS_CACHE", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "PYOPENCL_NO_CACHE")


def test_a_model_trains_on_opencl_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "home").write_text("not even root can write below a file")
    (tmp_path / "tmp").mkdir()
    (tmp_path / "m.nn").write_text("input x: real\nparam w: real = 0\ntrain { minimize (w - x)^2 }")
    np.savez(tmp_path / "rows.npz", x=np.ones(4))
    environment = {name: value for name, value in os.environ.items() if name not in CACHES}
    environment["XDG_DATA_HOME"] = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    environment |= {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    command = [sys.executable, "-m", "backpass", "train", "m.nn", "--data", "rows.npz", "--device", "opencl"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    assert (tmp_path / "m.safetensors").exists() and not any((tmp_path / "tmp").iterdir())


def test_caches_that_work_are_left_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    caches.avoid_unwritable_caches()
    assert list(os.environ) == ["XDG_CACHE_HOME"]
