"""Splits each metric into means that batches can add up, and arithmetic on those means."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Variable
from backpass.compiler.ir.node import Node, stamp, topological
from backpass.compiler.ir.reductions import BatchMean

PER_BATCH = (
    "this mixes a batch_mean with one example's values, so in training that mean is the minibatch's; "
    "for all rows, write it with means alone, as in batch_mean(x^2) - batch_mean(x)^2"
)


@dataclass
class Reports:
    """A part is averaged over all reported rows. A metric that is no single part is finished from its parts."""

    parts: dict[str, Node] = field(default_factory=dict)
    finished: dict[str, Node] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @staticmethod
    def of(metrics: Mapping[str, Node]) -> "Reports":
        reports = Reports()
        spanning: set[Node] = set()
        for node in topological(metrics.values()):
            if (isinstance(node.op, BatchMean) and node.op.spans_report) or any(arg in spanning for arg in node.args):
                spanning.add(node)
        for name, metric in metrics.items():
            if metric in spanning:
                reports.finished[name] = reports._split(name, metric, spanning)
            else:
                reports.parts[name] = metric
        return reports

    def _split(self, name: str, metric: Node, spanning: set[Node]) -> Node:
        def operands(node: Node) -> tuple[Node, ...]:
            opens = node in spanning and not isinstance(node.op, BatchMean) and (not node.batched or _is_linear(node))
            return node.args if opens else ()

        averaged: dict[Node, Node] = {}
        for node in topological([metric], operands=operands):
            if node.fixed:
                averaged[node] = node
            elif operands(node):
                averaged[node] = node.with_args(averaged[arg] for arg in node.args)
            else:
                if node.batched and node in spanning and node.origin:
                    self.warnings.append(node.origin.span.render("warning", PER_BATCH))
                part = f"{name}/{len(self.parts)}"
                self.parts[part] = node.args[0] if isinstance(node.op, BatchMean) else node
                averaged[node] = stamp(Node(Variable(part), (), node.shape), node.origin)
        return averaged[metric]


def _is_linear(node: Node) -> bool:
    """Whether the mean of a per-example value is the same arithmetic on its operands' means."""
    if node.op is ew.mul:
        return not all(arg.batched for arg in node.args)
    return node.op in (ew.add, ew.sub, ew.neg) or (node.op is ew.div and not node.args[1].batched)
