"""At every cap on its memory, a command with empty caches either trains or ends with a clear error."""

import os
import subprocess
import sys

import numpy as np
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SOURCE = """
input x: real[n] from rest
input y: class(2)
train {
  minimize cross_entropy(softmax(dense(x, 2)), y)
  epochs = 1
}
"""
MISJUDGED = """
import resource, sys
from backpass.cli import main
from backpass.runtime.devices import opencl_devices
from backpass.runtime.streaming import memory

opencl_devices()
resource.setrlimit(resource.RLIMIT_DATA, (2**40, 2**40))
resource.setrlimit(resource.RLIMIT_DATA, (2**40 - memory.under_caps() + 40 * memory.MB, 2**40))
memory.require = lambda *_: None
sys.exit(main(["devices", "--require-opencl"]))
"""


def with_empty_caches(command, folder):
    caches = dict.fromkeys(["BACKPASS_CACHE", "POCL_CACHE_DIR"], str(folder / "cache"))
    return subprocess.run(command, cwd=folder, env=os.environ | caches, capture_output=True, text=True, timeout=300)


def trains(folder, limit, megabytes, device, rows=200):
    cells = np.random.default_rng(0).integers(2, size=(rows, 785))
    np.savetxt(folder / "rows.csv", cells, "%d", ",", header="".join(f"p{n}," for n in range(784)) + "y", comments="")
    (folder / "m.nn").write_text(SOURCE)
    line = f'ulimit {limit} {megabytes}000; exec "$0" -m backpass train m.nn --data rows.csv --device {device}'
    done = with_empty_caches(["sh", "-c", line, sys.executable], folder)
    assert "Traceback" not in done.stderr
    if done.returncode:
        assert done.returncode == 1 and "out of memory" in done.stderr.splitlines()[-1], done.stderr
    return not done.returncode


@pytest.mark.parametrize(("limit", "megabytes"), [("-d", 60), ("-d", 130), ("-d", 200), ("-v", 120), ("-v", 450)])
def test_too_little_is_a_clear_error(tmp_path, limit, megabytes):
    assert not trains(tmp_path, limit, megabytes, "opencl")


@pytest.mark.parametrize(("limit", "megabytes"), [("-d", 250), ("-v", 500)])
def test_auto_takes_numpy_where_the_driver_would_leave_too_little(tmp_path, limit, megabytes):
    assert trains(tmp_path, limit, megabytes, "auto")


@pytest.mark.slow
def test_a_table_of_short_cells_leaves_room_for_the_build(tmp_path, monkeypatch):
    monkeypatch.setenv("_RJEM_MALLOC_CONF", "dirty_decay_ms:500,muzzy_decay_ms:1000")  # as importing Polars leaves it
    assert trains(tmp_path, "-d", 960, "opencl", rows=22_000)


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", range(250, 1200, 90))
@pytest.mark.parametrize("limit", ["-d", "-v"])
def test_every_cap(tmp_path, limit, megabytes):
    assert trains(tmp_path, limit, megabytes, "opencl") or megabytes < 1100


def test_a_build_that_runs_out_all_the_same_does_not_hang(tmp_path):
    done = with_empty_caches([sys.executable, "-c", MISJUDGED], tmp_path)
    assert done.returncode == 1 and "out of memory" in done.stdout + done.stderr
