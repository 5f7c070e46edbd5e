"""ONNX Runtime on a CPU, with a graph of Gemm nodes and all its optimisations."""

import os

import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.contenders import Ready, Setup
from benchmarks.contenders.predict import Predict, block_choices, in_blocks
from benchmarks.contenders.weights import initial_weights
from benchmarks.network_cases import Mlp
from benchmarks.predict_cases import PredictCase
from benchmarks.processes import core_count


def prepare(setup: Setup) -> Ready:
    return Ready(onnxruntime.__version__, "cpu", False)


def choices(case: PredictCase, setup: Setup) -> dict[str, list]:
    """It packs the weights itself, so their layout is no choice."""
    return block_choices(case)


def serialised(network: Mlp) -> bytes:
    nodes, x, last = [], "x", len(network.widths) - 1
    for depth in range(1, last + 1):
        nodes.append(helper.make_node("Gemm", [x, f"a{depth}.W", f"a{depth}.b"], [f"a{depth}"]))
        operation, x = ("Relu", f"h{depth}") if depth < last else ("Softmax", "p")
        nodes.append(helper.make_node(operation, [f"a{depth}"], [x]))
    ends = {"x": network.widths[0], "p": network.widths[-1]}
    inputs, outputs = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["rows", n])] for name, n in ends.items()
    )
    weights = [numpy_helper.from_array(w, name) for name, w in initial_weights(network, False).items()]
    graph = helper.make_graph(nodes, "network", inputs, outputs, weights)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def predictor(network: Mlp, setup: Setup, block: int | None) -> Predict:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if os.environ.get("OMP_NUM_THREADS") == "1" else core_count()
    session = onnxruntime.InferenceSession(serialised(network), options, ["CPUExecutionProvider"])
    return in_blocks(lambda x: session.run(["p"], {"x": x})[0], block)
