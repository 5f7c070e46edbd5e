"""Exported windows give PyTorch's values, as the operators that runtimes are fast at."""

import runpy
from collections import Counter

import numpy as np
import onnx
import onnxruntime
import pytest
from image_cases import KNOWN_TRAPS, assert_same, in_pytorch, prepared, random_cases
from numpy.testing import assert_allclose

RNG = np.random.default_rng(0)
NETWORK = """
input x: real[12, 12, 3]
def layer(x, n, stride = 1) { return batch_norm(conv2d(x, n, stride = stride, padding = 1), axis = -1) }
h = max_pool2d(relu(layer(x, 8)), 3, stride = 2, padding = 1)
h = relu(layer(relu(layer(h, 8)), 8) + h)
h = avg_pool2d(relu(conv2d(h, 8, padding = 1, groups = 8)), 3, stride = 2, padding = 1)
output y = avg_pool2d(conv_transpose2d(h, 2, 4, stride = 2, padding = 1))
"""


def operators(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


@pytest.mark.parametrize("cases", [KNOWN_TRAPS, random_cases(3, 40)], ids=["traps", "random"])
def test_layers_in_onnx_runtime(cases, build_reference, in_onnx_runtime, tmp_path):
    model, data = prepared(build_reference, cases)
    assert_same(cases, in_onnx_runtime(model, data), in_pytorch(cases, model.params, data)[0])
    found, layers = operators(tmp_path / "model.onnx"), Counter(case.call.partition("(")[0][:-2] for case in cases)
    standard = {"conv": "Conv", "conv_transpose": "ConvTranspose", "max_pool": "MaxPool", "avg_pool": "AveragePool"}
    assert {layer: found[name] for layer, name in standard.items()} == {layer: layers[layer] for layer in standard}
    assert not found.keys() & {"Pad", "Gather", "Slice", "Concat"}


@pytest.mark.parametrize(
    ("formula", "operator"),
    [
        ('einsum("abrsc,csrn->nba", windows(pad(x, [[2, 0], [0, 1]]), [3, 2], [1, 2], [2, 1]), W)', "Conv"),
        ('einsum("uv,ijuvc->ijc", W[0, :, :, 0], windows(x, [2, 3]))', "Conv"),
        ('einsum("ijuvc,cuv->ijc", windows(pad(x, [[4, 4]], 1), [2, 3]), W[:, :, :, 0])', "Conv"),
        ('einsum("iuwc,cun->iwn", windows(x, 2), W[:, :, 0])', "Conv"),
        ('einsum("ijkuvw,uvwn->ijkn", windows(x, [4, 2, 3]), W)', "Conv"),
        ("windows(x[:, 0, 0], 4) @ W[:, 0, 0, 0]", "Conv"),
        (
            'grad(sum(sin(einsum("ijuvc,cuvn->ijn", windows(pad(x, [[1, 1]]), [2, 3], 2, [3, 1]), W))), x)',
            "ConvTranspose",
        ),
        ("grad(sum(sin(conv2d(x, 6, stride = 3, padding = 1, groups = 2))), x)", "ConvTranspose"),
        ("conv_transpose2d(x, 2, stride = 3, output_padding = 2)[-1:, 7:]", "ConvTranspose"),
        ("max(windows(pad(x, [[1, 1]]), [2, 2], dilation = 2), axis = [2, 3])", "MaxPool"),
        ("sum(windows(pad(x, [[3, 1], [1, 0]]), [2, 2]), axis = [2, 3]) / 3", "AveragePool"),
        ("mean(windows(pad(x, [[1, 1]]), 3), axis = 1)", "AveragePool"),
        ("pad(transpose(x, [1, 2, 0]), [[0, 0], [2, 1]]) + max(windows(x, 2))", "Pad"),
        ("windows(x, [2, 3], [3, 1], [1, 2])", "Gather"),
        ('einsum("ijuvc,uvc->ij", windows(x, [2, 3]), x[:2, :3])', "Gather"),
        ('einsum("iuc,iu->ic", windows(x[:5, 0], 2), W[:, :, 0, 0])', "Gather"),
        ("mean(windows(x, 3, dilation = 2), axis = 1) + max(windows(W, 2))", "Gather"),
        ("grad(sum(max_pool2d(x, 3, 2, 1)^2), x)", "ScatterElements"),
    ],
)
def test_ones_own_use_of_windows(formula, operator, build_reference, in_onnx_runtime, tmp_path):
    model = build_reference(f"input x: real[7, 6, 4]\nparam W: real[4, 2, 3, 5] ~ normal(0, 1)\noutput y = {formula}")
    data = {"x": RNG.normal(-1, 1, (3, 7, 6, 4))}
    assert_allclose(in_onnx_runtime(model, data)["y"], model.predict(data)["y"], rtol=1e-4, atol=1e-4)
    assert operators(tmp_path / "model.onnx")[operator]


def test_onnx_runtime_fuses_each_layer_and_transposes_only_at_the_ends(build_reference, tmp_path):
    model = build_reference(NETWORK)
    model.set_params({name: RNG.normal(0, 0.3, value.shape) for name, value in model.params.items()})
    model.export(tmp_path / "model.onnx")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "optimised.onnx")
    session, x = onnxruntime.InferenceSession(tmp_path / "model.onnx", options), RNG.normal(size=(2, 12, 12, 3))
    assert_allclose(session.run(None, {"x": x.astype("f")})[0], model.predict({"x": x})["y"], rtol=1e-4, atol=1e-5)
    layers = {"FusedConv": 3, "Conv": 1, "MaxPool": 1, "AveragePool": 2, "ConvTranspose": 1}
    assert operators(tmp_path / "optimised.onnx") == layers | {"Transpose": 2, "Add": 2, "Relu": 1}


def test_an_exported_python_file(build_reference, tmp_path):
    model, x = build_reference(NETWORK), RNG.normal(size=(2, 12, 12, 3))
    model.export(path := tmp_path / "network.py")
    assert "import backpass" not in path.read_text() and "from backpass" not in path.read_text()
    assert_allclose(runpy.run_path(path)["predict"]({"x": x})["y"], model.predict({"x": x})["y"], rtol=1e-6)
