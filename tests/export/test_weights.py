import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from backpass.cli import main

SOURCE = """
input x: real[4]
input y: class(3)
a = dense(x - data_mean(x), 5)
h = relu(batch_norm(a))
output p = softmax(dense(h, 3))
train { minimize -log(p[y]) }
"""
NAMES = {
    "a.W": "0.weight",
    "a.b": "0.bias",
    "p.W": "3.weight",
    "p.b": "3.bias",
    "h.gamma": "1.weight",
    "h.beta": "1.bias",
    "h.running_mean": "1.running_mean",
    "h.running_variance": "1.running_var",
}
DATA = {"x": np.random.default_rng(0).normal(size=(16, 4)).astype(np.float32), "y": np.arange(16) % 3}
CENTRED = torch.tensor(DATA["x"] - DATA["x"].mean(0))


def twin():
    torch.manual_seed(0)
    nn = torch.nn
    return nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Linear(5, 3), nn.Softmax(1))


def test_weights_go_to_torch_and_come_back(build, tmp_path):
    model, net, path = build(SOURCE), twin(), tmp_path / "weights.safetensors"
    model.fit(DATA, epochs=3)
    model.export(path)
    weights = safetensors.torch.load_file(path)
    assert weights.keys() == {*NAMES, "a/mean"}
    net.load_state_dict({theirs: weights[ours] for ours, theirs in NAMES.items()})
    before = model.predict(DATA)["p"]
    np.testing.assert_allclose(net.eval()(CENTRED).detach(), before, 1e-5)

    net.train()(CENTRED)[:, 0].sum().backward()
    torch.optim.SGD(net.parameters(), 0.1).step()
    safetensors.torch.save_file(net.state_dict(), tmp_path / "torch.safetensors")
    weights = safetensors.numpy.load_file(tmp_path / "torch.safetensors")
    model.set_params({ours: weights[theirs] for ours, theirs in NAMES.items()})
    np.testing.assert_allclose(model.predict(DATA)["p"], net.eval()(CENTRED).detach(), 1e-5)
    assert not np.allclose(model.predict(DATA)["p"], before, 1e-2)

    model.set_params(safetensors.numpy.load_file(path))
    np.testing.assert_equal(model.predict(DATA)["p"], before)


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("run.safetensors -o model.txt", "must end in .py, .onnx, .safetensors or .png"),
        ("run.safetensors -o run.safetensors", "one of this command's inputs"),
        ("run.safetensors -o other.safetensors", "is a saved model"),
        ("run.safetensors -o model.onnx --only q", "no output 'q'; it has p"),
        ("run.safetensors -o model.safetensors --only p", "takes all the weights"),
        ("run.safetensors -o model.py --draw a.W", "--draw chooses"),
        ("run.safetensors -o model.py --seed 1", "its own seed"),
        ("net.nn -o model.py", "train it first"),
    ],
)
def test_a_mistake_writes_nothing(build_reference, tmp_path, monkeypatch, capsys, line, problem):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.nn").write_text(SOURCE)
    model = build_reference(SOURCE)
    model.fit(DATA, epochs=0)
    model.save("run.safetensors")
    model.save("other.safetensors")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(["export", *line.split()]) == 1
    assert problem in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
