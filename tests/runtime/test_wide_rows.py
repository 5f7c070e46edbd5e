"""The memory that a call takes follows the rows that it is given, however wide they are."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from backpass.runtime.opencl.drivers.discovery import OpenCLDevice
from backpass.runtime.opencl.queue import Queue

SIDE = 2100
ROW_BYTES = 4 * SIDE**2
SOURCE = f"""
input x: real[{SIDE}]
param w: real = 1
pairs = tanh(outer(x, x))
centre = data_mean(sum(pairs @ x) + sum(max(pairs, axis = 0)))
output y = w * (sum(pairs @ x) + sum(max(pairs, axis = 0))) - centre
train {{ minimize y }}
"""


def test_one_wide_row_takes_the_memory_of_one_and_more_rows_need_no_build(build, monkeypatch):
    model, sizes, buffer = build(SOURCE), [], Queue.buffer
    if not model.device.opencl:
        pytest.skip("NumPy has no buffers")
    monkeypatch.setattr(Queue, "buffer", lambda queue, size, *rest: sizes.append(size) or buffer(queue, size, *rest))
    x = np.random.default_rng(0).random((3, SIDE), np.float32)
    pairs = np.tanh(x[:, :, None] * x[:, None, :].astype(np.float64))
    sums = np.einsum("rij,rj->r", pairs, x) + pairs.max(axis=1).sum(axis=1)
    for rows in (1, 3):
        data = {"x": x[:rows]}
        if rows == 1:
            model.fit(data, valid=data, epochs=1, optimizer="sgd(lr = 0)")
        assert_allclose(model.predict(data)["y"], sums[:rows] - sums[0], atol=1e-4 * sums[0])
        assert_allclose(model.evaluate(data)["loss"], sums[:rows].mean() - sums[0], atol=1e-4 * sums[0])
        assert_allclose(model.gradients(data)["w"], sums[:rows].mean(), rtol=1e-4)
        assert ROW_BYTES <= max(sizes) < 3 * rows * ROW_BYTES
        monkeypatch.setattr(OpenCLDevice, "build", None)
