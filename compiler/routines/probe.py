"""The routines that `gradcheck` needs for one stage: its gradients, and the function that they are the gradients of."""

from dataclasses import replace

from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Variable
from backpass.compiler.ir.loops import Carried, Recurrence, Result
from backpass.compiler.ir.node import Node, Op, topological
from backpass.compiler.ir.program import Routine
from backpass.compiler.routines.assemble import Derived, gradients_routine

HELD = "held/"


def _passes_no_gradient(node: Node) -> bool:
    return bool(node.kind.classes) or (isinstance(node.op, ew.Elementwise) and node.op.rule is None)


def _held(op: Op) -> Op:
    """A loop carries a second copy of each value, made from the copies of the parameters."""
    if isinstance(op, Result):
        return replace(op, slots=tuple(replace(slot, name=HELD + slot.name) for slot in op.slots))
    return replace(op, name=HELD + op.name) if isinstance(op, Carried) else op


def probed(derived: Derived, stage: int) -> Derived:
    """`evaluate` becomes the training loss. Whatever passes no gradient reads copies of the parameters, under `held/`,
    so a finite difference neither sees through `stop_gradient` nor jumps across a comparison."""
    training = derived.stages[stage].training
    copies: dict[Op, Op] = {kept.leaf.op: Variable(HELD + kept.name) for kept in training.gradients}
    held: dict[Node, Node] = {}
    moving: dict[Node, Node] = {}
    for node in topological([training.loss]):
        held[node] = replace(node, op=copies.get(node.op) or _held(node.op), args=tuple(held[arg] for arg in node.args))
        moving[node] = held[node] if _passes_no_gradient(node) else node.with_args(moving[arg] for arg in node.args)
        if node.op.ends and moving[node] is not held[node]:
            ours, theirs = Recurrence.of(moving[node]), Recurrence.of(held[node])
            both = Recurrence(ours.rounds, ours.first | theirs.first, ours.following | theirs.following)
            moving[node] = both.remade(moving[node])
    loss = Routine("training_loss", "The loss that a step follows.", whole_batch=True)
    return replace(
        derived, gradients=gradients_routine(training), evaluate=loss.averaging({"loss": moving[training.loss]})
    )
