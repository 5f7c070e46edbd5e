import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import backpass
from backpass.building import build as generator
from backpass.building.kept_tunings import remember
from backpass.cli import checkpoints
from backpass.compiler.pipeline import Request
from backpass.compiler.targets.opencl.profile import Tuning
from backpass.runtime.core import loop
from backpass.runtime.devices import find_device
from backpass.runtime.saved import read_saved

SOURCE = """\
const rate = 0.05
input x: binary[n]
input y: class(2)
param W: real[5, n] ~ normal(0, 0.1)
energy rbm(v: binary[n], h: binary[5]) { return -(h @ W @ v) }
train features {
  minimize pcd(rbm(v = x))
  batch = 16
  epochs = 2
}
param U: real[5, n] = W
output p = softmax(dense(dropout(batch_norm(U @ x), 0.2), 2))
train labels {
  minimize -log(p[y])
  optimizer = adam(lr = rate)
  batch = 16
  epochs = 30
  holdout = 0.25
  patience = 2
}
"""
RANDOM = np.random.default_rng(0)
DATA = {"x": RANDOM.integers(2, size=(52, 6)), "y": RANDOM.integers(2, size=52)}
TRAIN = "train m.nn --data rows.npz --device numpy -o "
LONG = "train long.nn --data rows.npz --device numpy -o "
# The command, made to save after every step.
EAGER = """
import resource, sys
from backpass.cli import checkpoints, main
from backpass.runtime.core import loop
checkpoints.SECONDS_BETWEEN_SAVES, checkpoints.SHARE_OF_TIME, loop.SECONDS_PER_RUN = 0, 1e9, 1e-9
if sys.argv[1] != "any":
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.nn").write_text(SOURCE)
    Path("long.nn").write_text(SOURCE.replace("patience = 2", "patience = 99").replace("epochs = 30", "epochs = 80"))
    np.savez("rows.npz", **DATA)


def assert_same_run(path, other):
    np.testing.assert_equal(safetensors.numpy.load_file(path), safetensors.numpy.load_file(other))


def start(line, largest_file="any"):
    command = [sys.executable, "-c", EAGER, str(largest_file), *line.split()]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def wait_for_a_save(process, path):
    def version():
        return os.path.exists(path) and os.stat(path).st_mtime_ns

    before = version()
    while version() == before and process.poll() is None:
        time.sleep(0.002)


def check_every_moment(build, load, monkeypatch, stride):
    unbroken, watched, moments = build(SOURCE), build(SOURCE), []
    assert 4 < len(unbroken.fit(DATA)) < 32
    unbroken.save("unbroken")

    def save(report):
        moments.append(f"{report.stage}-{report.epoch}-{report.rows_done}")
        watched.save(moments[-1])

    with monkeypatch.context() as patch:
        patch.setattr(loop, "SECONDS_PER_RUN", 1e-9)
        watched.fit(DATA, progress=save)
    assert {"features-1-16", "features-2-52", "labels-2-32"} <= set(moments)
    for moment in moments[::-stride]:
        model = load(moment)
        model.fit(DATA, resume=True)
        model.save("resumed")
        assert_same_run("resumed", "unbroken")


def test_a_run_resumed_after_any_step_ends_as_an_unbroken_one(build_reference, monkeypatch):
    check_every_moment(build_reference, lambda path: backpass.load(path, "numpy"), monkeypatch, 1)


@pytest.mark.slow
def test_the_same_on_each_back_end(build, load, monkeypatch):
    check_every_moment(build, load, monkeypatch, 4)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_the_run_and_says_how_to_go_on(cli, monkeypatch, number):
    if number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip("under nohup a hang-up is ignored")
    cli(TRAIN + "unbroken --seed 3 --set rate=0.1 --batch 8 --dtype float64")
    between_steps, calls = checkpoints.Checkpoints.between_steps, iter(range(99))

    def signalled(self):
        if next(calls) == 5:
            signal.raise_signal(number)
        between_steps(self)

    with monkeypatch.context() as patch:
        patch.setattr(checkpoints.Checkpoints, "between_steps", signalled)
        assert "-o run --resume" in cli(TRAIN + "run --seed 3 --set rate=0.1 --batch 8 --dtype float64", 130).err
    cli(TRAIN + "run --resume")
    assert Path("run").read_bytes() == Path("unbroken").read_bytes()


@pytest.mark.parametrize("kills", [1, pytest.param(8, marks=pytest.mark.slow)])
def test_kill_9_leaves_a_whole_file(cli, kills):
    cli(LONG + "unbroken")
    delays = random.Random(0)
    for _ in range(kills):
        with start(LONG + "run --resume") as process:
            wait_for_a_save(process, "run")
            time.sleep(delays.uniform(0, 0.05))
            process.kill()
        read_saved("run")
    cli(LONG + "run --resume")
    assert_same_run("run", "unbroken")


def test_a_full_disk_leaves_the_last_file_that_fitted(cli):
    cli(TRAIN + "unbroken")
    # The file grows as the second stage adds its optimizer's state and its best weights.
    with start(TRAIN + "run", largest_file=os.path.getsize("unbroken") - 300) as process:
        message = process.communicate()[1]
    assert process.returncode == 1
    assert message.endswith("backpass: error: run: File too large\n")
    assert sorted(os.listdir()) == ["long.nn", "m.nn", "rows.npz", "run", "unbroken"]
    cli(TRAIN + "run --resume")
    assert_same_run("run", "unbroken")


@pytest.mark.parametrize(
    ("options", "change"),
    [
        ("--seed 1", "--seed was 0 and is now 1"),
        ("--dtype float64", "--dtype was float32 and is now float64"),
        ("--batch 4", "--batch was not given and is now 4"),
        ("--set rate=0.2", "--set rate was 0.1 and is now 0.2"),
        ("--valid rows.npz", "--valid now also has rows.npz"),
    ],
)
def test_a_changed_option_is_named(cli, options, change):
    cli(TRAIN + "run --epochs 1 --set rate=0.1")
    before = Path("run").read_bytes()
    assert change in cli(TRAIN + f"run --resume {options}", 1).err
    assert Path("run").read_bytes() == before


def test_files_count_by_their_contents(cli):
    cli(TRAIN + "run --epochs 1 --valid rows.npz")
    Path("moved.npz").write_bytes(Path("rows.npz").read_bytes())
    cli(TRAIN + "run --resume --valid moved.npz")
    assert "--valid no longer has rows.npz" in cli(TRAIN + "run --resume", 1).err
    np.savez("rows.npz", x=DATA["x"], y=1 - DATA["y"])
    assert "--data rows.npz has other contents" in cli(TRAIN + "run --resume --valid moved.npz", 1).err


def test_a_changed_line_is_named_but_comments_and_spacing_may_change(cli):
    cli(TRAIN + "run --epochs 1")
    source = "# A remark.\n\n" + SOURCE.replace("v = x", "v=x").replace("= 0.05", "= 0.05  # chosen by eye")
    Path("m.nn").write_text(source)
    cli(TRAIN + "run --resume")
    Path("m.nn").write_text(source.replace("holdout = 0.25", "holdout = 0.5"))
    assert "line 20 of the model was 'holdout = 0.25' and is now 'holdout = 0.5'" in cli(TRAIN + "run --resume", 1).err


def test_more_epochs_extend_a_finished_run(cli):
    Path("m.nn").write_text("input x: real[6]\ntrain { minimize sum(dropout(dense(x, 2))^2) }")
    cli(TRAIN + "unbroken --epochs 5")
    cli(TRAIN + "run --epochs 2")
    cli(TRAIN + "run --resume --epochs 5")
    assert Path("run").read_bytes() == Path("unbroken").read_bytes()


@pytest.mark.parametrize("command", [None, {"note": "mine"}])
def test_a_file_from_python_is_not_a_run_to_resume(cli, build_reference, command):
    build_reference(SOURCE, consts={"n": 6}).save("run", command=command)
    assert "no run to resume" in cli(TRAIN + "run --resume", 1).err


def test_a_diverged_run_saves_its_last_good_weights(cli):
    Path("m.nn").write_text("input y: real\nparam w: real = 0\ntrain {\nminimize sqrt(3 - step) * y - w\n}")
    message = cli(TRAIN + "run", 1).err
    assert "step 4 " in message
    assert "m.nn:4:" in message
    assert safetensors.numpy.load_file("run")["w"] == pytest.approx(0.003)


def test_a_run_keeps_the_tuning_that_it_began_with(tmp_path, monkeypatch):
    monkeypatch.setenv("BACKPASS_CACHE", str(tmp_path / "cache"))
    source, device = "input y: real\nparam w: real = 0\ntrain { minimize (w - y)^2 }", find_device("opencl")
    request = Request(source, profile=generator.profile_of(device, "cpu"))
    remember(replace(request, settings={"train": {"batch": "16"}}), device, Tuning(block_rows=8))
    model = backpass.compile(source, "opencl", schedule="cpu")
    model.fit(DATA, batch=16, epochs=0)
    model.save("first")
    remember(request, device, Tuning(block_rows=4))
    loaded = backpass.load("first", "opencl")
    loaded.fit(DATA, batch=32, epochs=0)
    loaded.save("second")
    assert read_saved("second").kernels["tuning"]["block_rows"] == 8
    # Equal generated text gives one spec, so the two run the same kernels.
    assert loaded._run.spec is model._run.spec


def test_data_may_come_through_a_pipe(cli):
    np.save("x.npy", DATA["x"])
    np.save("y.npy", DATA["y"])
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as pipe:
            pipe.write(Path("y.npy").read_bytes())
        cli(f"train m.nn --data x=x.npy y=/dev/fd/{reader} --device numpy --epochs 1")
