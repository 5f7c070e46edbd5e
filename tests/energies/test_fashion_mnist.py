"""The example RBM on real images, against the figures of an independent implementation."""

import gzip
from pathlib import Path

import numpy as np
import pytest

import backpass
from backpass.datasets.fashion import SYSTEM_FOLDER as FOLDER

pytestmark = pytest.mark.slow

RBM = (Path(__file__).parents[2] / "examples" / "rbm.nn").read_text(encoding="utf-8")


def images(part):
    path = FOLDER / f"{part}-images-idx3-ubyte.gz"
    if not path.exists():
        pytest.skip(f"{path} is missing; Debian's package dataset-fashion-mnist has it")
    return {"x": np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16).reshape(-1, 784)}


@pytest.fixture(scope="module", params=["cd", "pcd"])
def objective(request):
    return request.param


@pytest.fixture(scope="module")
def small_rbm(objective):
    source = RBM.replace("minimize cd", f"minimize {objective}")
    model = backpass.compile(source, consts={"hidden": 16}, device="opencl")
    model.fit(images("train"))
    return model


def summed_log_z(params):
    weights, a, b = (params[name].astype(float) for name in "Wab")
    states = (np.arange(2**16)[:, None] >> np.arange(16)) & 1
    scores = [h @ b + np.logaddexp(0, a + h @ weights).sum(1) for h in np.split(states, 16)]
    return np.logaddexp.reduce(np.concatenate(scores))


def test_the_likelihood_with_16_hidden_units(small_rbm, objective):
    [likelihood] = small_rbm.likelihood(images("t10k"))
    assert likelihood.kind == "exact"
    assert likelihood.value == pytest.approx({"cd": -352, "pcd": -268}[objective], rel=0.08)


def test_the_interval_of_ais_holds_log_z(small_rbm):
    truth, estimate = summed_log_z(small_rbm.params), small_rbm.log_partition(method="ais")
    assert small_rbm.log_partition().value == pytest.approx(truth, abs=0.01)
    assert truth - 1 < estimate.low <= truth <= estimate.high < truth + 1


def test_the_reconstruction_error_with_500_hidden_units(build):
    model = build(RBM)
    model.fit(images("train"))
    assert model.evaluate(images("t10k"))["error"] == pytest.approx(24.4, abs=0.5)
