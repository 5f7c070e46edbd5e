"""A whole ONNX model: its ports, its weights and its loops."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, ValueInfoProto, helper

from backpass.compiler.ir.leaves import Counter, Input, Variable
from backpass.compiler.ir.loops import Carried, Final, Item, Loop, Loops, Yielded
from backpass.compiler.ir.node import Node, Rounds
from backpass.compiler.ir.program import Program, Routine
from backpass.compiler.passes.divisions import through_fmod
from backpass.compiler.passes.rewrite import Rewriter
from backpass.compiler.targets.onnx.graph import INDEX, REAL, TRUTH, Graph, Tensor
from backpass.compiler.targets.onnx.rules import apply_rule, row_count
from backpass.compiler.targets.onnx.windows import with_standard_operators

# The oldest set in which every reduction takes its axes alike, and the file format of its time.
OPSET, IR_VERSION = 18, 8
#: The primitives that this module gives a tensor. All others have a rule, or never stand in a prediction.
LEAVES_AND_LOOPS = (Input, Variable, Counter, Carried, Item, Final, Yielded)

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
        self.numbers: dict[Rounds, Tensor] = {}
        self._write(Loops(predict.roots))

    def _write(self, graph: Loops) -> None:
        for node in graph:
            if loop := graph.ending_in(node):
                if node not in self.graph.tensors:
                    self._loop(loop)
            elif not isinstance(node.op, Carried):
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
            case Item(rounds):
                g.tensors[node] = g.add("Gather", g.tensors[node.args[0]], self.numbers[rounds], axis=int(node.batched))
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

    def _loop(self, loop: Loop) -> None:
        g, slots = self.graph, list(loop.first)

        def carried(slot: Carried, node: Node) -> Tensor:
            return g.each_row(g.real(node), node) if slot.per_example else g.real(node)

        def ports(tensors: Mapping[Carried, Tensor]) -> list[ValueInfoProto]:
            return [_port(tensors[slot], slot.shape, slot.per_example) for slot in slots]

        first = [carried(slot, loop.first[slot]) for slot in slots]
        before, after, last = (
            {slot: Tensor(g.fresh(f"{slot.name}/{when}")) for slot in slots} for when in ("before", "after", "last")
        )
        number, going, goes_on = (
            Tensor(g.fresh("loop/round"), INDEX),
            *(Tensor(g.fresh("loop/on"), TRUTH) for _ in "io"),
        )
        each_round, records = ([Tensor(g.fresh(f"loop/{what}")) for _ in loop.yields] for what in ("round", "rounds"))
        rounds, values = loop.rounds, [result.args[-1] for result in loop.yields]
        with g.inner() as nodes:
            self.numbers[rounds] = (
                g.add("Sub", g.literal(rounds.count - 1, INDEX), number) if rounds.backwards else number
            )
            g.tensors |= {node: before[node.op] for node in loop.body if isinstance(node.op, Carried)}
            self._write(loop.body)
            copies = [(going, goes_on), *((carried(slot, loop.following[slot]), after[slot]) for slot in slots)]
            copies += zip(map(g.real, values), each_round, strict=True)
            nodes += [helper.make_node("Identity", [source.name], [copy.name]) for source, copy in copies]
        given = [_port(tensor, value.shape, value.batched) for tensor, value in zip(each_round, values, strict=True)]
        taken = [_port(number), _port(going), *ports(before)]
        body = helper.make_graph(nodes, g.fresh("loop/body"), taken, [_port(goes_on), *ports(after), *given])
        operands = [g.literal(rounds.count, INDEX).name, "", *(tensor.name for tensor in first)]
        g.nodes.append(
            helper.make_node("Loop", operands, [each.name for each in (*last.values(), *records)], body=body)
        )
        g.tensors |= {node: last[node.op.slots[0]] for node in loop.results if isinstance(node.op, Final)}
        for node, record in zip(loop.yields, records, strict=True):
            if rounds.backwards:
                record = g.add("Slice", record, *(g.ints([bound]) for bound in (-1, -rounds.count - 1, 0, -1)))
            g.tensors[node] = g.transposed(record, [1, 0, *range(2, node.rank + 1)]) if node.batched else record
