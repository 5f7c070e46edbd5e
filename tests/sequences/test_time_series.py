"""Windows of a table's consecutive rows."""

import csv
import io
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import backpass
from backpass.runtime.streaming import memory

WINDOWS = """input before: real[3, n] past from "t", "kind"
input now: real from "t"
input gappy: real[m] from "u", "t"
input after: real[2] future from "t"
param w: real = 0
output seen = before
output filled = gappy[0]
metric at = now
metric earliest = before[0, 0]
metric latest = after[-1]
train {
  minimize (w * now - after[0])^2
  optimizer = sgd(lr = 1e-4)
  batch = 4
  epochs = 1
}
"""
SERIES = pl.DataFrame({"t": np.arange(40.0), "kind": ["a", "b"] * 20, "u": [None, *[1.0] * 29, *[1000.0] * 10]})


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_end_is_held_out_and_no_window_or_statistic_crosses_into_it(build):
    model = build(WINDOWS)
    [epoch] = model.fit(SERIES, holdout=0.25)
    for prefix, rows in (("", range(2, 28)), ("valid_", range(32, 38))):
        found = [epoch[prefix + name] for name in ("earliest", "at", "latest")]
        assert found == pytest.approx(np.mean(rows) + np.array([-2, 0, 2]))
    assert model.predict(SERIES.with_columns(u=None))["filled"][0] == 1


def test_no_example_reaches_over_a_row_that_is_left_out(build):
    table = SERIES.with_columns(t=pl.when(~pl.col("t").is_in([7.0, 8.0, 20.0, 33.0])).then("t"))
    [epoch] = build(WINDOWS).fit(table, holdout=0.25)
    for prefix, rows in (("", [2, 3, 4, *range(11, 18), *range(23, 28)]), ("valid_", [36, 37])):
        found = [epoch[prefix + name] for name in ("earliest", "at", "latest")]
        assert found == pytest.approx(np.mean(rows) + np.array([-2, 0, 2]))


@pytest.mark.parametrize("fits", [True, False])
def test_predictions_reach_the_last_row_and_stand_beside_their_own(cli, monkeypatch, fits):
    monkeypatch.setattr(memory, "fits", lambda size: fits)
    Path("m.nn").write_text(WINDOWS)
    SERIES.write_csv("s.csv")
    cli("train m.nn --data s.csv -o run.safetensors --device numpy")
    rows = list(csv.DictReader(io.StringIO(cli("predict run.safetensors --data s.csv --keep t --device numpy").out)))
    assert [float(row["t"]) for row in rows] == [float(row["seen_2_0"]) for row in rows] == list(range(2, 40))
    assert [float(cell) for cell in rows[0].values()][1:10] == [0, 1, 0, 1, 0, 1, 2, 1, 0]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (SERIES[:4], "4 rows, and one example takes 5"),
        (SERIES[:8], "too short to hold out"),
        (SERIES.with_columns(t=pl.when(pl.col("t") % 5 > 0).then("t")), "5 consecutive ones with no gap"),
    ],
)
def test_a_series_that_gives_no_sound_windows_is_refused(build_reference, table, words):
    with pytest.raises(backpass.DataError, match=words):
        build_reference(WINDOWS).fit(table, holdout=0.2)


def test_the_first_forecaster_beats_repeating_the_last_value(cli):
    days, noise = np.arange(300), np.random.default_rng(0).normal(size=300)
    table = pl.DataFrame({"day": days.astype("datetime64[D]"), "sales": 500 + days + 20 * np.sin(days / 2) + noise})
    table.write_csv("shop.csv"), table.reverse().write_csv("back.csv")
    command = cli("new table --data shop.csv --target sales --horizon 3").out.partition("it: backpass ")[2]
    printed = cli(shlex.join(shlex.split(command)) + " --device numpy --epochs 30").out
    scores = dict(map(str.split, printed.splitlines()))
    assert float(scores["valid_rmse"]) < 0.3 * float(scores["valid_rmse_of_repeating"])
    assert "oldest row first" in cli("new table --data back.csv --target sales --horizon 3", status=1).err
