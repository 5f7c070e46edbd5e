"""The made-up tables in faults/, each of which is easy to misread, through `new table`, `train` and `predict`."""

import csv
import runpy
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xlsxwriter

import backpass
from backpass.runtime.core.order import kept_and_held


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).with_name("faults"), tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def trained(cli):
    """Gives the saved model, and all that was said on the way."""

    def train(file, options="", target="y"):
        new = cli(f"new table --data {file} --target {target} -o m.nn --force {options}")
        done = cli(new.out.partition("backpass ")[2] + " -o run --force --epochs 1 --device numpy")
        return backpass.load("run", device="numpy"), new.err + done.err

    return train


def predicted(cli, file):
    return list(csv.DictReader(cli(f"predict run --data {file} --device numpy").out.splitlines()))


def exported(model):
    model.export("exported.py")
    return runpy.run_path("exported.py")["predict"]


def column(file, name):
    return pd.read_csv(file, dtype=str, keep_default_na=False)[name].tolist()


@pytest.mark.parametrize("name", ["textpos", "pos"])
def test_a_later_table_has_no_header_if_the_first_had_none(trained, cli, name):
    assert "no header" in trained(f"{name}.csv", target="-1")[1]
    assert len(predicted(cli, f"{name}-new.csv")) == 3


def test_a_point_in_a_category_counts(trained, capsys):
    x = trained("pack.csv")[0].arrays("pack-new.csv")["x"]
    assert x[:, :2].tolist() == [[1, 0], [0, 0]]
    assert "'1.5kg' not seen in training" in capsys.readouterr().err


def test_a_sign_in_a_label_counts(trained, cli):
    trained("blood.csv")
    assert "'A-' is not one of the labels" in cli("eval run --data blood-new.csv --device numpy", 1).err


@pytest.mark.parametrize("name", ["detab", "us"])
def test_the_saved_decimal_mark_settles_a_doubt(trained, name):
    assert trained(f"{name}.csv")[0].arrays(f"{name}-new.csv")["x"][:, 0].tolist() == [2500, 950]


@pytest.mark.parametrize("name", ["none", "deps"])
def test_pandas_gives_the_answers_of_the_file(trained, name):
    model, _ = trained(f"{name}.csv")
    lines = Path(f"{name}.csv").read_text().splitlines(keepends=True)
    Path("later.csv").write_text("".join(line for line in lines if "+" not in line) + ",1,1\n" * (name == "deps"))
    for predict in (model.predict, exported(model)):
        np.testing.assert_equal(predict(pd.read_csv("later.csv")), model.predict("later.csv"))


@pytest.mark.parametrize("name", ["gesamt", "totalall"])
def test_totals_are_found_by_their_sums(trained, name):
    model, said = trained(f"{name}.csv")
    assert "a row of totals (row 62)" in said
    assert len(model.predict(f"{name}.csv")["prediction"]) == 60


def test_a_stray_byte_is_named_by_its_line(cli):
    assert "stray.csv, line 62 is not text in utf-8" in cli("new table --data stray.csv --target y", 1).err


def test_a_code_page_is_named_once(trained, cli):
    assert "--encoding" in cli("new table --data cp1251.csv --target y", 1).err
    model, _ = trained("cp1251.csv", "--encoding cp1251")
    assert model.score_names["p"] == ["да", "нет"]
    Path("later.csv").write_text(Path("cp1251.csv").read_text("cp1251"), "utf-8")
    assert model.evaluate("cp1251.csv") == model.evaluate("later.csv")


def test_labels_stay_as_they_were_typed(trained):
    assert trained("icd.csv", "--task classifier")[0].score_names["p"] == ["1.1", "1.10", "1.2"]


def test_numbers_may_be_names(trained):
    assert trained("spectra.csv", target="kind")[0].score_names["p"] == ["ash", "oak"]


def test_a_first_row_with_a_gap_is_data(trained):
    assert "firstgap.csv: 61 rows" in trained("firstgap.csv", target="-1")[1]


def test_postcodes_are_categories(trained):
    assert "zip (4 categories)" in trained("zip.csv")[1]


def test_running_numbers_are_left_out(trained):
    model, said = trained("idleak.csv")
    assert model.inputs["x"] == "real[1]"
    assert "left out 'Unnamed: 0'" in said
    assert "left out 'PatientNo'" in said


def test_unix_times_stay_apart(trained):
    x, times = trained("stamp.csv")[0].arrays("stamp.csv")["x"][:, 0], np.array(column("stamp.csv", "t"), int)
    assert x.dtype == np.float32
    assert (x - x[0]).tolist() == (times - times[0]).tolist()


def test_money_and_percentages_are_numbers(trained):
    assert trained("money.csv")[0].arrays("money.csv")["x"][0].tolist() == pytest.approx([29520, 4.78, 0.27])
    assert trained("money.csv", target="income")[0].arrays("money.csv", ["y"])["y"][0] == 29520


def test_merged_cells_each_have_the_value(trained):
    x = trained("merged.xlsx")[0].arrays("merged.xlsx")["x"]
    assert x[:, :2].tolist() == [[1, 0]] * 30 + [[0, 1]] * 30


