"""A whole ONNX model: its ports, its weights and its loops."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, ValueInfoProto, helper

from backpass.compiler.ir.leaves import Counter, Input, Variable
from backpass.compiler.ir.loops import Carried, Final, Iteration, Loop, Loops
from backpass.compiler.ir.node import Node, topological
from backpass.compiler.ir.program import Program, Routine
from backpass.compiler.passes.divisions import through_fmod
from backpass.compiler.passes.rewrite import Rewriter
from backpass.compiler.targets.onnx.graph import INDEX, REAL, ROWS, TRUTH, Graph, Tensor
from backpass.compiler.targets.onnx.rules import apply_rule, row_count
from backpass.compiler.targets.onnx.windows import with_standard_operators

# The oldest set in which every reduction takes its axes alike, and the file format of its time.
OPSET, IR_VERSION = 18, 8
#: The primitives that this module gives a tensor. All others have a rule, or never stand in a prediction.
LEAVES_AND_LOOPS = (Input, Variable, Counter, Carried, Iteration, Final)

Arrays = Mapping[str, NDArray[Any]]


def onnx_model(name: str, program: Program, predict: Routine, values: Arrays, labels: Arrays) -> ModelProto:
    """`values` has each variable, `run/step` and `run/epoch`. `labels` has the label of each class of some outputs."""
    predict = with_standard_operators(predict.rewritten(Rewriter(through_fmod)))
    writer = _Writer(program, predict, values)
    g = writer.graph
    outputs = [writer.output(port, node, labels.get(port)) for port, node in predict.outputs.items()]
    graph = helper.make_graph(g.nodes, name, writer.inputs, outputs, g.initializers)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(graph, producer_name="backpass", ir_version=IR_VERSION, opset_imports=opsets)


def _port(tensor: Tensor, shape: tuple[int, ...] = (), has_rows: bool = False) -> ValueInfoProto:
    return helper.make_tensor_value_info(tensor.name, tensor.type, [*["rows"] * has_rows, *shape])


class _Writer:
    def __init__(self, program: Program, predict: Routine, values: Arrays) -> None:
        self.program, self.values = program, values
        self.graph = g = Graph([*program.inputs, *predict.outputs])
        self.given = {name: Tensor(name, INDEX if node.kind.classes else REAL) for name, node in program.inputs.items()}
        self.inputs = [_port(self.given[name], node.shape, True) for name, node in program.inputs.items()]
        g.counted = next(iter(self.given.values()), None)
        self.weights: dict[str, Tensor] = {}
        loops, finished = Loops(topological(predict.roots)), dict[Carried, Tensor]()
        for node in loops.outer_order(predict.roots):
            if isinstance(node.op, Final):
                if (slot := node.op.slots[0]) not in finished:
                    finished |= self._loop(loops.loops[slot.loop])
                g.tensors[node] = finished[slot]
            else:
                self._visit(node)

    def output(self, name: str, node: Node, labels: NDArray[Any] | None) -> ValueInfoProto:
        g = self.graph
        g.hint = name
        tensor = g.each_row(g.cast(g.tensors[node], INDEX if self.program.outputs[name].kind.classes else REAL), node)
        if labels is not None:
            tensor = g.add("Gather", g.stored(f"{name}/labels", labels), tensor)
        port = Tensor(f"{name}/output" if name in self.given else name, tensor.type)  # a name stands for one tensor
        g.nodes.append(helper.make_node("Identity", [tensor.name], [port.name]))
        return _port(port, node.shape, True)

    def _visit(self, node: Node) -> None:
        g = self.graph
        g.hint = node.name or ""
        match node.op:
            case Input(key):
                g.tensors[node] = self._input(key)
            case Variable(name):
                if name not in self.weights:
                    self.weights[name] = g.stored(name, np.asarray(self.values[name], np.float32))
                g.tensors[node] = self.weights[name]
            case Counter(name):
                g.tensors[node] = row_count(g) if name == "rows" else g.literal(self.values[f"run/{name}"])
            case _:
                g.tensors[node] = apply_rule(g, node)

    def _input(self, key: str) -> Tensor:
        """A missing cell of an optional input comes as NaN, or as the class -1, and reads as 0."""
        g, (name, _, flags) = self.graph, key.partition("/")
        given = self.given[name]
        if name not in self.program.optional:
            return g.add("Equal", given, given, gives=TRUTH) if flags else given
        is_class = given.type == INDEX
        missing = (
            g.add("Less", given, g.literal(0, INDEX), gives=TRUTH) if is_class else g.add("IsNaN", given, gives=TRUTH)
        )
        return (
            g.add("Not", missing)
            if flags
            else g.add("Where", missing, g.literal(0, given.type), given, gives=given.type)
        )

    def _loop(self, loop: Loop) -> dict[Carried, Tensor]:
        g, slots = self.graph, list(loop.first)

        def carried(slot: Carried, node: Node) -> Tensor:
            return g.each_row(g.real(node), node) if slot.per_example else g.real(node)

        def ports(tensors: Mapping[Carried, Tensor]) -> list[ValueInfoProto]:
            return [_port(tensors[slot], loop.following[slot].shape, slot.per_example) for slot in slots]

        first = [carried(slot, loop.first[slot]) for slot in slots]
        before, after, last = (
            {slot: Tensor(g.fresh(f"{slot.name}/{when}")) for slot in slots} for when in ("before", "after", "last")
        )
        number, going, goes_on = (
            Tensor(g.fresh("loop/round"), INDEX),
            *(Tensor(g.fresh("loop/on"), TRUTH) for _ in "io"),
        )
        with g.inner() as nodes:
            for node in loop.body:
                if isinstance(node.op, Carried):
                    g.tensors[node] = before[node.op]
                elif isinstance(node.op, Iteration):
                    g.tensors[node] = g.add("Expand", number, g.sizes((ROWS,)))
                else:
                    self._visit(node)
            copies = [(going, goes_on), *((carried(slot, loop.following[slot]), after[slot]) for slot in slots)]
            nodes += [helper.make_node("Identity", [source.name], [copy.name]) for source, copy in copies]
        body = helper.make_graph(
            nodes, g.fresh("loop/body"), [_port(number), _port(going), *ports(before)], [_port(goes_on), *ports(after)]
        )
        operands = [g.literal(loop.rounds, INDEX).name, "", *(tensor.name for tensor in first)]
        g.nodes.append(helper.make_node("Loop", operands, [tensor.name for tensor in last.values()], body=body))
        return last
