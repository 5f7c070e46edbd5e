"""`steps`: epochs of so many batches, and stages that need no data."""

import subprocess
import sys
from itertools import cycle, islice

import numpy as np
import pytest
from safetensors.numpy import load_file

import backpass
from backpass.runtime.core import loop
from backpass.runtime.core.order import Epoch

RNG = np.random.default_rng(0)
DATA = {"x": RNG.normal(size=(22, 3)), "y": RNG.normal(size=22)}
LINE = """
input x: real[3]
input y: real
output p = sum(dense(dropout(x, 0.2), 1))
output clock = epoch
metric seen = y
train {
  minimize (p - y)^2
  batch = 5
}
"""
NO_INPUT = """
const rate = 0.1
t ~ normal(3, 1)
param w: real = 0
metric rows = batch_rows
metric spread = batch_mean(t^2) - batch_mean(t)^2
train {
  minimize (w - t)^2 / 2
  optimizer = sgd(lr = rate)
  batch = 64
  epochs = 2
}
"""


def assert_same_weights(one, other):
    np.testing.assert_equal(one.params, other.params)


def test_an_epoch_covers_the_rows_of_its_batches():
    for rows, batch, steps in ((22, 5, 3), (22, 5, 5), (22, 5, 17), (20, 5, 4), (3, 3, 4), (7, 2, 1)):
        sizes, place = cycle(min(batch, rows - first) for first in range(0, rows, batch)), (0, 0)
        for _ in range(12):
            epoch = Epoch.of_steps(steps, batch, rows, *place)
            assert epoch.rows == sum(islice(sizes, steps))
            place = epoch.place(epoch.rows)


@pytest.mark.parametrize(("steps", "epochs"), [(3, 10), (15, 2), (5, 6)])
def test_the_batches_are_those_of_a_run_without_steps(build, steps, epochs):
    plain, cut = build(LINE), build(LINE)
    by_pass, history = plain.fit(DATA, epochs=6), cut.fit(DATA, steps=steps, epochs=1)
    history += cut.fit(DATA, steps=steps, epochs=epochs - 1)
    assert_same_weights(plain, cut)
    assert [entry["epoch"] for entry in history] == [*range(1, epochs + 1)]
    assert cut.predict(DATA)["clock"][0] == epochs
    rows = np.tile([5, 5, 5, 5, 2], 6).reshape(epochs, steps).sum(1)
    mean = np.average([entry["loss"] for entry in history], weights=rows)
    assert mean == pytest.approx(np.mean([entry["loss"] for entry in by_pass]), rel=1e-5)


def test_unshuffled_rows_go_on_where_they_stopped(build_reference):
    history = build_reference(LINE.replace("batch = 5", "batch = 5\nsteps = 2")).fit(DATA, shuffle=False, epochs=3)
    expected = [DATA["y"][rows].mean() for rows in (np.r_[:10], np.r_[10:20], np.r_[20:22, :5])]
    assert [entry["seen"] for entry in history] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("source", "data"), [(LINE, DATA), (NO_INPUT, None)], ids=["rows", "no input"])
def test_a_run_resumes_exactly_from_within_an_epoch(build, load, source, data, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SECONDS_PER_RUN", 1e-12)
    whole, saved = build(source), []
    whole.fit(
        data, steps=7, epochs=2, progress=lambda _: saved.append(tmp_path / str(len(saved))) or whole.save(saved[-1])
    )
    assert len(saved) == 14
    for path in saved[2::4]:
        resumed = load(path)
        resumed.fit(data, steps=7, epochs=2, resume=True)
        assert_same_weights(whole, resumed)


def test_a_diverging_step_is_found_within_an_epoch(build):
    model = build(
        "input x: real\nparam w: real = 1\ntrain {\nminimize w * log(x)\nbatch = 1\nsteps = 2\nshuffle = false\n}"
    )
    with pytest.raises(backpass.TrainingError, match=r"(?s)step 4 \(epoch 2.*log\(x\)"):
        model.fit({"x": [1, 2, 3, -1, 5]})


def test_a_stage_with_no_input_has_100_full_batches(build, tmp_path):
    model = build(NO_INPUT)
    history = model.fit()
    assert [entry["rows"] for entry in history] == [64, 64]
    assert history[-1]["spread"] == pytest.approx(1, abs=0.1)
    assert model.params["w"] == pytest.approx(3, abs=0.1)
    assert model.fit(steps=3, batch=1000, epochs=1)[0]["rows"] == 1000
    model.save(tmp_path / "run")
    assert load_file(tmp_path / "run")["run/train/step"] == 203


def test_such_a_stage_is_scored_on_one_batch(build):
    model = build("t ~ uniform(0, 1)\nparam w: real = 2\noutput t\ntrain {\nminimize w * t\nbatch = 500\n}")
    mean = model.sample(count=500, seed=3)["t"].mean()
    assert model.evaluate({}, seed=3)["loss"] == pytest.approx(2 * mean, rel=1e-5)
    assert model.gradients({}, seed=3)["w"] == pytest.approx(mean, rel=1e-5)


@pytest.mark.parametrize("rows", [1, 100])
def test_data_serves_only_the_metrics_of_such_a_stage(build_reference, rows):
    alone, measured = (build_reference("input x: real\nmetric level = x" + NO_INPUT) for _ in range(2))
    assert "level" not in alone.fit()[0]
    assert measured.fit({"x": [2] * rows})[0]["level"] == 2
    assert_same_weights(alone, measured)


def test_such_a_stage_may_stop_early_on_fresh_draws(build_reference):
    history = build_reference(NO_INPUT).fit(holdout=0.1, patience=1, epochs=50)
    assert len(history) < 50
    assert history[-1]["valid_loss"] == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("source", [LINE, "input t: real optional\nparam w: real = 0\ntrain { minimize (w - t)^2 }"])
def test_a_stage_that_reads_an_input_needs_data(build_reference, source):
    with pytest.raises(backpass.DataError, match="the input"):
        build_reference(source).fit()


@pytest.mark.parametrize("steps", [0, -1, 2.5])
def test_steps_is_a_positive_whole_number(build_reference, steps):
    with pytest.raises(backpass.CompileError, match="'steps' must"):
        build_reference(LINE).fit(DATA, steps=steps)
    with pytest.raises(backpass.CompileError, match="'steps' must"):
        build_reference(LINE.replace("batch = 5", f"steps = {steps}"))


def test_commands_and_generated_modules_need_no_data(cli, build_reference, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.nn").write_text(NO_INPUT)
    expected = build_reference(NO_INPUT)
    expected.fit(steps=4, epochs=3)
    cli("train m.nn --steps 4 --device numpy -o run")
    assert "--steps was 4" in cli("train m.nn --steps 5 --device numpy -o run --resume", status=1).err
    cli("train m.nn --epochs 3 --device numpy -o run --resume")
    assert "loss" in cli("eval run --device numpy").out
    cli("compile m.nn -o m.py")
    subprocess.run([sys.executable, "m.py", "--steps", "4", "--epochs", "3", "-o", "out.npz"], check=True)
    assert load_file("run")["w"] == np.load("out.npz")["w"] == expected.params["w"]
    assert "(rate=0.1," in cli("sweep m.nn --grid rate=1e-4,0.1 --steps 20 --device numpy -o best").out
