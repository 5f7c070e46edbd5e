"""The device at hand, made to report small limits."""

import os
import subprocess
import sys

import numpy as np
import pyopencl as cl
import pytest

import backpass
from backpass.runtime.devices import find_device
from backpass.runtime.opencl.drivers.discovery import RememberedDevice
from backpass.runtime.opencl.feeds import PieceFeed

NOISY = """
input x: real[40]
input y: class(3)
z ~ normal(x, 1)
output noisy = z
output p = softmax(dense(z, 3))
metric accuracy = argmax(p) == y
train {
  minimize cross_entropy(p, y)
  optimizer = adam(lr = 0.01 / step)
  batch = 7
}
"""
ROWS = 30_001
DATA = {"x": np.random.default_rng(0).standard_normal((ROWS, 40)), "y": np.arange(ROWS) % 3}


@pytest.fixture
def opencl():
    return find_device("opencl").opencl


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
@pytest.mark.parametrize(("limit", "size"), [("largest_buffer", 3_000_000), ("memory", 4_000_000)])
def test_data_sent_in_pieces_gives_the_same_bits(opencl, monkeypatch, schedule, limit, size):
    def results():
        model = backpass.compile(NOISY, device="opencl", schedule=schedule)
        return model.fit(DATA, valid=DATA, epochs=2), model.params, model.predict(DATA), model.evaluate(DATA)

    expected, feeds, begin = results(), set(), PieceFeed.begin
    monkeypatch.setattr(opencl, limit, size)
    monkeypatch.setattr(PieceFeed, "begin", lambda feed, order: (feeds.add(feed), begin(feed, order)))
    np.testing.assert_equal(results(), expected)
    assert len(feeds) == 4


def test_prediction_takes_smaller_batches_where_it_must(opencl, monkeypatch):
    model, data = backpass.compile(NOISY, device="opencl", schedule="gpu"), {"x": DATA["x"][:100]}
    expected = model.predict(data)
    monkeypatch.setattr(opencl, "largest_buffer", 3000)
    np.testing.assert_equal(model.predict(data, seed=0), expected)


def test_rows_that_form_one_batch_must_fit(opencl, monkeypatch):
    monkeypatch.setattr(opencl, "largest_buffer", 1_000_000)
    model = backpass.compile("input x: real[40]\noutput centred = x - batch_mean(x)", device="opencl")
    with pytest.raises(backpass.DeviceError, match=r"batch of 30,001.* at most 1,000,000; these rows form one batch"):
        model.predict({"x": DATA["x"]})


@pytest.mark.parametrize(
    ("limit", "value", "dtype", "message"),
    [
        ("memory", 2000, "float32", r"needs [\d,]+ bytes \(weights and optimizer state [\d,]+, .*and has 2,000"),
        ("largest_buffer", 500, "float32", r"optimizer state take [\d,]+ bytes, and one buffer holds at most 500"),
        ("has_float64", False, "float64", "has no float64; use float32"),
        ("argument_bytes", 112, "float32", "at most 1 inputs and outputs, but the model needs 2"),
    ],
)
def test_what_a_device_cannot_do_is_explained(opencl, monkeypatch, limit, value, dtype, message):
    monkeypatch.setattr(opencl, limit, value)
    with pytest.raises(backpass.DeviceError, match=message):
        backpass.compile(NOISY, device="opencl", dtype=dtype).fit(DATA, epochs=1)


def test_two_processes_fill_the_kernel_cache_at_once(tmp_path):
    model = "backpass.compile('input x: real\\noutput y = 2 * x', device='opencl')"
    command = [sys.executable, "-c", f"import backpass; print({model}.predict({{'x': [1, 2]}})['y'])"]
    cold = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "POCL_CACHE_DIR": str(tmp_path / "pocl")}
    racers = [subprocess.Popen(command, env=cold, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [racer.communicate(timeout=120)[0] for racer in racers] == ["[2. 4.]\n"] * 2
    assert subprocess.check_output(command, env=cold, text=True, timeout=120) == "[2. 4.]\n"


def test_a_kernel_that_fails_at_its_first_launch_is_an_error(monkeypatch, opencl, tmp_path):
    """PoCL links a kernel only then, and tells of a failure through the launch's event alone."""

    def failing(queue, *_):
        event = cl.UserEvent(queue.context)
        event.set_status(-1)
        return event

    model = backpass.compile("input x: real\noutput y = 3 * x\n", device="opencl")
    monkeypatch.setenv("BACKPASS_CACHE", str(tmp_path))
    assert RememberedDevice(opencl.handle).fault is None
    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", failing)
    with pytest.raises(backpass.DeviceError, match="driver failed"):
        model.predict({"x": [1.0]})
    assert RememberedDevice(opencl.handle).fault  # so the next process passes it over
