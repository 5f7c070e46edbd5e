"""`progress`: a stage's steps done, over the step at which the fit will end."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from conftest import BACK_ENDS
from numpy.testing import assert_allclose

import backpass
from backpass.runtime.core import loop

DATA = {"x": np.random.default_rng(0).normal(size=22)}
# Step i leaves its `progress` in `seen[i - 1]`, and adds it to `w`.
SOURCE = """
const gain = 1
input x: real
param w: real = 0
state seen: real[40] = -1
seen := where(range(40) == step - 1, progress, seen)
output now = progress + 0 * x
output record = seen + 0 * x
metric total = w
train {
  minimize 0 * x - gain * w
  optimizer = sgd(lr = progress)
  batch = 5
  epochs = 2
}
"""


def assert_seen(model, expected, now=1):
    outputs = {name: rows[0] for name, rows in model.predict(DATA).items()}
    assert_allclose(outputs["record"][outputs["record"] >= 0], expected, rtol=1e-6)
    assert outputs["now"] == pytest.approx(now)


def test_it_runs_from_0_to_1_and_extending_moves_it_back(build):
    model = build(SOURCE)
    assert_seen(model, [], now=0)
    model.fit(DATA)
    assert_seen(model, np.arange(10) / 10)
    model.fit(DATA, epochs=3, steps=4)
    assert_seen(model, np.r_[np.arange(10) / 10, np.arange(10, 22) / 22])
    assert model.params["w"] == pytest.approx(4.5 + sum(range(10, 22)) / 22)


@pytest.mark.parametrize(("settings", "steps"), [({}, 10), ({"steps": 7}, 14), ({"holdout": 0.4}, 6)])
def test_a_resumed_run_goes_on_where_it_was(build_reference, settings, steps, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_PER_RUN", 1e-12)
    whole, saved = build_reference(SOURCE), []
    whole.fit(DATA, **settings, progress=lambda _: saved.append(tmp_path / str(len(saved))) or whole.save(saved[-1]))
    for done, path in enumerate(saved, 1):
        resumed = backpass.load(path, device="numpy")
        assert_seen(resumed, np.arange(done) / steps, now=done / steps)
        resumed.fit(DATA, **settings, resume=True)
        assert_seen(resumed, np.arange(steps) / steps)
    assert len(saved) == steps


@pytest.mark.parametrize("steps", [{}, {"steps": 6}])
def test_a_new_batch_size_within_an_epoch_still_ends_at_1(build_reference, steps, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_PER_RUN", 1e-12)
    first, path = build_reference(SOURCE), tmp_path / "run"
    first.fit(DATA, **steps, progress=lambda _: path.exists() or first.save(path))
    model, reports = backpass.load(path, device="numpy"), []
    model.fit(DATA, **steps, batch=4, progress=reports.append)
    assert_seen(model, np.arange(len(reports) + 1) / (len(reports) + 1))


def test_each_stage_has_its_own(build_reference):
    model = build_reference("""
        param a: real = 0
        param b: real = 0
        train first { minimize -a
          optimizer = sgd(lr = progress)
          steps = 4 }
        train second { minimize -b
          optimizer = sgd(lr = progress)
          steps = 3 }""")
    model.fit(epochs=2)
    assert model.params == pytest.approx({"a": 3.5, "b": 2.5})


def test_stopping_early_leaves_it_short_of_1(build_reference):
    model = build_reference(SOURCE.replace("0 * x - gain * w", "0 * x + w^2"))
    assert len(model.fit(DATA, DATA, patience=1, epochs=8)) == 2
    assert_seen(model, np.arange(5) / 40, now=10 / 40)  # the states are the best epoch's


def test_its_0_leaves_gradients_finite(build_reference):
    model = build_reference("param w: real = 1\ntrain { minimize w + sqrt(w * progress) }")
    assert model.gradients({})["w"] == 1


def test_a_model_may_use_the_new_names_as_its_own(build_reference):
    model = build_reference("""
        input progress: real[embed]
        input linear: real[attention]
        output y = sum(progress) + sum(linear) + embed * attention
        param w: real = 0
        train { minimize w * y }""")
    model.fit(data := {"progress": [[1, 2]], "linear": [[1, 1, 1]]})
    assert model.predict(data)["y"] == 12


def test_each_run_of_a_sweep_has_it(device):
    result = backpass.sweep(SOURCE, DATA, {"gain": [1, 2, 3]}, maximize="total", **BACK_ENDS[device])
    assert sorted(row.runs[0].values["total"] for row in result.table) == pytest.approx([4.5, 9, 13.5])


def test_exports_keep_the_value_reached(build_reference, in_onnx_runtime, tmp_path):
    model = build_reference(SOURCE.replace("0 * x - gain * w", "0 * x + w^2"))
    model.fit(DATA, DATA, patience=1, epochs=8)
    model.export(tmp_path / "model.py")
    for outputs in in_onnx_runtime(model, DATA), runpy.run_path(str(tmp_path / "model.py"))["predict"](DATA):
        assert_allclose(outputs["now"], 0.25)


@pytest.mark.parametrize("target", ["numpy", pytest.param("opencl", marks=pytest.mark.slow)])
def test_a_generated_module_has_it(cli, target, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.nn").write_text(SOURCE)
    np.savez("rows.npz", **DATA)
    cli(f"compile m.nn --target {target} -o m.py")
    subprocess.run([sys.executable, "m.py", "--data", "rows.npz", "--epochs", "3", "-o", "out.npz"], check=True)
    assert np.load("out.npz")["w"] == pytest.approx(7)


def test_other_epochs_build_no_kernel(monkeypatch):
    import pyopencl

    model = backpass.compile(SOURCE, device="opencl")
    model.fit(DATA, epochs=1)
    monkeypatch.setattr(pyopencl, "Program", None)
    model.fit(DATA, epochs=3)
    assert model.params["w"] == pytest.approx(2 + sum(range(5, 20)) / 20)
