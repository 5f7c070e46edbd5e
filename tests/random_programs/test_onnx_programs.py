"""Random programs, exported as ONNX, give PyTorch's predictions in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from program_generator import random_program
from test_random_programs import seeds
from twin_comparison import assert_close
from twin_program import Twin


@pytest.mark.parametrize("seed", seeds(12, 60))
def test_onnx_runtime_agrees_with_torch(build_reference, tmp_path, seed):
    program = random_program(2000 + seed, rows=[1, 7, 17][seed % 3], smooth=True)
    print(source := program.source("sgd(lr = 0.1)", 1))
    model = build_reference(source.partition("train {")[0])
    model.set_params(program.params)
    model.export(path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    arrays = {name: a.astype(np.float32) if a.dtype.kind == "f" else a for name, a in program.data.items()}
    found = session.run(None, {port.name: arrays[port.name] for port in session.get_inputs()})
    names = [port.name for port in session.get_outputs()]
    expected = Twin(program).predict()
    assert names == list(expected)
    assert_close("predict", dict(zip(names, found, strict=True)), expected, "float32")
