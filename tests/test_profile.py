"""`backpass profile` accounts for a whole step, and names the source behind each piece."""

import re

import pytest

from backpass.tuning import profiler
from backpass.tuning.workload import set_up

SOURCE = """input x: real[40]
input y: class(5)
h = relu(dense(x, 96))
p = softmax(dense(h, 5))
train { minimize -log(p[y]) }
"""


@pytest.fixture(autouse=True)
def briefly(monkeypatch):
    monkeypatch.setattr(profiler, "SECONDS", 0.01)


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
def test_the_pieces_have_every_product_once(schedule):
    request, device, _ = set_up(SOURCE, schedule=schedule, batch=64)
    [timed] = profiler.profile(request, device.opencl, None)
    assert sum(piece.operations for piece in timed.pieces) == 2 * 64 * (2 * 40 * 96 + 3 * 96 * 5)
    assert all(piece.seconds > 0 for piece in timed.pieces if piece.operations)
    assert {span.line for piece in timed.pieces for span in piece.spans} >= {3, 4, 5}


def test_a_loop_counts_each_round():
    source = """input x: binary[70]
param W: real[90, 70] ~ normal(0, 0.01)
energy e(v: binary[70], h: binary[90]) { return -(h @ W @ v) }
train { minimize cd(e(v = x), k = 4) }
"""
    request, device, _ = set_up(source, schedule="gpu", batch=32)
    [timed] = profiler.profile(request, device.opencl, None)
    assert sum(piece.operations for piece in timed.pieces) == 2 * 32 * 70 * 90 * (2 * 4 + 3)


def test_the_command_prints_kernels_and_their_lines(cli, tmp_path):
    (tmp_path / "net.nn").write_text(SOURCE)
    printed = cli(f"profile {tmp_path / 'net.nn'}").out
    assert re.search(r"ceiling: [\d,]+ GFLOP/s", printed) and re.search(r"\na step +[\d,.]+ +100% +\d+%", printed)
    assert "3 | h = relu(dense(x, 96))" in printed
    assert "NumPy has no kernels" in cli(f"profile {tmp_path / 'net.nn'} --device numpy", status=1).err
