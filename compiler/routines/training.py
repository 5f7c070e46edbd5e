"""Makes a stage into one graph: forward pass, backward pass, and the optimizer's update."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce as fold

from backpass.compiler.diagnostics import Mistake
from backpass.compiler.energy.queries import Chains
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Query
from backpass.compiler.ir.leaves import TRAINING, Blank, Input, constant
from backpass.compiler.ir.node import BINARY, Node, Op, Origin, stamp, topological
from backpass.compiler.ir.program import Kept, Layer, Program, Stage, inputs_of
from backpass.compiler.ir.reductions import JointNorm, batch_mean, reduce
from backpass.compiler.passes.differentiate import differentiate
from backpass.compiler.passes.rewrite import substitute
from backpass.compiler.routines.forward import Forward


@dataclass
class Training:
    stage: Stage
    forward: Forward
    loss: Node
    gradients: dict[Kept, Node]
    writes: dict[str, Node]
    optimizer_states: list[Kept]
    first_chains: dict[str, Node]


def derive_training(program: Program, stage: Stage, watched: dict[Node, Op]) -> Training:
    return _derived(program, stage, watched, _frozen(program, stage, stage.optimizers))


def _frozen(program: Program, stage: Stage, trained: Iterable[Kept]) -> set[Layer]:
    changed = {*trained, *(kept for kept, _ in stage.afterwards)}
    return {layer for layer in program.layers if changed.isdisjoint(layer.parameters)}


def _derived(program: Program, stage: Stage, watched: dict[Node, Op], frozen: set[Layer]) -> Training:
    queries = (node.op for node in topological([stage.objective]) if isinstance(node.op, Query))
    chains = Chains(stage.name, stage.batch, sorted(query.site for query in queries if query.what == "pcd"))
    forward = Forward(program, watched, _switches(program, stage, frozen), chains)
    loss = forward(stage.objective)
    leaves = {kept: forward(kept.leaf) for kept in program.parameters if kept in stage.optimizers}
    by_leaf = differentiate(loss, list(leaves.values()))
    trained = [kept for kept, leaf in leaves.items() if leaf in by_leaf]
    if not trained:
        blocked = (
            "has a gradient for no parameter; comparisons, argmax, rounding, 0/1 draws and stop_gradient pass none"
        )
        raise Mistake(f"the objective {blocked if leaves else 'depends on no parameter'}", stage.span)
    if unreached := _frozen(program, stage, trained) - frozen:  # by any gradient, as behind stop_gradient
        return _derived(program, stage, watched, frozen | unreached)
    if stage.l1 or stage.l2:
        loss = penalised(stage, forward, trained)
        by_leaf = differentiate(loss, [leaves[kept] for kept in trained])
    loss.name = loss.name or "loss"
    gradients = {kept: by_leaf[leaves[kept]] for kept in trained}
    for kept, gradient in gradients.items():
        gradient.name = gradient.name or f"d_{kept.name}"
    states = [state for kept in trained for state in stage.optimizers[kept].states]
    first, advanced = ({name: forward(node) for name, node in part.items()} for part in (chains.first, chains.advanced))
    return Training(
        stage, forward, loss, gradients, _writes(program, stage, forward, gradients) | advanced, states, first
    )


def _switches(program: Program, stage: Stage, frozen: set[Layer]) -> dict[Blank, Node]:
    """Which `:=`s act in this stage's steps, and which calls see `training` as 0."""
    on = constant(1, BINARY)
    switches = {TRAINING: on} | {blank: on for optimizer in stage.optimizers.values() for blank in optimizer.switches}
    reached, inputs = set(topological([stage.objective])), set(inputs_of(stage.objective))
    for update in program.updates:
        if reached.intersection(update.results):
            switches[update.switch] = on
        elif not update.results:
            extra = [name for name in inputs_of(update.value) if name in program.inputs and name not in inputs]
            given = [Node(Input(f"{name}/given"), (), ()) for name in extra if name not in program.optional]
            switches[update.switch] = fold(ew.mul, (ew.gt(batch_mean(flag), 0) for flag in given), on)
    for layer in frozen:
        switches |= dict.fromkeys(layer.switches, on)
        for update in layer.updates:
            switches.pop(update.switch, None)
    return switches


def penalised(stage: Stage, forward: Forward, trained: list[Kept]) -> Node:
    """The objective, with `l1` and `l2`."""
    loss = forward(stage.objective)
    weights = [forward(kept.leaf) for kept in trained if kept.leaf.rank >= 2]
    for amount, size in ((stage.l1, ew.absolute), (stage.l2, lambda w: ew.power(w, 2))):
        if amount and weights:
            penalty = fold(ew.add, (reduce("sum", size(weight)) for weight in weights))
            loss = stamp(ew.add(loss, ew.mul(ew.stop_gradient(forward(amount)), penalty)), amount.origin)
    return loss


def _clipped(gradients: dict[Kept, Node], bound: Node, source: Origin | None) -> dict[Kept, Node]:
    norm = Node(JointNorm(), (bound, *gradients.values()), ())
    share = ew.div(bound, norm)
    # A share too small for a real would stop training without a word.
    scale = ew.where(ew.gt(norm, bound), ew.where(ew.gt(share, ew.sub(ew.sign(bound), 1)), share, math.nan), 1)
    norm.name, scale.name = "gradient_norm", "clip_scale"
    origin = source and Origin(source.span, "update", 0)
    return {kept: stamp(ew.mul(g, scale), origin) for kept, g in gradients.items()}


def _writes(program: Program, stage: Stage, forward: Forward, gradients: dict[Kept, Node]) -> dict[str, Node]:
    new: dict[Kept, Node] = {kept: forward(kept.latest) for kept in program.kept.values() if kept.latest.args}
    if stage.clip:
        gradients = _clipped(gradients, forward(stage.clip), stage.clip.origin)
    for kept, gradient in gradients.items():
        optimizer = stage.optimizers[kept]
        given = {optimizer.gradient: gradient}
        new |= {state: substitute(forward(state.latest), given) for state in optimizer.states}
        new[kept] = substitute(forward(optimizer.weight), given)
        new[kept].name = new[kept].name or kept.leaf.name
    changed: set[Kept] = set(gradients)
    for kept, value in stage.afterwards:
        # What the right side reads of a state already includes that state's earlier `:=`s.
        new[kept] = substitute(forward(value), {other.leaf.op: new[other] for other in changed})
        changed.add(kept)
    return {kept.name: value for kept, value in new.items() if value.op != kept.leaf.op}
