"""`weights`, `load_weights` and `train --init`."""

import pickle

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from numpy.testing import assert_allclose, assert_array_equal

import backpass
from backpass import DataError

SOURCE = """
input x: real[4]
input y: class(3)
h = relu(batch_norm(dense(standardize(x), 5)))
param start: real[4] = data_mean(x)
output p = softmax(dense(h, 3) + start[0])
train { minimize cross_entropy(p, y) }
"""
RNG = np.random.default_rng(0)
DATA = {"x": RNG.normal(3, 2, (40, 4)), "y": np.arange(40) % 3}


@pytest.fixture(scope="module")
def trained(build_reference):
    model = build_reference(SOURCE, seed=1)
    model.fit(DATA, epochs=2)
    return model


def test_weights_are_all_that_prediction_needs(trained, build):
    fresh = build(SOURCE)
    fresh.set_params(trained.weights)
    assert_allclose(fresh.predict(DATA)["p"], trained.predict(DATA)["p"], rtol=1e-5)


@pytest.mark.parametrize("form", ["saved", "exported", "npz"])
def test_each_kind_of_file(form, trained, build_reference, tmp_path, capsys):
    path = tmp_path / ("weights.npz" if form == "npz" else "weights.safetensors")
    {"saved": trained.save, "exported": trained.export, "npz": lambda to: np.savez(to, **trained.weights)}[form](path)
    fresh = build_reference(SOURCE)
    fresh.load_weights(path)
    assert_array_equal(fresh.predict(DATA)["p"], trained.predict(DATA)["p"])
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith(f"copied from {path}: ") and "gamma" in line


def test_what_starts_from_a_loaded_mean_is_made(trained, build_reference):
    fresh = build_reference(SOURCE)
    fresh.set_params({name: value for name, value in trained.weights.items() if name != "start"})
    assert_allclose(fresh.params["start"], DATA["x"].mean(0), rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64, torch.int64])
def test_other_types_of_number_and_what_is_left_over(dtype, build_reference, tmp_path, capsys):
    values = {"W": torch.tensor([[1.5, -2], [300, 0.1]]).to(dtype), "other": torch.ones(2, dtype=torch.float8_e5m2)}
    safetensors.torch.save_file(values, path := tmp_path / "theirs.safetensors")
    model = build_reference("param W: real[2, 2] = 0\nparam b: real = 7\noutput y = W + b")
    model.load_weights(path)
    assert_array_equal(model.params["W"], values["W"].float())
    assert capsys.readouterr().err.splitlines()[1:] == [
        "not in that file, and so left as they were: b",
        "not in the model, and so not copied: other",
    ]


def test_a_file_that_does_not_fit_changes_nothing(build_reference, tmp_path):
    model, path = build_reference("param a: real[2] = 0\nparam b: real[2] = 0\noutput y = a + b"), tmp_path / "w.npz"
    whole = safetensors.numpy.save({"a": np.ones(2)})
    for message, write in {
        r"w.npz does not fit: .*'b' has the shape \(2,\), but is given \(3,\)": lambda: np.savez(
            path, a=[1, 1], b=[1] * 3
        ),
        "'b' is given a NaN": lambda: np.savez(path, a=[1, 1], b=[1, np.nan]),
        "it has c, and the model has a, b": lambda: np.savez(path, c=1),
        "w.npz .*pickle": lambda: np.savez(path, a=np.array([None, 1])),
        "w.npz is damaged": lambda: path.write_bytes(path.read_bytes()[:40]),
        "cut short": lambda: path.write_bytes(whole[:-3]),
        "safetensors.torch.save_file": lambda: torch.save({"a": torch.ones(2)}, path),
        "cannot read the values": lambda: safetensors.torch.save_file({"a": torch.ones(2).to(torch.float8_e5m2)}, path),
        "No such file": path.unlink,
    }.items():
        write()
        with pytest.raises(DataError, match=message):
            model.load_weights(path)
        assert not model.params["a"].any()


def test_weights_wait_for_the_sizes_that_data_gives(trained, build_reference, tmp_path):
    trained.save(path := tmp_path / "trained.safetensors")
    model = build_reference(SOURCE.replace("class(3)", "class(k)").replace("h, 3", "h, k"))
    model.load_weights(path)
    model = pickle.loads(pickle.dumps(model))
    with pytest.raises(DataError, match="'p.W' has the shape"):
        model.fit(DATA | {"y": np.arange(40) % 2})
    model.fit(DATA, epochs=0)
    assert_array_equal(model.predict(DATA)["p"], trained.predict(DATA)["p"])


def test_training_from_a_files_weights(trained, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trained.save("trained.safetensors")
    np.savez("rows.npz", **DATA)
    (tmp_path / "new.nn").write_text(SOURCE.replace("p = ", "q = ").replace("(p, y) }", "(q, y)\nonly = [q.W] }"))
    command = "train new.nn --data rows.npz --device numpy --init trained.safetensors"
    assert "left as they were: q.W, q.b" in cli(f"{command} -o new.safetensors --epochs 1").err
    assert "copied" not in cli(f"{command} -o new.safetensors --epochs 2 --resume").err
    found = backpass.load("new.safetensors", device="numpy").weights
    for name in found.keys() - {"q.W", "q.b"}:
        assert_array_equal(found[name], trained.weights[name])
    assert "one of this command's inputs" in cli(f"{command} -o trained.safetensors --force", status=1).err
