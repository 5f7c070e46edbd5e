"""Derives every routine that a module needs from an elaborated program."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from backpass.base.names import WITHOUT_PENALTIES
from backpass.compiler import limits
from backpass.compiler.diagnostics import Mistake
from backpass.compiler.energy.clamps import Clamp, doubtful_clamps, tests_in_passing
from backpass.compiler.ir.energy import Query
from backpass.compiler.ir.leaves import Blank, Counter, Variable
from backpass.compiler.ir.node import GraphTooLarge, Node, Op, building_at_most, topological
from backpass.compiler.ir.program import Kept, Program, Routine, inputs_of, variables_of
from backpass.compiler.ir.reductions import BatchMean, Derivative
from backpass.compiler.passes.rewrite import substitute
from backpass.compiler.routines.forward import Forward, watched_values
from backpass.compiler.routines.reports import Reports
from backpass.compiler.routines.training import Training, derive_training, penalised


@dataclass
class StageRoutines:
    training: Training
    needs: list[str]
    step: Routine
    evaluate: Routine
    optimizer_state: Routine
    retake: Routine
    first_chains: Routine


@dataclass
class Derived:
    """Routines with no batch run on the host, whatever the back end, so both start from the same weights."""

    program: Program
    initial: Routine
    data_means: list[Routine]
    initial_from_data: Routine
    predict: Routine
    evaluate: Routine
    finish: Routine
    gradients: Routine
    stages: list[StageRoutines]
    warnings: list[str] = field(default_factory=list)
    check_clamps: Routine = Routine("", "")
    clamps: dict[str, str] = field(default_factory=dict)  # for each mean that tests one, what to say if it is not 0

    def mapped(self, change: Callable[[Routine], Routine]) -> "Derived":
        changed = {routine.name: change(routine) for routine in (*self.host_routines, *self.batch_routines)}

        def visit(item: Any) -> Any:
            if isinstance(item, Derived | StageRoutines):
                return replace(item, **{name: visit(value) for name, value in vars(item).items()})
            if isinstance(item, list):
                return [visit(part) for part in item]
            return changed.get(item.name, item) if isinstance(item, Routine) else item

        result: Derived = visit(self)
        return result

    @property
    def host_routines(self) -> list[Routine]:
        per_stage = [routine for stage in self.stages for routine in (stage.retake, stage.optimizer_state)]
        return _in_use([self.initial, self.initial_from_data, *per_stage, self.finish])

    @property
    def batch_routines(self) -> list[Routine]:
        per_stage = [routine for stage in self.stages for routine in (stage.first_chains, stage.step, stage.evaluate)]
        return _in_use([*self.data_means, self.check_clamps, *per_stage, self.evaluate, self.predict, self.gradients])


def _in_use(routines: Iterable[Routine]) -> list[Routine]:
    return list({routine.name: routine for routine in routines if routine.roots}.values())


def assemble(program: Program) -> Derived:
    graph = topological(program.roots)
    most = limits.DERIVED_OPERATIONS + limits.DERIVED_PER_OPERATION * len(graph)
    try:
        with building_at_most(most * limits.allowance(program.lenient)):
            return _assemble(program)
    except GraphTooLarge:
        growing = [node.origin.span for node in graph if node.origin and isinstance(node.op, Derivative | Query)]
        places = [*growing[::-1], *(stage.span for stage in program.stages[::-1])]
        places += [node.origin.span for node in graph[::-1] if node.origin]
        raise Mistake(
            f"with its derivatives worked out, the model passes its limit of {most:,} operations; "
            "nest grad less deeply, or use fewer stages",
            places[0],
        ) from None


def _assemble(program: Program) -> Derived:
    watched = watched_values(program)
    forward = Forward(program, watched, {})
    reports = Reports.of(
        {name: metric for name, metric in program.metrics.items() if name != "loss" or not program.stages}
    )
    trainings = [derive_training(program, stage, watched) for stage in program.stages]
    clamps = doubtful_clamps(program)
    steady = {clamp.name: forward(clamp.is_wrong) for clamp in clamps if clamp.is_steady}
    stages = [_stage(program, training, forward, reports, clamps) for training in trainings]
    initial, from_data = _initial_values(program, forward)
    outputs = {name: forward(node) for name, node in program.outputs.items()}
    tests = _mapped(forward, tests_in_passing(clamps, program.metrics.values()))
    trained = {kept for training in trainings for kept in training.gradients}
    return Derived(
        program,
        Routine("initial_state", "The weights and states that a run starts from.", writes=initial),
        _data_means(program, forward),
        Routine("initial_from_data", "The initial values that depend on the data.", writes=from_data),
        Routine("predict_batch", "The outputs for each row.", outputs, whole_batch=_couples_rows(outputs.values())),
        stages[-1].evaluate if stages else _evaluation("evaluate_batch", forward, reports, tests),
        Routine("finish_metrics", "Metrics from their means over all rows.", writes=_mapped(forward, reports.finished)),
        _checked_gradients(trainings[-1], clamps) if trainings else Routine("gradients_batch", ""),
        stages,
        list(dict.fromkeys(program.warnings))
        + (reports.warnings if stages else [])
        + [
            kept.span.render("warning", f"no stage trains '{kept.name}'")
            for kept in program.parameters
            if kept not in trained
        ],
        Routine("check_clamps", "The share of rows that clamp units to no state.").averaging(steady),
        {clamp.name: clamp.message for clamp in clamps},
    )


def _mapped(function: Callable[[Node], Node], nodes: Mapping[str, Node]) -> dict[str, Node]:
    return {name: function(node) for name, node in nodes.items()}


def gradients_routine(training: Training) -> Routine:
    means = {kept.name: gradient for kept, gradient in training.gradients.items()}
    purpose = "The gradient of the mean loss by each trained parameter."
    return Routine("gradients_batch", purpose, means=means, batch=training.stage.batch, whole_batch=True)


def _checked_gradients(training: Training, clamps: list[Clamp]) -> Routine:
    routine, forward, objective = gradients_routine(training), training.forward, training.stage.objective
    name, gradient = next(iter(routine.means.items()))
    return routine.averaging({name: forward.resting_on(objective, gradient)}).averaging(
        _mapped(forward, tests_in_passing(clamps, [objective]))
    )


def _couples_rows(nodes: Iterable[Node]) -> bool:
    return any(isinstance(node.op, BatchMean) or node.op == Counter("rows") for node in topological(nodes))


def _evaluation(name: str, forward: Forward, reports: Reports, loss: dict[str, Node]) -> Routine:
    parts = loss | _mapped(forward, reports.parts)
    purpose = "The loss and the metrics, outside training."
    return Routine(name, purpose, whole_batch=_couples_rows(parts.values())).averaging(parts)


def _stage(
    program: Program, training: Training, forward: Forward, reports: Reports, clamps: list[Clamp]
) -> StageRoutines:
    stage, trained = training.stage, list(training.gradients)
    prefix = f"{stage.name}_" if len(program.stages) > 1 else ""
    tests = tests_in_passing(clamps, [stage.objective, *program.metrics.values()])
    reported = {"loss": training.loss} | _mapped(training.forward, reports.parts | tests)
    purpose = "One step of training: the forward pass, the backward pass and the update."
    step = Routine(f"{prefix}train_step", purpose, writes=training.writes, batch=stage.batch).averaging(reported)
    losses = {"loss": penalised(stage, forward, trained)}
    if stage.l1 or stage.l2:
        losses[WITHOUT_PENALTIES] = forward(stage.objective)
    evaluate = _evaluation(f"{prefix}evaluate_batch", forward, reports, losses | _mapped(forward, tests))
    for state in training.optimizer_states:
        if any(isinstance(node.op, Blank) for node in topological([forward(state.initial)])):
            raise Mistake("an optimizer's state starts before the first gradient, and cannot read it", state.span)
    followers = [kept for kept in trained if any(name in program.kept for name in variables_of(kept.initial))]
    return StageRoutines(
        training,
        inputs_of(training.loss, *(training.writes[kept.name] for kept in trained if kept.name in training.writes)),
        step,
        evaluate,
        Routine(
            f"{prefix}optimizer_state",
            "The optimizer's first state.",
            writes=_in_order(training.optimizer_states, forward),
        ),
        Routine(f"{prefix}retake", "Initial values that read other parameters.", writes=_in_order(followers, forward)),
        Routine(f"{prefix}first_chains", "Where the persistent chains start.", training.first_chains, whole_batch=True),
    )


def _in_order(group: Iterable[Kept], forward: Forward) -> dict[str, Node]:
    """Initial values, each of which sees those before it."""
    values: dict[Op, Node] = {}
    for kept in group:
        values[kept.leaf.op] = substitute(forward(kept.initial), values)
    return {op.name: value for op, value in values.items() if isinstance(op, Variable)}


def _initial_values(program: Program, forward: Forward) -> tuple[dict[str, Node], dict[str, Node]]:
    waiting = set(program.data_means)
    for kept in program.kept.values():
        if waiting.intersection(variables_of(kept.initial)):
            waiting.add(kept.name)
    now, later = ([kept for kept in program.kept.values() if (kept.name in waiting) == late] for late in (False, True))
    return _in_order(now, forward), _in_order(later, forward)


def _data_means(program: Program, forward: Forward) -> list[Routine]:
    """One pass over the data for each depth to which means nest."""
    depths: dict[str, int] = {}
    passes: list[Routine] = []
    for name, node in program.data_means.items():
        depth = depths[name] = max((depths[inner] + 1 for inner in variables_of(node)), default=0)
        if depth == len(passes):
            passes.append(Routine(f"data_means_{depth + 1}", "Means over the training rows."))
        passes[depth] = passes[depth].averaging({name: forward(node)})
    return passes
