"""What reaches a model from a table, and what comes back."""

from datetime import datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import backpass
from backpass.runtime.core.order import kept_and_held

TABLE = pl.DataFrame(
    {"y": ["b", "a", None, "b"], "size": [1.0, None, 100.0, 3.0], "colour": ["red", "blue", "green", None]}
)
ECHO = """
input y: class(k)
input x: real[n] from rest
output features = x
output label = y
output other = argmax(x[:2])
"""


@pytest.fixture
def fitted(build_reference):
    def fit(source, table=TABLE):
        model = build_reference(source)
        model.fit(table)
        return model

    return fit


def test_gaps_take_the_mean_or_a_category_and_rows_without_a_label_do_not_count(fitted, capsys):
    model = fitted(ECHO)
    assert (
        "missing in the DataFrame: 1 cell given the training mean (size); 1 cell a category of their own (colour); "
        "1 row left out for lack of 'y'\n"
    ) in capsys.readouterr().err
    outputs = model.predict(TABLE)
    assert outputs["features"].tolist() == [[1, 0, 1, 0], [2, 1, 0, 0], [100, 0, 0, 0], [3, 0, 0, 1]]
    assert outputs["label"].tolist() == ["b", "a", "b", "b"]
    assert outputs["other"].tolist() == [0, 0, 0, 0]  # two classes too, but not y's
    assert "'green' not seen in training" in capsys.readouterr().err


def test_a_saved_model_matches_columns_by_name(fitted, tmp_path):
    fitted(ECHO).save(tmp_path / "run")
    model = backpass.load(tmp_path / "run", device="numpy")
    outputs = model.predict(pl.DataFrame({"extra": ["?"], "COLOUR": ["Blue"], "Size": [None]}))
    assert outputs["features"].tolist() == [[2, 1, 0, 0]]
    assert "label" not in outputs
    with pytest.raises(backpass.DataError, match="no column 'size'"):
        model.predict(TABLE.drop("size"))


def test_labels_belong_to_the_name_of_their_size(fitted):
    source = (
        "input a: class(v)\ninput b: class(v)\ninput c: class(w)\noutput i = 1.0 * b\noutput same = b\noutput z = c"
    )
    table = pl.DataFrame({"a": ["x", "y", "x"], "b": ["z", "y", "y"], "c": [30, 4, 100]})
    outputs = fitted(source, table).predict(table)
    assert {name: value.tolist() for name, value in outputs.items()} == {
        "i": [2, 1, 1],
        "same": ["z", "y", "y"],
        "z": [30, 4, 100],
    }


def test_class_numbers_that_fit_a_fixed_size_stay_as_they_are(fitted):
    table = pl.DataFrame({"y": [7, 2]})
    assert fitted("input y: class(10)\noutput i = 1.0 * y", table).predict(table)["i"].tolist() == [7, 2]


def test_a_plain_size_gives_its_labels_to_the_output_that_predicts_it(fitted):
    source = 'input y: class(2)\ninput s: real from "size"\noutput guess = argmax([1, 0] * s + [0, 2.5])'
    assert fitted(source, TABLE.fill_null(2)).predict(TABLE.drop("y"))["guess"].tolist() == ["b", "b", "a", "a"]


def test_a_label_that_only_a_left_out_row_has_is_no_class(fitted):
    assert fitted("input y: class(k)\ninput size: real\noutput z = size").inputs["y"] == "class(1)"


def test_optional_inputs_know_their_gaps(fitted):
    source = (
        "input y: class(k) optional\ninput x: real[2] optional from 1, -2\noutput a = known(y)\noutput b = known(x)"
    )
    outputs = fitted(source).predict(TABLE)
    assert outputs["a"].tolist() == [1, 1, 0, 1]
    assert outputs["b"][:, 0].tolist() == [1, 0, 1, 1]


