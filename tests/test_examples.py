import json

import numpy as np
import pytest
from example_cases import EXAMPLES, each_example, random_data, small_consts

from backpass.cli import main
from backpass.datasets.fashion import SYSTEM_FOLDER as FASHION


@each_example
@pytest.mark.slow_on_opencl
def test_an_example_trains_alike_on_each_back_end(path, build, build_reference):
    source = path.read_text()
    consts = small_consts(source)
    # In float32, rounding could turn a draw, after which two chains have nothing in common.
    model, reference = (make(source, consts=consts, dtype="float64") for make in (build, build_reference))
    assert not model.warnings
    data = random_data(model.inputs, rows=24)
    model.fit(data, epochs=0)
    initial = model.params
    for entry, expected in zip(model.fit(data, epochs=2), reference.fit(data, epochs=2), strict=True):
        assert entry.pop("stage") == expected.pop("stage")
        assert entry == pytest.approx(expected, rel=1e-6, abs=1e-6)
    assert any((value != initial[name]).any() for name, value in model.params.items())
    for actual, expected in [(model.params, reference.params), (model.predict(data), reference.predict(data))]:
        for name in expected:
            np.testing.assert_allclose(actual[name], expected[name], rtol=1e-5, atol=1e-6, err_msg=name)


def test_a_constant_can_be_joined_to_an_input(build):
    model = build("input x: real\nh = [1, 2, 3]\noutput after = concat(h, x)\noutput before = concat(x, h)")
    outputs = model.predict({"x": np.array([7.0])})
    assert (outputs["after"].tolist(), outputs["before"].tolist()) == ([[1, 2, 3, 7]], [[7, 1, 2, 3]])


@pytest.mark.slow
@pytest.mark.skipif(not FASHION.is_dir(), reason=f"needs Fashion-MNIST in {FASHION} (Debian's dataset-fashion-mnist)")
class TestFashionMnist:
    @pytest.fixture
    def scores(self, tmp_path, capsys):
        def train_and_evaluate(name, device, *options):
            def data(part):
                files = [f"x={FASHION}/{part}-images-idx3-ubyte.gz", f"y={FASHION}/{part}-labels-idx1-ubyte.gz"]
                return ["--device", device, "--data", *files[: 2 if "input y" in source.read_text() else 1]]

            source, run = EXAMPLES / f"{name}.nn", str(tmp_path / "run.safetensors")
            assert main(["train", str(source), "-o", run, "--force", *options, *data("train")]) == 0
            assert f"device: {device}" in capsys.readouterr().err
            assert main(["eval", run, "--json", *data("t10k")]) == 0
            return json.loads(capsys.readouterr().out)

        return train_and_evaluate

    def test_the_mlp_is_accurate(self, scores):
        assert scores("mlp", "opencl")["accuracy"] >= 0.87

    @pytest.mark.parametrize("name", ["mlp", "autoencoder", "vae"])
    def test_an_epoch_learns_as_much_on_each_back_end(self, scores, name):
        loss = scores(name, "opencl", "--epochs", "1")["loss"]
        assert loss < 0.6 * scores(name, "numpy", "--epochs", "0")["loss"]
        assert loss == pytest.approx(scores(name, "numpy", "--epochs", "1")["loss"], rel=0.03)
