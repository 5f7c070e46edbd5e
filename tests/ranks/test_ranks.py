"""Real ranks on this machine, against one process."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from outside_programs import program_path

import backpass
from backpass.cli import main

SOURCE = """\
const rate = 0.1
input x: real[4]
input y: class(2)
output p = softmax(dense(dropout(tanh(dense(x, 8)), 0.2), 2))
train {
  minimize -log(p[y]) + log(5.5 - step * (rate > 1))
  optimizer = momentum(lr = rate)
  batch = 16
  epochs = 2
}
"""
BACKPASS = [sys.executable, "-m", "backpass"]
TRAIN = "train net.nn --data rows.npz --device numpy --dtype float64"
# Lets a test change one rank before it runs the command.
PREPARED = """
import os, re, signal, sys
from pathlib import Path
from backpass.cli import main
from backpass import world
def at_third_step(action):
    calls, add_up = [], world().add_up
    def counted(array):
        calls.append(array)
        if len(calls) == 3:
            action()
        add_up(array)
    world().add_up = counted
def forget_shared_memory():
    # MPICH removes its file only when a job ends well. Both ranks have it mapped by now.
    maps = Path("/proc/self/maps")
    for path in set(re.findall("/dev/shm/mpich_shm_.*", maps.read_text() if maps.exists() else "")):
        Path(path).unlink(missing_ok=True)
if world().rank == 1:
    exec(sys.argv[1])
sys.exit(main(sys.argv[2:]))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.nn").write_text(SOURCE)
    x = np.random.default_rng(0).normal(size=(49, 4))
    np.savez("rows.npz", x=x, y=x[:, 0] > 0)


@pytest.fixture
def mpiexec():
    program = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()]))
    program = program or program_path("mpiexec")

    def run(ranks, *command, status=0):
        """A job that hangs is ended by the launcher, and fails the test."""
        line = [program, "-n", str(ranks), *map(str, command)]
        done = subprocess.run(line, capture_output=True, text=True, env=os.environ | {"MPIEXEC_TIMEOUT": "300"})
        assert done.returncode == status or (status is None and done.returncode), done.stdout + done.stderr
        assert "timeout" not in (done.stdout + done.stderr).lower()
        return done

    return run


def on_second_rank(code, line):
    return sys.executable, "-c", PREPARED, code, *line.split()


def assert_same_weights(path, other):
    ours, theirs = (backpass.load(each, "numpy").params for each in (path, other))
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-9, atol=1e-12)


def files():
    return {path.name for path in Path().iterdir()} - {"net.nn", "rows.npz"}


@pytest.mark.parametrize(
    "back_end", ["numpy", *(pytest.param(name, marks=pytest.mark.slow) for name in ("opencl", "opencl-gpu-style"))]
)
def test_three_ranks_train_as_one_process_does(mpiexec, back_end):
    script = Path(__file__).with_name("split_models.py")
    assert mpiexec(3, sys.executable, "-m", "mpi4py", script, back_end).stdout.count("same") == 3


@pytest.mark.slow
def test_every_example_trains_on_two_ranks_as_on_one(mpiexec):
    mpiexec(2, sys.executable, "-m", "mpi4py", Path(__file__).with_name("split_examples.py"))


def test_only_the_first_rank_prints_and_saves(mpiexec, capsys):
    done = mpiexec(2, *BACKPASS, *f"{TRAIN} --device opencl --log log.jsonl".split())
    assert files() == {"net.safetensors", "log.jsonl"} and len(Path("log.jsonl").read_text().splitlines()) == 2
    assert done.stderr.count("epoch 2/2") == done.stderr.count("device:") == 1
    assert main(f"{TRAIN} -o alone.safetensors".split()) == 0
    assert done.stdout == capsys.readouterr().out.replace("alone", "net")
    assert_same_weights("net.safetensors", "alone.safetensors")


def test_a_signal_to_one_rank_stops_all_and_any_number_of_ranks_goes_on(mpiexec):
    line = f"{TRAIN} --epochs 4 -o run.safetensors --resume"
    code = f"at_third_step(lambda: os.kill(os.getpid(), {int(signal.SIGTERM)}))"
    stopped = mpiexec(2, *on_second_rank(code, line), status=130)
    assert stopped.stderr.count("--resume") == 1 and "epoch 2/4" not in stopped.stderr
    mpiexec(3, *BACKPASS, *line.replace("epochs 4", "epochs 3").split())
    assert main(line.split()) == main(f"{TRAIN} --epochs 4 -o alone.safetensors".split()) == 0
    assert_same_weights("run.safetensors", "alone.safetensors")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["numpy", "opencl"])
