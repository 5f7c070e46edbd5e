"""Exports a model, and opens the file as its users would."""

import runpy

import numpy as np
import onnx
import onnxruntime


def session_of(model, folder, only=None, optimized_path=""):
    model.export(path := folder / "model.onnx", only)
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 1, str(optimized_path)
    return onnxruntime.InferenceSession(path, options)


def run_session(session, data):
    types = {"tensor(float)": np.float32, "tensor(int64)": np.int64}
    results = session.run(
        None, {port.name: np.asarray(data[port.name], types[port.type]) for port in session.get_inputs()}
    )
    return {port.name: result for port, result in zip(session.get_outputs(), results, strict=True)}


def module_of(model, folder, only=None):
    model.export(path := folder / "model.py", only)
    return runpy.run_path(str(path))


def assert_same(found, expected, rtol=2e-4, atol=2e-5):
    assert list(found) == list(expected)
    for name, array in expected.items():
        assert found[name].shape == array.shape, name
        if array.dtype.kind == "f":
            np.testing.assert_allclose(found[name], array, rtol, atol, err_msg=name)
        else:
            assert found[name].tolist() == array.tolist(), name
