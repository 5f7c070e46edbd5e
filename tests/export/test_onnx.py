import json
import pkgutil
from importlib import import_module

import numpy as np
import onnx
import pytest
from example_cases import EXAMPLES, random_data, small_consts
from exporting import assert_same, module_of, run_session, session_of

import backpass
from backpass.compiler import ir
from backpass.compiler.ir import elementwise, energy, exchange, leaves, loops, movement, reductions, tables, windows
from backpass.compiler.ir.node import Op
from backpass.compiler.targets.onnx.model import LEAVES_AND_LOOPS
from backpass.compiler.targets.onnx.rules import RULES
from backpass.compiler.targets.onnx.windows import Standard

# The examples that have outputs which draw, with those that do not.
DETERMINISTIC = {"vae": ["mu"], "inpainting": []}
WITH_OUTPUTS = [path for path in sorted(EXAMPLES.glob("*.nn")) if "\noutput " in path.read_text()]


def test_each_primitive_has_a_rule():
    abstract = {Op, movement.View, movement.MaskedView, movement.Indexed, elementwise.Elementwise}
    abstract |= {loops.OfLoop, loops.Result}
    gone_by_then = {leaves.Blank, energy.Group, energy.Query, reductions.Derivative, reductions.Watch, loops.Summed}
    gone_by_then |= {elementwise.identity, elementwise.stop_gradient, elementwise.settled}
    gone_by_then |= {
        elementwise.floor_divide,
        elementwise.remainder,
        windows.Sliding,
        windows.Windows,
        windows.OverlapAdd,
    }
    only_in_training = {tables.TotalByIndex, tables.PutRows, tables.AliasTable, exchange.Exchange, reductions.JointNorm}
    modules = [import_module(f"{ir.__name__}.{module.name}") for module in pkgutil.iter_modules(ir.__path__)]
    primitives = {
        item
        for module in modules
        for item in vars(module).values()
        if isinstance(item, elementwise.Elementwise) or (isinstance(item, type) and issubclass(item, Op))
    }
    primitives.add(Standard)
    assert primitives - abstract - gone_by_then - only_in_training - {leaves.Uniform} == {*RULES, *LEAVES_AND_LOOPS}


@pytest.mark.parametrize("path", WITH_OUTPUTS, ids=lambda path: path.stem)
def test_an_example_gives_the_same_answers_in_each_form(path, build_reference, tmp_path):
    source, only = path.read_text(), DETERMINISTIC.get(path.stem)
    model = build_reference(source, consts=small_consts(source))
    data = random_data(model.inputs, rows=24)
    if model.learns:
        model.fit(data, epochs=1)
    np.testing.assert_equal(module_of(model, tmp_path)["predict"](data), model.predict(data))
    if only is not None:
        with pytest.raises(backpass.Error, match="random draws"):
            model.export(tmp_path / "model.onnx")
    if only == []:
        return
    session = session_of(model, tmp_path, only)
    for rows in (0, 1, 24):
        some = {name: array[:rows] for name, array in data.items()}
        expected = {name: array for name, array in model.predict(some).items() if not only or name in only}
        assert_same(run_session(session, some), expected)


EXPRESSIONS = """
input x: real[2, 3]
input i: class(3)[2]
param W: real[3, 3] ~ normal(0, 1)
state s: real[3] = [1, 2, 3]
v = x[0]
output fixed = W[1]
output s
output classes = i
output position = argmax(x, axis = 1)
output clamped = W[v * 4] + v[floor(v * 9)] + v[log(v - 5)]
output picked = v[i] + x[:, i][1] + x[[1, 0]][0, 0:2]
output hot = onehot(i)
output tests = concat(v < 0, v <= 0, v > 0, v >= 0, v == 0, v != 0, not v, v and s, v or 0)
output steps = concat(floor(v), abs(v), clip(v, -0.5, 0.5), relu(v), maximum(v, s), where(v, s, 2), v[::-1])
output extremes = concat(max(x, axis = 0), min(x, axis = 1))
output small = log1p(abs(v) * 1e-10) * 1e10 + log1p(abs(v)) + log1p(abs(v) * 1e30)
output less_one = concat(expm1(v * 1e-10) * 1e10, expm1(v * 1e-4) * 1e4, expm1(v), expm1(-1000 * abs(v)))
output stable = concat(log(softmax(1000 * v)), log(sigmoid(1000 * v)), logsumexp(1000 * x, axis = 0))
output whole = softmax(x, axis = [0, 1]) + log(softmax(x, axis = [0, 1])) + logsumexp(x)
output centred = v - batch_mean(v) + batch_mean(outer(v, v)) @ s + batch_mean(grad(sum(W[i] @ v), W))[0]
output slopes = grad(sum(sin(v[::2])) + sum(v[i]^2) + sum(abs(v)) + max(v) + sum(sqrt(relu(v))), v)
output by_table = grad(sum(tanh(W[i] @ v)), W) + grad(sum(W[[0, 0, 2]]^2), W)
output time = step + epoch * v
"""