def test_an_unseen_label_cannot_be_evaluated(fitted):
    model = fitted("input y: class(k)\nmetric first = y == 0")
    assert model.evaluate(TABLE)["first"] == pytest.approx(1 / 3)
    with pytest.raises(backpass.DataError, match="row 1 .*'c' is not one of the labels"):
        model.evaluate(pl.DataFrame({"y": ["a", "c"]}))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([f"P{i}" for i in range(30)], 'like an id.*from rest except "a", "b"$'),
        ([f"{i} kg" for i in range(29)] + ["3 lb"], "'3 lb' is not a number in kg"),
        ([f"2024-01-{i + 3:02}" for i in range(30)], "'2024-01-32' is not a date"),
        ([*"123" * 9, "4", "5", "oops"], "row 29 .*'oops' is not a number"),
    ],
)
def test_a_useless_feature_is_refused_and_fixes_nothing(build_reference, cells, message):
    model = build_reference('input x: real[n] from rest except "a"\noutput z = x')
    with pytest.raises(backpass.DataError, match=message):
        model.fit(pl.DataFrame({"a": range(30), "b": cells}))
    model.fit(pl.DataFrame({"a": [1], "c": [2]}))
    assert model.inputs == {"x": "real[1]"}


def test_a_model_trained_on_arrays_takes_numbers_but_guesses_no_labels(fitted):
    source = "input x: real[2] from rest\ninput y: real\nparam w: real = 1\noutput z = x\ntrain {\nminimize w * y\n}"
    model = fitted(source, {"x": np.ones((2, 2)), "y": np.ones(2)})
    assert model.predict(pl.DataFrame({"a": [1], "b": [2]}))["z"].tolist() == [[1, 2]]
    with pytest.raises(backpass.DataError, match="trained on arrays"):
        model.predict(pl.DataFrame({"a": ["u", "v"]}))


@pytest.mark.parametrize(
    ("clause", "message"),
    [
        ("from", "expected a column"),
        ("from age", "expected a column"),
        ('from "a",', "expected a column"),
        ('from "a" "b"', "unexpected"),
        ('from "a", "a"', "listed twice"),
        ('from rest exept "a"', "did you mean 'except'"),
        ('from "a" optional', "straight after the type"),
    ],
)
def test_mistakes_in_a_from_clause(build_reference, clause, message):
    with pytest.raises(backpass.CompileError, match=message):
        build_reference(f"input x: real[2] {clause}")


FEATURES = "input x: real[n] from rest\noutput z = x"


def test_a_date_gives_its_trend_season_weekday_and_hour(fitted, tmp_path):
    model = fitted(FEATURES, pl.DataFrame({"t": ["2024-01-01 00:00", "2024-01-21 06:00"]}))
    spellings = ["2024-01-21T06:00:00", "21/01/2024 06:00", "21.01.2024 6:00", "Jan 21, 2024 6:00 AM", "21-Jan-24 6:00"]
    spellings += ["2024年1月21日 6:00"]
    frames = [pl.DataFrame({"t": [cell]}) for cell in [*spellings, "1/21/2024 6:00", datetime(2024, 1, 21, 6)]]
    season = 2 * np.pi * 20.25 / 365.25
    for frame in [*frames, pd.DataFrame({"t": pd.to_datetime(spellings[:1])})]:
        sunday_at_six = [10.25, np.sin(season), np.cos(season), 0, 0, 0, 0, 0, 0, 1, 1, 0]
        assert model.predict(frame)["z"][0] == pytest.approx(sunday_at_six, abs=0.01)
    with pytest.raises(backpass.DataError, match="day or its month first"):
        model.predict(pl.DataFrame({"t": ["01/02/2024"]}))


@pytest.mark.parametrize(("first", "days"), [("31/01/2024", 1), ("01/31/2024", -29)])
def test_the_saved_order_of_a_date_settles_a_doubt(fitted, first, days):
    model = fitted(FEATURES, pl.DataFrame({"t": [first]}))
    assert model.predict(pl.DataFrame({"t": ["01/02/2024"]}))["z"][0, 0] == days


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1:02:03", "59:30", "1 day, 0:00:01"], [3723, 3570, 86401]),
        (["-1:30:00", "0:00:10"], [-5400, 10]),
        ([f"kr {i}" for i in range(30)], list(range(30))),
        (["10:30", "1:00 PM"], [37800, 46800]),
        (["1h 30m", "45 min", "PT2M5S"], [5400, 2700, 125]),
        ([timedelta(days=2, seconds=1.5), timedelta(minutes=1)], [172801.5, 60]),
        ([f"{i} kg" for i in range(30)], list(range(30))),
        (["1.234,50 €", "-3 €", "7"], [1234.5, -3, 7]),
    ],
)
def test_durations_and_units_are_numbers(fitted, cells, values):
    assert fitted(FEATURES, frame := pl.DataFrame({"t": cells})).predict(frame)["z"].ravel().tolist() == values


