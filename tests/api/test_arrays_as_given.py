"""Arrays that would reach a model scrambled, or with their variation rounded away."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backpass
from backpass.runtime.core.lazy import LazyArray
from backpass.sklearn import Transformer

TIMES = 1_700_000_000 + np.arange(60)
STANDARD = (np.arange(60) - 29.5) / np.arange(60).std()
STANDARDIZED = "input x: real[n]\noutput z = standardize(x)\n"
LINEAR = "input x: real[n]\ninput id: real\ntrain { minimize sum(dense(x, 1)^2) }"


def generated(cli, tmp_path, source):
    (tmp_path / "m.nn").write_text(source)
    cli(f"compile {tmp_path}/m.nn -o {tmp_path}/m.py")
    return runpy.run_path(str(tmp_path / "m.py"))


def among_others(column):
    x = np.random.default_rng(0).integers(100, size=(len(column), 40)).astype(column.dtype)
    x[:, 17] = column
    return x


@pytest.mark.parametrize("row", [(48,), (16, 3), (4, 12), (2, 2, 4, 3), (1, 4, 4, 1, 3), (2, 2, 12)])
def test_neighbouring_axes_merge_and_split(build_reference, row):
    x = np.arange(96).reshape(2, 4, 4, 3)
    found = build_reference("input x: real[4, 4, 3]\noutput y = x").predict({"x": x.reshape(2, *row)})
    assert_array_equal(found["y"], x)


@pytest.mark.parametrize(
    ("declared", "row", "advice"),
    [
        ("real[4, 4, 3]", (3, 4, 4), r"transpose\(0, 2, 3, 1\)"),
        ("binary[3, 4, 4]", (4, 4, 3), r"transpose\(0, 3, 1, 2\)"),
        ("class(2)[2, 2, 4]", (4, 2, 2), r"transpose\(0, 2, 3, 1\)"),
        ("real[4, 4, 3]", (3, 16), r"transpose\(0, 2, 1\)"),
        ("real[16, 3]", (3, 4, 4), r"transpose\(0, 2, 3, 1\)"),
        ("real[4, 4]", (2, 8), "; reshape"),
        ("real[h, w, 3]", (3, 5, 4), r"transpose\(0, 2, 3, 1\)"),
        ("real[n, n, 3]", (3, 4, 4), r"transpose\(0, 2, 3, 1\)"),
        ("real[3, n]", (4, 4, 3), r"transpose\(0, 3, 1, 2\)"),
    ],
)
@pytest.mark.parametrize("held", [np.asarray, LazyArray])
def test_scrambled_axes_are_refused_with_the_transpose(build_reference, declared, row, advice, held):
    with pytest.raises(backpass.DataError, match=f"'x'.*{advice}"):
        build_reference(f"input x: {declared}\noutput y = x").fit({"x": held(np.zeros((2, *row)))})


def test_repeated_predictions_and_exports_refuse_scrambled_axes(build, tmp_path):
    model, x = build("input x: real[4, 4, 3]\noutput y = x[0, 1]"), np.arange(48.0).reshape(1, 4, 4, 3)
    model.export(tmp_path / "m.py")
    for predict in (model.predict, runpy.run_path(str(tmp_path / "m.py"))["predict"]):
        for _ in range(4):
            assert_array_equal(predict({"x": x})["y"], [[3, 4, 5]])
        for _ in range(4):
            with pytest.raises(Exception, match="transpose"):
                predict({"x": x.reshape(1, 3, 4, 4)})


ERASED = {
    "int64": TIMES,
    "int32": TIMES.astype(np.int32),
    "uint32": TIMES.astype(np.uint32),
    "float64": TIMES.astype(float),
    "negative": -TIMES,
    "an hour": TIMES[0] + 60 * np.arange(60),
    "milliseconds": 1000 * TIMES[0] + np.arange(60),
    "fractions of a second": TIMES[0] + np.arange(60) / 64,
    "latitudes": 47.6 + np.arange(60) * 2**-20,
    "near one": 1 + np.arange(60) * 2**-32,
}


@pytest.mark.parametrize("name", ERASED)
def test_what_float32_erases_is_refused_and_float64_keeps(build, name):
    data = {"x": among_others(ERASED[name])}
    with pytest.raises(backpass.DataError, match=r"'x'.* at \[17\].*--dtype float64"):
        build(STANDARDIZED).fit(data)
    model = build(STANDARDIZED, dtype="float64")
    model.fit(data)
    assert_allclose(model.predict(data)["z"][:, 17], STANDARD * (-1 if name == "negative" else 1), atol=1e-6)


def test_what_float64_erases_is_refused_too(build_reference):
    with pytest.raises(backpass.DataError, match="'x'.*subtract an offset from it first$"):
        build_reference(STANDARDIZED, dtype="float64").fit({"x": among_others(TIMES[0] * 10**9 + np.arange(60))})


def test_ordinary_columns_are_never_refused(build_reference):
    random, rows = np.random.default_rng(0), 5000
    columns = [
        np.full(rows, 0.1),
        np.full(rows, 1_700_000_001),
        random.dirichlet(np.ones(50), rows).sum(1),
        np.where(np.arange(rows) == 77, 0.3, 0.1),
        16_000_000 + random.integers(3, size=rows),
        285 + random.normal(size=rows) / 100,
        TIMES[0] + random.integers(86_400, size=rows),
        random.normal(size=rows) * 1e-12,
    ]
    for dtype in ("float32", "float64"):
        model, x = build_reference(STANDARDIZED, dtype=dtype), np.column_stack(columns)
        model.fit({"x": x})
        z = model.predict({"x": x})["z"]
        assert not z[:, :3].any()
        assert_allclose(z[:, 3:], (x[:, 3:] - x[:, 3:].mean(0)) / x[:, 3:].std(0), atol=0.01, rtol=1e-3)
    build_reference(STANDARDIZED).fit({"x": random.random((2, 500_000))})
    build_reference(LINEAR).fit({"x": among_others(ERASED["near one"]), "id": TIMES}, epochs=1)


def test_every_way_to_train_refuses_it(build_reference, cli, tmp_path):
    x = among_others(np.where(np.arange(5000) == 4001, TIMES[9], TIMES[0]).astype(float))
    gaps = np.where(np.arange(5000)[:, None] < 4000, np.nan, x)
    np.save(tmp_path / "x.npy", x)
    module = generated(cli, tmp_path, STANDARDIZED.replace("[n]", "[40]"))
    for train in (
        lambda: build_reference(STANDARDIZED).fit({"x": LazyArray(x)}),
        lambda: build_reference(STANDARDIZED.replace("[n]", "[n] optional")).fit({"x": gaps}),
        lambda: build_reference(LINEAR).fit({"x": x}),
        lambda: Transformer(STANDARDIZED, device="numpy").fit(x.astype(int)),
        lambda: module["init"](data={"x": x}),
    ):
        with pytest.raises(Exception, match=r"'x'.* at \[17\].*--dtype float64"):
            train()
    assert "--dtype float64" in cli(f"train {tmp_path}/m.nn --data x={tmp_path}/x.npy --device numpy", status=1).err


def test_a_fitted_model_takes_a_narrow_stretch_of_its_range(build_reference):
    model, year = build_reference(STANDARDIZED), TIMES[0] + 500_000 * np.arange(60)
    model.fit({"x": year[:, None]})
    model.fit({"x": TIMES[:, None]})
    assert_allclose(model.predict({"x": TIMES[:, None]})["z"], STANDARD[0], atol=1e-4)
