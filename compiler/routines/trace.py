"""Finds the source line where a training step's values first stop being finite."""

import math
from collections.abc import Mapping
from dataclasses import replace

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.loops import operands
from backpass.compiler.ir.node import BINARY, topological
from backpass.compiler.ir.program import Routine
from backpass.compiler.ir.reductions import reduce
from backpass.compiler.passes.simplify_routine import simplify_routine
from backpass.compiler.routines.assemble import Derived

SECTION_WORDS = {"forward": "the value", "backward": "the gradient", "update": "the update"}


class Trace:
    def __init__(self, derived: Derived, stage: int) -> None:
        step = simplify_routine(derived.stages[stage].step)
        self.results = [step.means["loss"], *step.writes.values()]
        watched = (node for node in topological(self.results) if not node.loops and node.kind != BINARY)
        self.labels = {node: str(number) for number, node in enumerate(watched)}
        flags = {
            label: reduce("max", ew.eq(ew.lt(ew.absolute(node), math.inf), 0)) for node, label in self.labels.items()
        }
        routine = Routine("trace", "For each value, the share of rows where it is not finite.", whole_batch=True)
        nothing = Routine("nothing", "")
        #: Its `gradients` are the flags.
        self.derived = replace(
            derived, gradients=routine.averaging(flags), evaluate=nothing, predict=nothing, stages=[]
        )

    def overflow(self) -> str:
        """For a step whose own values are all finite."""
        origin = self.results[0].origin
        return origin.span.render("note", "this loss grew too large to be summed over the rows") if origin else ""

    def culprit(self, flags: Mapping[str, float]) -> str:
        """Walks back from a bad result, so a NaN in a branch that `where` left alone is not blamed."""
        bad = {node for node, label in self.labels.items() if flags[label]}
        node, blamed = None, [result for result in self.results if result in bad]
        while blamed:
            node = blamed[0]
            suspects = [operand for operand in operands(node) if operand in bad]
            blamed = [each for each in suspects if each.args] or [each for each in suspects if not each.fixed]
        if node is None or node.origin is None:
            return ""
        return node.origin.span.render(
            "note", f"{SECTION_WORDS[node.origin.section]} here was the first to be infinite or NaN"
        )