def test_only_case_and_a_final_stop_are_forgiven(fitted, capsys):
    model = fitted(FEATURES, pl.DataFrame({"t": ["<=50K", ">50K", "a", "A", "b c"]}))
    found = model.predict(pl.DataFrame({"t": [">50k.", " a ", "a.", "b_c", "<50K"]}))["z"]
    assert [row.argmax() if row.any() else None for row in found] == [1, 3, None, None, None]
    assert "'>50k.' read as known labels, apart from letter case or a final full stop" in capsys.readouterr().err


def test_numbers_may_be_declared_categories(fitted):
    model = fitted(
        'input x: real[n] from "a", "b" category "a"\noutput z = x', pl.DataFrame({"a": [10, 2], "b": [1, 5]})
    )
    assert model.predict(pl.DataFrame({"a": ["2.0"], "b": [7]}))["z"].tolist() == [[1, 0, 7]]


HELD_OUT = """
const share = 0.3
input x: real[n] from rest
input y: real
input town: class(k)
output z = sum(dense(concat(x, onehot(town)), 1))
train {
  minimize (z - y)^2
  holdout = share
  epochs = 0
}
"""


@pytest.mark.parametrize("how", ["model", "setting", "sweep"])
def test_held_out_rows_give_no_statistic(how):
    held = kept_and_held(40, 0.3, 5)[1][:]

    def learned(shift):
        moved = np.isin(np.arange(40), held) * shift
        times = 1_700_000_001 + 50 * np.arange(40) + 10**6 * moved
        columns = {"a": np.arange(40.0) % 7 + moved, "t": times, "day": (times * 10**6).astype("datetime64[us]")}
        towns = np.where(moved | (np.arange(40) % 5 < 2), "Ayr", "Rye")
        frame = pl.DataFrame(columns | {"town": towns, "y": np.ones(40)})
        if how == "sweep":
            return backpass.sweep(HELD_OUT, frame, seeds=[5], device="numpy", epochs=1).best._labelling
        model = backpass.compile(HELD_OUT, "numpy", 5, consts={"share": 0.3 * (how == "model")})
        model.fit(frame, holdout=0.3 if how == "setting" else None)
        return model._labelling

    assert learned(0) == learned(1)


def test_a_target_keeps_its_origin(fitted):
    frame = pl.DataFrame({"x": 1_700_000_001 + 50 * np.arange(9), "y": 1_700_000_001 + 10**6 * np.arange(9)})
    arrays = fitted("input x: real\ninput y: real\noutput z = x", frame).arrays(frame, ["x", "y"])
    assert np.diff(arrays["x"].ravel()).tolist() == [50] * 8
    assert arrays["y"].ravel() == pytest.approx(frame["y"].to_numpy())


def test_keywords_overrule_the_form(build_reference, tmp_path):
    (path := tmp_path / "t.csv").write_bytes("é:b\n1.500:x\n2:3\n".encode("cp850"))
    form = {"separator": ":", "decimal": ",", "encoding": "cp850", "header": True, "missing": "x"}
    model = build_reference('input x: real[2] from "é", "b"\noutput z = x\nmetric m = x[0]')
    model.fit(path, **form)
    assert model.predict(path, separator=":")["z"].tolist() == [[1500, 3], [2, 3]]
    assert model.evaluate(path, separator=":", decimal=".")["m"] == 1.75
    path.write_text("1:2\n")
    assert model.predict(path, header=False)["z"].tolist() == [[1, 2]]
    for wrong, message in [
        ({"decimal": ";"}, "decimal mark"),
        ({"encoding": "nope"}, "no encoding"),
        ({}, "--no-header"),
    ]:
        with pytest.raises(backpass.DataError, match=message):
            model.predict(path, **wrong)
    with pytest.raises(backpass.DataError, match="only with a table"):
        model.predict({"x": [[1, 2]]}, decimal=",")


def test_a_gap_from_pandas_is_named_if_it_may_have_been_a_word(fitted, capsys):
    model = fitted(FEATURES, pl.DataFrame({"t": ["None", None, "a"]}))
    assert model.predict(pd.DataFrame({"t": [np.nan, "a"]}))["z"].tolist() == [[0, 0, 1], [0, 1, 0]]
    assert "pandas may have made them of 'None'; use keep_default_na=False" in capsys.readouterr().err


