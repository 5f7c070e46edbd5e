import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from backpass.cli.progress import ProgressDisplay

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLES / "penguins.nn", "model.nn")
    shutil.copy(EXAMPLES / "data/penguins.csv", "penguins.csv")


@pytest.fixture
def cli(cli):
    """The shared one, on NumPy."""
    return lambda line, status=0: cli(line + " --device numpy" * (not line.startswith(("new", "check"))), status)


def test_the_penguins_are_told_apart(cli):
    printed = cli("train model.nn --data penguins.csv -o run")
    assert (
        "penguins.csv: 344 rows, 8 columns\n  form: utf-8, commas between cells, decimal points, a header\n"
        in printed.err
    )
    assert "  y: 3 classes from species" in printed.err
    assert float(dict(line.split() for line in printed.out.splitlines())["valid_accuracy"]) >= 0.95
    Path("new.csv").write_text(
        "id,sex,body_mass_g,flipper_length_mm,bill_depth_mm,bill_length_mm,island\n"
        "007,male,5700,230,16.3,50,Biscoe\n=1+1,NA,3750,181,18.7,39.1,Torgersen\n"
    )
    rows = list(csv.DictReader(cli("predict run --data new.csv --keep id").out.splitlines()))
    assert [(row["id"], row["species"]) for row in rows] == [("007", "Gentoo"), ("'=1+1", "Adelie")]
    assert float(rows[0]["p_Gentoo"]) > 0.9
    cli("predict run --data new.csv -o out.npz")
    assert np.load("out.npz")["species"].tolist() == ["Gentoo", "Adelie"]


def test_a_resumed_run_on_a_table_ends_as_an_unbroken_one(cli):
    train = "train model.nn --data penguins.csv --valid penguins.csv"
    cli(f"{train} -o whole --epochs 2")
    cli(f"{train} -o parts --epochs 1")
    cli(f"{train} -o parts --epochs 2 --resume")
    assert cli("predict parts --data penguins.csv").out == cli("predict whole --data penguins.csv").out


def test_other_commands_take_sizes_from_a_table(cli):
    assert "real[10]" in cli("check model.nn --data penguins.csv").out
    assert "classes=3" in cli("compile model.nn --data penguins.csv").out
    assert "FAILED" not in cli("gradcheck model.nn --data penguins.csv").out


def test_a_first_regressor_works_in_the_units_of_its_target(cli):
    x = np.random.default_rng(0).random(200).round(3)
    Path("homes.csv").write_text("".join(f"{i},home {i},{size},{5e5 + 1e5 * size}\n" for i, size in enumerate(x)))
    cli("new table --data homes.csv --target -1")
    assert "from rest except 0, 1\n" in Path("homes.nn").read_text()
    cli("train homes.nn --data homes.csv -o run --epochs 30")
    assert json.loads(cli("eval run --data homes.csv --json").out)["rmse"] < 5000
    Path("new.csv").write_text("1,a,0.5\n2,b,0.25\n")
    assert np.array(cli("predict run --data new.csv").out.split()[1:], float) == pytest.approx([55e4, 525e3], abs=1e4)
    assert "--force" in cli("new table --data homes.csv --target -1", status=1).err


def test_names_and_labels_stay_text(cli):
    name, labels = "''' #\\", ["=SUM(A1)", "'); raise SystemExit #"]
    Path("odd.csv").write_text(f"x,{name}\n" + f"0,{labels[0]}\n1,{labels[1]}\n" * 20)
    cli("new table --data odd.csv --target 1")
    cli("train odd.nn --data odd.csv -o run --epochs 20")
    rows = list(csv.DictReader(cli("predict run --data odd.csv").out.splitlines()))
    assert [row["prediction"] for row in rows[:2]] == ["'" + labels[0], labels[1]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("new table --data penguins.csv --target specis", "did you mean 'species'"),
        ("train model.nn --data penguins.csv penguins.csv", "give no other file"),
        ("train model.nn --data x=penguins.csv", "no input's name"),
    ],
)
def test_mistakes(cli, line, message):
    assert message in cli(line, status=1).err


def test_predict_names_the_empty_rows_that_it_skips(cli):
    Path("double.nn").write_text("input x: real\noutput y = 2 * x")
    Path("new.csv").write_text("x,z\n1,a\n,\n3,b\n")
    printed = cli("predict double.nn --data new.csv")
    assert [float(line) for line in printed.out.split()[1:]] == [2, 6]
    assert "no prediction for 1 empty row (the first is row 3)" in printed.err
    Path("new.csv").write_text("x,z\n,\n3,b\n")
    assert "1 empty row (the first is row 2)" in cli("predict double.nn --data new.csv").err


@pytest.mark.parametrize(
    ("source", "message"),
    [("\n", "the file is empty"), ("input year: real\noutput y = dense([year], 1)", "nothing to learn")],
)
def test_a_model_with_nothing_to_learn_replaces_no_run(cli, source, message):
    Path("idle.nn").write_text(source)
    Path("run").write_text("kept")
    assert message in cli("train idle.nn --data penguins.csv -o run --force", 1).err
    assert Path("run").read_text() == "kept"


def test_a_closed_pipe_saves_the_run(cli, monkeypatch):
    def closed(*_):
        raise BrokenPipeError

    monkeypatch.setattr(ProgressDisplay, "__call__", closed)
    cli("train model.nn --data penguins.csv -o run", 130)
    assert "accuracy" in cli("eval run --data penguins.csv").out


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("id,note,y\n" + "".join(f"{row},note {row},{'aab'[row % 3]}\n" for row in range(30)), "a"),
        ("y\n" + "a\na\nb\n" * 10, "a"),
        ("u,y\n1,b\n5,b\n2,b\n", "b"),
    ],
    ids=["no feature", "one column", "one label"],
)
def test_a_model_is_written_even_if_there_is_little_to_learn(cli, text, answer):
    Path("t.csv").write_text(text)
    assert "warning" in cli("new table --data t.csv --target y").err
    cli("train t.nn --data t.csv -o run --epochs 20")
    rows = list(csv.DictReader(cli("predict run --data t.csv").out.splitlines()))
    assert [row["prediction"] for row in rows] == [answer] * (text.count("\n") - 1)


def test_a_resumed_run_keeps_its_form(cli):
    train = "train model.nn --data penguins.csv -o run"
    cli(f"{train} --epochs 1 --separator comma --missing 3750")
    cli(f"{train} --epochs 2 --resume --separator ,")
    assert "--missing was ['3750'] and is now ['3800']" in cli(f"{train} --resume --missing 3800", 1).err
    assert "--decimal was not given and is now ','" in cli(f"{train} --resume --decimal ,", 1).err
