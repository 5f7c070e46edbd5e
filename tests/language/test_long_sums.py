"""A float32 sum is within 1e-5 at any length. Equal terms are the hardest, since their roundings go the same way."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

TERM = np.float32(285.1)
GRADIENTS = """
input x: real[3]
input wide: real[70]
input word: class(2)
param w: real[3] = 0
param W: real[3, 70] = 0
param V: real[70, 70] = 0
param E: real[2, 3] = 0
param s: real = 0
output centre = batch_mean(x)
metric spread = abs(x[0] - batch_mean(x[0]) / 2)
train { minimize w @ x + x @ W @ wide + wide @ (V @ wide) + E[word] @ x + s * x[0] }
"""


@pytest.mark.parametrize("rows", [5_000, 200_000])
def test_sums_over_the_rows(build, rows):
    wide = np.float32(np.arange(70) % 3 == 0) * np.float32(1.7)  # mostly zeros, which a kernel may skip
    data = {"x": np.full((rows, 3), TERM), "wide": np.tile(wide, (rows, 1)), "word": np.ones(rows, int)}
    model = build(GRADIENTS)
    expected = {"w": TERM, "W": np.outer([TERM] * 3, wide), "V": np.outer(wide, wide), "s": TERM}
    expected["E"] = [[0] * 3, [TERM] * 3]
    for name, gradient in model.gradients(data).items():
        assert_allclose(gradient, expected[name], rtol=1e-5, err_msg=name)
    assert_allclose(model.predict(data)["centre"], TERM, rtol=1e-5)
    assert model.evaluate(data)["spread"] == pytest.approx(TERM / 2, rel=1e-5)


def check_sums_along_an_axis(build, predict, length, rows=2):
    total = float(TERM) * length
    cases = {
        "mean(x, axis = 0)": TERM,
        "sum(x)": 2 * total,
        "sum(transpose(x), axis = 1)": total,
        "ones @ x": total,
        "ones @ x[:, 0]": total,
        "transpose(x) @ (x / x)": total,
        "W @ x[:, 1]": total,
        "logsumexp(x / 100, axis = 0) - x[0] / 100": np.log(length),
        "softmax(log(x) * (reshape(range(n), [n, 1]) > 0), axis = 0)[1]": TERM / (1 + total - TERM),
        "grad(sum(pair[index] * x[:, 0]), pair)[1]": total,
        "cumsum(x, axis = 0)[:, 1] / range(1, n + 1)": TERM,
        "cumsum(x)[-1]": 2 * total,
        "grad(cumsum(ones) @ x[:, 0], ones)[0]": total,
        "scatter(x, index, 2)[1]": total,
        'einsum("ij,ij->j", x, x / x)': total,
        "W[0] @ x[:, 1]": total,
        "w @ x[:, 1]": total,
        "(W * w) @ x[:, 1]": total,
        "(W @ (w * 285.1)) * ones[0]": total,
        "log_softmax(log(x[:, 0]) * (range(n) > 0))[1]": np.log(TERM / (1 + total - TERM)),
        "softmax(log(x[:, 0]) * (range(n) == 0) / 9)[1]": 1 / (length - 1 + float(TERM) ** (1 / 9)),
    }
    source = f"const n = {length}\ninput x: real[n, 2]\ninput ones: real[n]\ninput index: class(2)[n]\n"
    source += "input pair: real[2]\nparam W: real[17, n] = 1\nparam w: real[n] = 1\n"
    model = build(source + "\n".join(f"output v{number} = {text}" for number, text in enumerate(cases)))
    ones, x = np.ones((rows, length), np.float32), np.full((rows, length, 2), TERM)
    found = predict(model, {"x": x, "ones": ones, "index": ones, "pair": np.eye(rows, 2)})
    for number, (text, expected) in enumerate(cases.items()):
        assert_allclose(found[f"v{number}"], expected, rtol=1e-5, err_msg=text)


@pytest.mark.parametrize("length", [1_000, 9_999, 300_001])
def test_sums_along_an_axis(build, length):
    check_sums_along_an_axis(build, lambda model, data: model.predict(data), length)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("length", [512, 2_048, 16_384, 300_001])
def test_sums_in_an_onnx_file(build_reference, in_onnx_runtime, length, rows):
    check_sums_along_an_axis(build_reference, in_onnx_runtime, length, rows)


def test_a_mean_over_many_rows_in_an_onnx_file(build_reference, in_onnx_runtime):
    model = build_reference("input x: real[3]\noutput a = batch_mean(x)\noutput b = batch_mean(outer(x, x / x))")
    for found in in_onnx_runtime(model, {"x": np.full((200_000, 3), TERM)}).values():
        assert_allclose(found, TERM, rtol=1e-5)


def test_a_wide_dense_layer_stays_float32_in_an_onnx_file(build_reference, tmp_path):
    source = "input x: real[8192]\noutput p = softmax(dense(x, 3))\noutput q = abs(p.W) @ x"
    build_reference(source).export(tmp_path / "model.onnx")
    assert "Cast" not in {node.op_type for node in onnx.load(tmp_path / "model.onnx").graph.node}


@pytest.mark.parametrize("optimizer", ["sgd(lr = 1)", "recording()"])
def test_a_step_on_one_large_batch(build, optimizer):
    model = build(f"""
        input x: real
        input word: class(1000)
        param E: real[1000, 2] = 0
        param w: real = 0
        def recording(w, g) {{ return w - g * (1 + abs(w)) }}
        train {{
          minimize (sum(E[word]) + w) * x
          optimizer = {optimizer}
          batch = 100000
          epochs = 1
        }}""")
    model.fit({"x": np.full(100_000, TERM), "word": np.full(100_000, 7)})
    assert_allclose([*model.params["E"][7], model.params["w"]], -TERM, rtol=1e-5)
    assert np.count_nonzero(model.params["E"]) == 2


def test_an_infinite_term_gives_an_infinite_sum(build):
    x = np.ones((1, 40_000, 2), np.float32)
    x[0, 5, 0] = 0
    found = build("input x: real[40000, 2]\noutput total = sum(1 / x, axis = 0)").predict({"x": x})
    assert found["total"].tolist() == [[np.inf, 40_000]]
