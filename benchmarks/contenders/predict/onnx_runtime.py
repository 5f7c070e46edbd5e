"""ONNX Runtime on a CPU, with a graph like PyTorch's and all its optimisations."""

import os

import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from benchmarks.contenders import Ready, Setup
from benchmarks.contenders.onnx_layers import Layers, Tensor
from benchmarks.contenders.predict import Predict, block_choices, in_blocks
from benchmarks.contenders.weights import initial_weights
from benchmarks.network_cases import Network
from benchmarks.predict_cases import PredictCase
from benchmarks.processes import core_count


def prepare(setup: Setup) -> Ready:
    return Ready(onnxruntime.__version__, "cpu", False)


def choices(case: PredictCase, setup: Setup) -> dict[str, list]:
    """It packs the weights itself, so their layout is no choice."""
    return block_choices(case)


def serialised(network: Network) -> bytes:
    net = Layers(initial_weights(network, outputs_first=False, channels_last=False), network.shape)
    p = net.activate(network.last_activation, network.logits(net, Tensor(net, "x")))
    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", *network.shape])]
    outputs = [helper.make_tensor_value_info(p.name, TensorProto.FLOAT, None)]
    weights = [numpy_helper.from_array(w, name) for name, w in net.weights.items()]
    graph = helper.make_graph(net.nodes, "network", inputs, outputs, weights)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def predictor(network: Network, setup: Setup, block: int | None) -> Predict:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if os.environ.get("OMP_NUM_THREADS") == "1" else core_count()
    session = onnxruntime.InferenceSession(serialised(network), options, ["CPUExecutionProvider"])
    outputs = [session.get_outputs()[0].name]
    return in_blocks(lambda x: session.run(outputs, {"x": x})[0], block)