def test_a_rank_that_must_stream_keeps_step_with_one_that_need_not(mpiexec, name):
    x = np.random.default_rng(0).normal(size=(700_001, 4))
    np.save("x.npy", x)
    np.save("y.npy", x[:, 0] > 0)
    data = "--data x=x.npy --data y=y.npy --valid x=x.npy --valid y=y.npy"
    line = f"train net.nn {data} --dtype float64 --batch 20000 --epochs 1"
    code = "from backpass.runtime.streaming import memory; memory.room = lambda: 4e7"
    done = mpiexec(2, *on_second_rank(code, f"{line} --device {name}"))
    alone = subprocess.check_output([*BACKPASS, *f"{line} --device numpy -o alone.safetensors".split()], text=True)
    assert done.stdout == alone.replace("alone", "net")
    assert_same_weights("net.safetensors", "alone.safetensors")


def test_ranks_find_the_step_that_diverged(mpiexec):
    line = f"{TRAIN} --set rate=1.5"
    done = mpiexec(2, *BACKPASS, *line.split(), status=1)
    assert done.stderr.count("diverged at step 6 ") == 1
    assert main(f"{line} -o alone.safetensors".split()) == 1
    assert_same_weights("net.safetensors", "alone.safetensors")


@pytest.mark.parametrize(
    "fault, said", [("os.kill(os.getpid(), 9)", "signal 9"), ("bytearray(-1)", "error on rank 1 of 2")]
)
def test_a_rank_that_fails_ends_the_job(mpiexec, fault, said):
    hasty = "from backpass.runtime.ranks import ending; ending.SECONDS_FOR_THE_OTHERS = 0.1"
    code = f"{hasty}; at_third_step(lambda: forget_shared_memory() or {fault})"
    done = mpiexec(2, *on_second_rank(code, TRAIN), status=None)
    assert said in done.stdout + done.stderr and not files()


@pytest.mark.parametrize(
    "change, said",
    [("sys.argv += ['--epochs', '1']", "same settings"), ("sys.argv[5] = 'own.npz'", "same rows")],
    ids=["settings", "rows"],
)
def test_ranks_that_differ_are_refused_once(mpiexec, change, said):
    np.savez("own.npz", **{name: rows[::-1] for name, rows in np.load("rows.npz").items()})
    done = mpiexec(2, *on_second_rank(change, f"{TRAIN} -o run.safetensors"), status=1)
    assert done.stderr.count(said) == 1 and "run.safetensors" not in files()


def test_ranks_with_files_of_their_own_run_apart(mpiexec):
    own = "sys.argv += ['-o', 'second.safetensors', '--seed', '1']"
    assert mpiexec(2, *on_second_rank(own, f"{TRAIN} -o first.safetensors")).stdout.count("saved") == 2
    assert main(f"{TRAIN} --seed 1 -o alone.safetensors".split()) == 0
    assert_same_weights("second.safetensors", "alone.safetensors")


def test_another_command_writes_its_file_once(mpiexec):
    done = mpiexec(2, *BACKPASS, *["predict", "net.nn", "--data", "rows.npz", "--device", "numpy", "-o", "p.csv"])
    assert done.stderr.count("initial weights") == 1 and files() == {"p.csv"}


def test_a_launch_without_mpi4py_is_an_error(mpiexec, monkeypatch):
    code = "import sys; sys.modules['mpi4py'] = None; from backpass.cli import main; sys.exit(main(sys.argv[1:]))"
    assert "the extra `mpi`" in mpiexec(2, sys.executable, "-c", code, *TRAIN.split(), status=1).stderr
    assert not files()
    monkeypatch.setenv("BACKPASS_ALONE", "1")
    assert mpiexec(2, sys.executable, "-c", code, *TRAIN.split()).stdout.count("saved") == 2


def test_a_launcher_that_mpi_does_not_know_is_an_error():
    slurm = os.environ | {"SLURM_STEP_NUM_TASKS": "4", "SLURM_LOCALID": "0"}
    done = subprocess.run([*BACKPASS, *TRAIN.split()], env=slurm, capture_output=True, text=True)
    assert done.returncode == 1 and "4 ranks were launched, but MPI sees 1" in done.stderr and not files()