def test_the_primitives_agree_with_numpy(build_reference, tmp_path):
    model, random = build_reference(EXPRESSIONS), np.random.default_rng(0)
    data = {"x": random.normal(size=(9, 2, 3)).round(1), "i": random.integers(3, size=(9, 2))}
    data["x"][0] = 0
    assert_same(run_session(session_of(model, tmp_path), data), model.predict(data))


TRAINED = """
input x: real[4]
input extra: real[2] optional
input kind: class(3) optional
input on: binary
input y: class(2)
h = batch_norm(dense(concat(standardize(x), extra, known(extra), onehot(kind) * known(kind), [1] * on), 5))
output p = softmax(dense(dropout(relu(h), 0.2), 2))
output guess = argmax(p)
output time = step + epoch / 10 + 0 * p
train {
  minimize -log(p[y])
  batch = 8
}
"""


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_ports_states_and_missing_cells(build, tmp_path, dtype):
    model = build(TRAINED, dtype=dtype)
    data = random_data(model.inputs, rows=20)
    data["extra"] = np.where(data["extra"] > 128, np.nan, data["extra"] / 128)
    data["kind"][::3] = -1
    model.fit(data, epochs=2)
    session = session_of(model, tmp_path)
    assert [(port.name, port.type[7:-1], port.shape) for port in session.get_inputs() + session.get_outputs()] == [
        ("x", "float", ["rows", 4]),
        ("extra", "float", ["rows", 2]),
        ("kind", "int64", ["rows"]),
        ("on", "float", ["rows"]),
        ("p", "float", ["rows", 2]),
        ("guess", "int64", ["rows"]),
        ("time", "float", ["rows", 2]),
    ]
    assert_same(run_session(session, data), model.predict(data))
    found = module_of(model, tmp_path)["predict"](data)
    assert_same(found, model.predict(data))
    assert found["p"].dtype == dtype


def test_a_loop_does_not_grow_with_its_rounds(build_reference, tmp_path):
    source = (EXAMPLES / "dbm.nn").read_text() + "output more = infer(dbm(v = ink), steps = 300).h1\n"
    model = build_reference(source, consts=small_consts(source))
    data = random_data(model.inputs, rows=5)
    model.fit(data, epochs=1)
    assert_same(run_session(session_of(model, tmp_path), data), model.predict(data))
    assert len(onnx.load(tmp_path / "model.onnx").graph.node) < 50


def test_the_runtime_fuses_each_layer_of_an_mlp(build_reference, tmp_path):
    model = build_reference((EXAMPLES / "mlp.nn").read_text())
    session_of(model, tmp_path, optimized_path=tmp_path / "optimized.onnx")
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert {tensor.name for tensor in graph.initializer} >= set(model.params)
    operators = [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]
    assert operators == ["Div", "FusedGemm", "FusedGemm", "Gemm", "Softmax"]


def test_a_tables_labels_come_out_and_its_encoding_is_kept(tmp_path):
    model, table = backpass.load(EXAMPLES / "penguins.nn", "numpy"), EXAMPLES / "data/penguins.csv"
    model.fit(table, epochs=2)
    session = session_of(model, tmp_path)
    assert_same(run_session(session, model.arrays(table)), model.predict(table))
    kept = json.loads(session.get_modelmeta().custom_metadata_map["table"])
    assert kept["scores"] == {"p": ["Adelie", "Chinstrap", "Gentoo"]}
    assert kept["inputs"]["x"]["fields"][0]["categories"] == ["Biscoe", "Dream", "Torgersen"]


def test_names_that_collide_and_a_model_with_no_input(build_reference, tmp_path):
    model = build_reference("input μ: real[2]\nparam W: real[2] = 3\noutput μ\noutput W\noutput constant = W * μ + 1")
    found = run_session(session_of(model, tmp_path), {"μ": [[1, 2]]})
    assert {name: array.tolist() for name, array in found.items()} == {
        "μ/output": [[1, 2]],
        "W": [[3, 3]],
        "constant": [[4, 7]],
    }
    assert run_session(session_of(model, tmp_path, "W"), {})["W"].tolist() == [[3, 3]]


def test_what_onnx_cannot_hold_is_refused(build_reference, tmp_path):
    path = tmp_path / "model.onnx"
    model = build_reference(
        "input x: real\nparam w: real = 1e100\nz ~ normal(x, 1)\noutput z\noutput m = w * x", dtype="float64"
    )
    with pytest.raises(backpass.Error, match=r"draws in 'z' \(line 3\); leave that out with --only m,"):
        model.export(path)
    with pytest.raises(backpass.Error, match="'w' is too large for the float32"):
        model.export(path, ["m"])
    assert not path.exists()
