"""Gives a loop its memory: a place for each value that it carries, and a record of each that it yields."""

from backpass.compiler.ir.loops import Loops, Result, Yielded
from backpass.compiler.ir.node import Node
from backpass.compiler.passes.rewrite import Rule
from backpass.compiler.targets.opencl.lowering.primitives import Copy, Record, copy


def loops_in_memory(results: list[Node]) -> Rule:
    around = {loop.rounds: tuple(each.rounds for each in loop.nest[:-1]) for loop in Loops(results).at_any_depth}
    numbers: dict[Node, int] = {}

    def rule(node: Node) -> Node | None:
        if not isinstance(op := node.op, Result) or getattr(node.args[-1].op, "within", None) == (op.rounds,):
            return None
        ops = [Copy(slot, within=within) for within in (around[op.rounds], (op.rounds,)) for slot in op.slots]
        if isinstance(op, Yielded):
            record = Record(op.rounds, numbers.setdefault(node.args[-1], len(numbers)), node.batched)
            ops.append(Copy(record, within=(op.rounds,)))
        return node.with_args(map(copy, node.args, ops))

    return rule
