import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from example_cases import EXAMPLES
from exporting import assert_same, module_of

import backpass
from backpass.cli import main

ONLY_NUMPY = """
import sys
sys.modules["backpass"] = None
import net
print(net.predict({"x": [[1, 2]]})["out"].item())
print(*{name.partition(".")[0] for name, module in sys.modules.items() if "site-packages" in str(module)})
"""


def test_the_file_needs_only_numpy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = 'input x: real[2]\nparam WEIGHTS: real[2] = 0  # """ \\\npredict = WEIGHTS @ x\noutput out = predict + 1'
    model = backpass.compile(source, "numpy", filename='a"""\nb.nn')
    model.set_params({"WEIGHTS": [10, 100]})
    model.save("run.safetensors")
    assert main(["export", "run.safetensors", "-o", "net.py"]) == 0
    run = subprocess.run([sys.executable, "-c", ONLY_NUMPY], capture_output=True, text=True, check=True)
    answer, packages = run.stdout.splitlines()
    assert answer == "211.0"
    assert [name for name in packages.split() if not name.startswith("_")] == ["numpy"]
    assert "Trainer" not in (tmp_path / "net.py").read_text()


def test_draws_follow_the_seed_and_bad_rows_are_refused(build_reference, tmp_path):
    model = build_reference("input x: real[2]\nz ~ normal(x, 1)\noutput z\noutput double = 2 * x", seed=7)
    module, data = module_of(model, tmp_path), {"x": np.ones((3, 2))}
    for seed in (None, 1):
        np.testing.assert_equal(module["predict"](data, seed=seed), model.predict(data, seed=seed))
    with pytest.raises(module["DataError"], match="each row needs 2 values"):
        module["predict"]({"x": np.ones((3, 5))})
    with pytest.raises(module["DataError"], match="trained on arrays"):
        module["encode"](data)
    assert list(module_of(model, tmp_path, ["double"])["predict"](data)) == ["double"]


COLUMNS = """
input y: class(k) from "label"
input x: real[n] from "size", "colour", "flag"
input extra: real[m] optional from "weight", "shape"
input town: class(towns)
input grade: class(grades) optional
input pair: class(words)[2] from "first", "second"
input smoker: binary optional
input member: class(answers) from "paid"
output seen = concat(x, extra, known(extra), onehot(town), onehot(grade) * known(grade), flatten(onehot(pair)))
output smokes = 2 * known(smoker) + smoker + 4 * member
output p = softmax(dense(seen, k))
output guess = argmax(p)
train { minimize -log(p[y]) }
"""
TRAINING = {
    "label": ['a"\n', "é", "$x$", "é"],
    "size": [1.5, None, 3.0, 4.0],
    "colour": ["red", "blue", None, "red"],
    "flag": [True, False, True, True],
    "paid": [False, True, True, False],
    "weight": [None, 2.0, 3.0, 4.0],
    "shape": ["round", None, "flat", "flat"],
    "town": ["Ayr", "Rye", "Rye", "Ely"],
    "grade": [10, 20, None, 40],
    "first": ["one", None, "two", "two"],
    "second": ["two", "six", "one", "six"],
    "smoker": ["yes", "no", None, "no"],
}
UNSEEN = {"colour": "green", "town": "Bath", "grade": 30, "first": "ten", "shape": "long", "smoker": "maybe"}


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame, dict])
def test_a_table_is_encoded_as_the_model_does(build_reference, tmp_path, frame):
    model = build_reference(COLUMNS)
    model.fit(pl.DataFrame(TRAINING), epochs=1)
    module = module_of(model, tmp_path)
    later = {name: [*cells, UNSEEN.get(name, cells[0]), None] for name, cells in TRAINING.items() if name != "label"}
    later[" size "] = later.pop("size")
    expected = model.predict(pl.DataFrame(later))
    if frame is dict:
        later["colour"][-1] = pd.NaT
    with pytest.warns(UserWarning, match="not seen in training"):
        found = module["predict"](module["encode"](later) if frame is dict else frame(later))
    assert_same(found, expected)
    for columns, problem in [
        ({"size": [1]}, "no column 'colour'"),
        (TRAINING | {"size": ["big"] * 4}, "'big' is not a number"),
        (TRAINING | {"town": "Bath"}, "one cell for each row"),
        (pd.DataFrame(TRAINING).to_dict(), "one cell for each row"),
        (TRAINING | {"size": [1]}, "same number of rows"),
    ]:
        with pytest.raises(module["DataError"], match=problem):
            module["encode"](columns)


def test_the_penguins_table_gives_its_labels(tmp_path):
    model, path = backpass.load(EXAMPLES / "penguins.nn", "numpy"), EXAMPLES / "data/penguins.csv"
    model.fit(path, epochs=2)
    predict = module_of(model, tmp_path)["predict"]
    for data in (pd.read_csv(path), pd.read_csv(path).to_dict("list"), model.arrays(path)):
        assert_same(predict(data), model.predict(path))


def test_a_tables_encoder_needs_only_numpy_and_hides_none_of_the_runtimes_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = backpass.compile("input x: real[n] from rest\noutput out = x[0] + x[1]", "numpy")
    model.fit(pl.DataFrame({"price": ["$1,200.50"], "day": ["31 Jan 2024"]}))
    model.export("net.py")
    script = ONLY_NUMPY.replace('{"x": [[1, 2]]}', '{"Price": ["$2,000"], "day": ["2024-02-03"]}')
    answer, packages = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert answer == "2003.0"
    assert [name for name in packages.split() if not name.startswith("_")] == ["numpy"]