def test_an_error_cell_is_a_gap_and_is_named_in_every_format(trained):
    assert "left out 'b', which has no values" in trained("formula.xlsx")[1]  # its formulas were never computed
    rows = [["a", "y"], *([row % 7 + 0.125, row / 4] for row in range(30)), ["#DIV/0!", 1]]
    Path("t.csv").write_text("".join(f"{a},{y}\n" for a, y in rows))
    with xlsxwriter.Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
        sheet.write_formula(31, 0, "=1/0", None, "#DIV/0!")
    found = []
    for file in ("t.csv", "t.xlsx"):
        model, said = trained(file)
        assert f"{file}, row 32, column 'a': '#DIV/0!' from a formula that failed" in said
        found.append(model.arrays(file)["x"])
    np.testing.assert_equal(*found)


def test_numbers_mixed_with_codes_are_left_out(trained):
    model, said = trained("ticket.csv")
    assert model.inputs["x"] == "real[1]"
    assert "left out 'ticket'" in said


@pytest.mark.parametrize(
    ("file", "rows", "first"),
    [
        ("spaces.txt", 60, [3.64, 5.04, 7.05]),
        ("thousands.csv", 60, [3, 30593]),
        ("inch.csv", 60, [1, 0, 0, 1.31, 4.33]),
        ("blankhdr.csv", 60, [6.37, 2.7, 0.41]),
        ("comment.csv", 60, [4.71, 5.54, 4.43]),
    ],
)
def test_these_are_read(trained, file, rows, first):
    found = np.hstack([*map(trained(file)[0].arrays(file, ["x", "y"]).get, "xy")])
    assert len(found) == rows
    assert found[0].tolist() == pytest.approx(first)


def test_unknown_among_numbers_is_missing(trained):
    assert "10 cells given the training mean (age)" in trained("unk.csv")[1]


def test_an_exported_file_takes_a_name_with_a_line_break(trained):
    Path("t.csv").write_text('"mass\n(g)",y\n' + "".join(f"{row % 5},{row / 3}\n" for row in range(20)))
    model, _ = trained("t.csv")
    np.testing.assert_equal(exported(model)(pd.read_csv("t.csv")), model.predict("t.csv"))


def test_columns_are_chosen_and_options_are_passed_on(trained, cli):
    rows = "".join(
        f"{row % 3}~{row}~1.{row % 9 + 100}~{-999 if row == 4 else row % 7}~{row % 2}\n" for row in range(30)
    )
    Path("t.txt").write_text(rows)
    form = "--separator '~' --decimal , --no-header --missing -999"
    model, said = trained("t.txt", f"{form} --except 1 --category 0", "-1")
    assert "from rest except 1 category 0\n" in Path("m.nn").read_text()
    assert "1 cell given the training mean (column 3)" in said
    assert model.arrays("t.txt")["x"][1].tolist() == [0, 1, 0, 1101, 1]
    for command in ("check", "compile", "sweep --epochs 1 --device numpy", "explain"):
        assert "decimal commas, no header, '-999' for a gap" in cli(f"{command} m.nn --data t.txt {form}").err
    assert len(predicted(cli, "t.txt")) == 30


@pytest.mark.parametrize("file", ["unk.csv", "thousands.csv"])
def test_the_score_stands_beside_a_plain_guess(trained, file):
    model, said = trained(file)
    y = model.arrays(file, ["y"])["y"].ravel()
    count = int(said.rpartition("\non ")[2].split()[0])
    kept, held = (subset[:] for subset in kept_and_held(len(y), count / len(y), 0))
    found = model.predict(file)["prediction"][held]
    if file == "unk.csv":
        label = np.bincount(y[kept]).argmax()
        line = f"accuracy {np.mean(found == y[held]):.1%}; always guessing {label} gets {np.mean(y[held] == label):.1%}"
    else:
        error, plain = (np.sqrt(np.mean((y[held] - guess) ** 2)) for guess in (found, y[kept].mean()))
        line = f"rmse {error:.6g}; always guessing the mean gets {plain:.6g}"
    assert f"on {count} held-out rows: {line}" in said


def test_a_model_is_written_whatever_the_other_columns_hold(trained):
    rows = [
        f"{row * 37 % 101},{'oops' if row == 9 else row % 4},1e{row + 20},1,2,{row % 3},{row / 7}" for row in range(30)
    ]
    Path("t.csv").write_text("\n".join(["PID,dirty,huge,twin,twin,a,y", *rows]))
    model, said = trained("t.csv")
    assert model.inputs["x"] == "real[1]"
    assert all(f"left out '{name}'" in said for name in ("PID", "dirty", "huge", "twin"))


def test_a_currency_may_first_show_in_a_later_table(trained):
    model, _ = trained("thousands.csv")
    assert model.arrays(pd.DataFrame({"rooms": ["$3", "4"]}))["x"].tolist() == [[3], [4]]


def test_running_numbers_may_fall_or_have_a_gap(trained):
    rows = "".join(f"{900 - 3 * row},{'' if row == 5 else 2 * row},{row % 4},{row / 7}\n" for row in range(30))
    Path("t.csv").write_text("down,up,a,y\n" + rows)
    assert trained("t.csv")[0].inputs["x"] == "real[1]"
