"""Random programs, exported as ONNX, give PyTorch's predictions in ONNX Runtime."""

import pytest
from program_generator import random_program
from test_random_programs import seeds
from twin_comparison import assert_close
from twin_program import Twin


@pytest.mark.parametrize("seed", seeds(12, 60))
def test_onnx_runtime_agrees_with_torch(build_reference, in_onnx_runtime, seed):
    program = random_program(2000 + seed, rows=[1, 7, 17][seed % 3], smooth=True)
    print(source := program.source("sgd(lr = 0.1)", 1))
    model = build_reference(source.partition("train {")[0])
    model.set_params(program.params)
    found, expected = in_onnx_runtime(model, program.data), Twin(program).predict()
    assert list(found) == list(expected)
    assert_close("predict", found, expected, "float32")
