"""The commands, in a process whose memory is capped at a quarter of its data."""

import os
import subprocess
import sys

import numpy as np
import pytest

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

CAPPED = """
import re, resource, sys
resource.setrlimit(getattr(resource, sys.argv[1]), (int(sys.argv[2]),) * 2)
from backpass.cli import main
assert main(sys.argv[3:]) == 0
print(1024 * int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]))
"""
SOURCE = """
input x: real[n]
input y: class(k)
output p = softmax(dense(x[:4] - data_mean(x[:4]), k))
output copy = x[4:100]
metric accuracy = argmax(p) == y
train {
  minimize cross_entropy(p, y)
  optimizer = adam(lr = 0.01)
  batch = 256
  epochs = 1
  holdout = 0.05
}
"""
WIDTH = 400


@pytest.mark.parametrize(
    ("device", "limit", "cap"),
    [
        ("numpy", "RLIMIT_DATA", 200_000_000),
        ("numpy", "RLIMIT_AS", 300_000_000),
        ("opencl", "RLIMIT_DATA", 400_000_000),
    ],
)
def test_data_four_times_the_cap_trains_and_is_predicted(tmp_path, device, limit, cap):
    def backpass(command):
        # Each thread of a library has buffers and a stack, which count against these limits.
        threads = dict.fromkeys(["OPENBLAS_NUM_THREADS", "POCL_CPU_MAX_CU_COUNT", "POCL_MAX_PTHREAD_COUNT"], "1")
        words = [sys.executable, "-c", CAPPED, limit, str(cap), *command.split(), "--device", device]
        done = subprocess.run(
            words, cwd=tmp_path, env=os.environ | threads, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        assert int(done.stdout.split()[-1]) < cap

    rows = 4 * cap // (WIDTH * 4)
    y = np.arange(rows) * 4 // rows  # sorted by class
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (rows, WIDTH))
    x[:, :4], x[:, 4] = np.eye(4)[y], np.arange(rows)
    del x
    np.save(tmp_path / "y.npy", y)
    (tmp_path / "m.nn").write_text(SOURCE)
    try:
        backpass("train m.nn --data x=x.npy y=y.npy -o run")
        backpass("predict run --data x=x.npy -o out.npz")
        with np.load(tmp_path / "out.npz") as outputs:
            np.testing.assert_array_equal(outputs["p"].argmax(axis=1), y)
            np.testing.assert_array_equal(outputs["copy"][:, 0], np.arange(rows))
    finally:
        for name in ("x.npy", "out.npz"):  # pytest keeps its last few folders
            (tmp_path / name).unlink(missing_ok=True)