def test_an_index_with_no_name_is_left_out_of_the_rest(fitted):
    assert fitted(FEATURES, pd.DataFrame({"Unnamed: 0": [3, 1, 7], "a": [1, 1, 2]})).inputs == {"x": "real[1]"}
    assert fitted(FEATURES, pd.DataFrame({"": [3.5, 1, 7], "a": [1, 1, 2]})).inputs == {"x": "real[2]"}


@pytest.mark.parametrize("seeds", [6, 40])
def test_no_seed_of_a_sweep_holds_out_a_row_that_gave_a_fill(seeds):
    a, held = np.arange(40.0) ** 2, [kept_and_held(40, 0.3, seed)[1][:] for seed in range(seeds)]
    a[0], common = np.nan, np.setdiff1d(np.arange(1, 40), held)
    frame = pl.DataFrame({"a": a, "town": ["Ayr", "Rye"] * 20, "y": np.ones(40)})
    best = backpass.sweep(HELD_OUT, frame, seeds=seeds, device="numpy").best
    assert bool(len(common)) == (seeds == 6)
    assert best.arrays(frame)["x"][0, 0] == pytest.approx(a[common].mean() if len(common) else 0)


def test_a_stored_decimal_is_no_text(fitted):
    model = fitted(FEATURES, pl.DataFrame({"t": ["1,5", "2,25"]}))
    assert model.predict(pl.DataFrame({"t": [Decimal("1.500")]}))["z"].tolist() == [[1.5]]


@pytest.mark.parametrize(
    ("first", "later", "rows"),
    [
        ("k,n\na,1\nb,2\n", "k,n\n" + "a,1\n" * 6 + "b,6\n", 7),
        ("k,n\na,1\nb,2\n", "k,n\nb,6\n" + "a,1\n" * 6, 7),
        ("k,n\na,1\nb,2\n", "k,n\nc,tbd\na,1\nb,2\n", None),
        ("k,n\n#a,1\nb,2\n", "k,n,\n#a,1,\nb,2,\n", 2),
        ("1,a\n2,b\n3+,a\n" * 9, "3+,c\n1,a\n2,b\n", 3),
        ("a,1,2\nb,3,4\n" * 9, "c,oops,\na,1,2\nb,3,4\n", None),
    ],
)
def test_an_odd_row_of_a_later_table_is_predicted_or_refused(fitted, tmp_path, first, later, rows):
    (path := tmp_path / "t.csv").write_text(first)
    model = fitted(FEATURES, path)
    path.write_text(later)
    if rows:
        assert len(model.predict(path)["z"]) == rows
    else:
        with pytest.raises(backpass.DataError, match="is not a number"):
            model.predict(path)


@pytest.mark.parametrize(
    ("first", "later", "values"),
    [
        ("a\tb\n900\t0,5\n12\t1,25\n", "a\tb\n2.500\t1\n", [2500, 1]),
        ("a\tb\n900\t0.5\n12\t1.25\n", "a\tb\n2,500\t1\n", [2500, 1]),
        ("1,5;\n2,25;\n", "3,5\n", [3.5]),
    ],
)
def test_the_saved_form_holds_for_every_column(fitted, tmp_path, first, later, values):
    (path := tmp_path / "t.csv").write_text(first)
    model = fitted(FEATURES, path)
    path.write_text(later)
    assert model.predict(path)["z"].tolist() == [values]


def test_one_column_of_dates_shows_the_order_of_another(fitted):
    frame = pl.DataFrame({"a": ["01/31/2024"] * 2, "b": ["01/02/2024", "01/04/2024"]})
    assert fitted(FEATURES, frame).predict(frame)["z"][:, 10].tolist() == [-1, 1]


@pytest.mark.parametrize(
    ("cells", "count"), [(["+1", "1"], 2), (["1e1", "10"], 2), (["250", "250.00"], 2), (["1", "1.0", "2"], 2)]
)
def test_labels_that_are_one_number_stay_apart(fitted, cells, count):
    assert fitted("input y: class(k)\noutput z = y", pl.DataFrame({"y": cells})).inputs["y"] == f"class({count})"


def test_a_final_zero_in_a_later_label_is_named(fitted, capsys):
    fitted("input y: class(k)\noutput z = y", pl.DataFrame({"y": ["1.1", "1.2"]})).predict(
        pl.DataFrame({"y": ["1.10"]})
    )
    assert "'1.10' read as known labels, apart from final zeros" in capsys.readouterr().err
