"""`backpass sweep`, alone and on several ranks."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from outside_programs import program_path
from sweep_models import LINE, rows

import backpass
from backpass.cli import main
from backpass.sweeps.training import SweepRun

EXAMPLES = Path(__file__).parents[2] / "examples"
COMMAND = ["sweep", "line.nn", "--data", "rows.npz", "--grid", "lr=0.01,0.05,1e6", "--seeds", "3", "--device", "numpy"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("line.nn").write_text(LINE)
    np.savez("rows.npz", **rows())


def test_the_best_model_of_a_table_predicts_labels_and_trains_on(capsys):
    model, table = str(EXAMPLES / "penguins.nn"), str(EXAMPLES / "data" / "penguins.csv")
    options = ["--data", table, "--device", "numpy"]
    assert main(["sweep", model, *options, "--grid", "widths=[2],[8, 8]", "--seeds", "2", "--epochs", "3"]) == 0
    heading, first, second, saved = capsys.readouterr().out.splitlines()
    assert heading.split() == ["rank", "widths", "valid_loss", "valid_accuracy"]
    assert first.startswith("1     [8, 8]") and second.startswith("2     [2]") and first.count("±") == 2
    assert saved.startswith("saved penguins.safetensors (widths=[8, 8], seed ")
    best = backpass.load("penguins.safetensors", device="numpy")
    assert "Adelie" in best.predict(table)["species"]
    assert [entry["epoch"] for entry in best.fit(table, epochs=1)] == [4]


def interrupted_sweep(output):
    def interrupted(lane, advance=SweepRun.advance):
        if lane.number == 1:
            signal.raise_signal(signal.SIGINT)
        advance(lane)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SweepRun, "advance", interrupted)
        assert main([*COMMAND, "-o", output]) == 130


def test_ctrl_c_saves_and_resume_goes_on(capsys):
    assert main([*COMMAND, "-o", "whole"]) == 0
    whole = capsys.readouterr().out
    interrupted_sweep("best")
    assert "-o best --resume" in capsys.readouterr().err and not os.path.exists("best")
    assert main([*COMMAND, "-o", "best"]) == 1
    assert "best.sweep exists" in capsys.readouterr().err
    assert main([*COMMAND, "-o", "best", "--resume"]) == 0
    assert capsys.readouterr().out == whole.replace("whole", "best")
    assert Path("best").read_bytes() == Path("whole").read_bytes()
    assert main([*COMMAND, "-o", "best", "--resume", "--epochs", "1"]) == 1
    assert main([*COMMAND, "-o", "best", "--force", "--epochs", "1"]) == 0


def test_no_file_is_lost(capsys):
    Path("mine").write_text("kept")
    for options in (["-o", "mine"], ["-o", "mine", "--resume"], ["-o", "rows.npz", "--force"]):
        assert main([*COMMAND, *options]) == 1
    assert (
        main(["sweep", "line.nn", "--data", "rows.npz", "--set", "lr=1e6", "-o", "mine", "--force"] + COMMAND[-2:]) == 1
    )
    assert "every run diverged" in capsys.readouterr().err
    assert Path("mine").read_text() == "kept"


def test_a_mistake_with_force_keeps_the_record_which_is_no_model(capsys):
    interrupted_sweep("best")
    before = Path("best.sweep").read_bytes()
    np.save("x.npy", rows()["x"])
    for mistake in (["--set", "lrr=1"], ["--data", "z=x.npy"]):
        assert main([*COMMAND, "-o", "best", "--force", *mistake]) == 1
    assert Path("best.sweep").read_bytes() == before
    for command in (["eval", "best.sweep", "--data", "rows.npz"], ["check", "best.sweep"]):
        assert main(command) == 1 and "record of a sweep" in capsys.readouterr().err


def test_a_sweep_and_another_run_keep_out_of_each_others_files(monkeypatch):
    interrupted_sweep("line.safetensors")
    assert main(["train", "line.nn", "--data", "rows.npz", *COMMAND[-2:]]) == 0
    assert os.path.exists("line-2.safetensors") and not os.path.exists("line.safetensors")
    monkeypatch.setattr("backpass.cli.sweep.print_table", lambda _: Path("best").write_text("another's"))
    assert main([*COMMAND, "-o", "best"]) == 0
    assert Path("best").read_text() == "another's" and len(list(Path().glob("best-*"))) == 1


def test_a_device_as_the_output_has_no_record_beside_it():
    os.symlink(os.devnull, "nowhere")
    assert main([*COMMAND, "-o", "nowhere"]) == 0 and not os.path.exists("nowhere.sweep")


@pytest.fixture
def two_ranks():
    mpiexec = shutil.which("mpiexec", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    return [mpiexec or program_path("mpiexec"), "-n", "2", sys.executable]


def test_ranks_with_different_grids_are_refused(two_ranks):
    grid = "{'lr': [os.getpid() / 1e9]}"
    code = f"import backpass, numpy, os; backpass.sweep('line.nn', numpy.load('rows.npz'), {grid}, 2, device='numpy')"
    ranks = subprocess.run([*two_ranks, "-c", code], capture_output=True, encoding="utf-8", timeout=300)
    assert ranks.returncode and "the same choice of constants" in ranks.stderr


@pytest.mark.parametrize("is_resumed", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_two_ranks_give_what_one_process_does(two_ranks, is_resumed, capsys):
    assert main([*COMMAND, "-o", "one"]) == 0
    if is_resumed:
        interrupted_sweep("two")
    launch = [*two_ranks, "-m", "backpass", *COMMAND, "-o", "two", "--resume"]
    ranks = subprocess.run(launch, capture_output=True, encoding="utf-8", timeout=300, check=True)
    assert ranks.stdout == capsys.readouterr().out.replace("saved one", "saved two")
    assert Path("two").read_bytes() == Path("one").read_bytes()


@pytest.mark.slow
def test_the_benchmark_trains_both_sides_alike():
    pytest.importorskip("jax")
    options = ["--rates", "2", "--seeds", "4", "--epochs", "3", "--steps", "30", "--rounds", "1", "--no-search"]
    command = [sys.executable, "-m", "benchmarks.sweep", *options]
    printed = subprocess.run(command, cwd=EXAMPLES.parent, capture_output=True, encoding="utf-8", check=True).stdout
    ours, *theirs = map(float, re.findall(r"mean loss (\S+)", printed))
    assert theirs and theirs == pytest.approx([ours] * len(theirs), rel=0.1)
