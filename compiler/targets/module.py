"""Writes the Python module around a back end's code: host functions, and the description that the loop reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backpass.compiler.ir.movement import View
from backpass.compiler.ir.node import REAL, Node, topological
from backpass.compiler.ir.program import Program, Routine, inputs_of, variables_of
from backpass.compiler.routines.assemble import Derived, StageRoutines
from backpass.compiler.targets.embedding import runtime_for
from backpass.compiler.targets.numpy.functions import Function, write_function
from backpass.compiler.templating import literal, render

# Where generated code finds the names that it does not define.
CORE = ("backpass.base.functions", "backpass.runtime.core.clock", "backpass.runtime.core.spec")
FOR_NUMPY = (*CORE, "backpass.runtime.core.module", "backpass.runtime.ranks.rows")


@dataclass
class BackEndCode:
    """Defines, under each batch routine's name, what the back end's engine runs."""

    module: str  # the runtime's class that offers `fit` and the rest
    runtime: Sequence[str]
    requirements: str
    functions: Sequence[Function] = ()
    text: str = ""
    notes: Sequence[str] = ()


def numpy_code(derived: Derived, split: Sequence[str] = ()) -> BackEndCode:
    """The routines that are `split` run on one rank's part of each batch."""
    classes = [name for name, node in derived.program.inputs.items() if node.kind.classes]
    functions = [write_function(routine, classes) for routine in derived.batch_routines]
    text = "".join(f"{name} = on_own_rows({name})\n\n\n" for name in split)
    return BackEndCode("Module", FOR_NUMPY, "It needs only NumPy.", functions, text)


def write_module(derived: Derived, code: BackEndCode, filename: str, dtype: str, standalone: bool) -> str:
    host_functions = [write_function(routine, ()) for routine in derived.host_routines]
    model_code = render("functions.py.j2", host_functions=host_functions, batch_functions=code.functions)
    spec_code = write_spec(derived, code.module)
    imports, runtime = runtime_for(f"real = np\n{model_code}{code.text}{spec_code}", code.runtime, embed=standalone)
    return render(
        "module.py.j2",
        filename=filename,
        requirements=code.requirements,
        notes=code.notes,
        imports=imports,
        dtype=dtype,
        model_code=model_code,
        runtime=runtime,
        routines=code.text,
        spec_code=spec_code,
    )


def write_spec(derived: Derived, module: str = "") -> str:
    """With a module's class, it ends with the functions that train the model."""
    return render(
        "spec.py.j2",
        routines=[_routine(routine, derived) for routine in derived.batch_routines],
        model=_model(derived),
        stages=[_stage(stage) for stage in derived.stages],
        module=module,
    )


def _variable(routine: Routine) -> str:
    return f"{routine.name}_routine"


def _declared(inputs: Sequence[str], program: Program) -> list[str]:
    return [name for name in inputs if name in program.inputs]


def _routine(routine: Routine, derived: Derived) -> dict[str, object]:
    program, from_data = derived.program, {*derived.program.data_means, *derived.initial_from_data.writes}
    results = {} if routine is derived.gradients else routine.outputs | routine.means
    return {
        "variable": _variable(routine),
        "code": routine.name,
        "reads": inputs_of(*routine.roots),
        "needs": {name: _declared(inputs_of(node), program) for name, node in results.items()},
        "whole_batch": routine.whole_batch,
        "row_elements": sum(
            node.size for node in topological(routine.roots) if node.batched and not isinstance(node.op, View)
        ),
        "data_means": [name for name in variables_of(*routine.roots) if name in from_data],
    }


def _ports(nodes: Mapping[str, Node], optional: set[str]) -> str:
    def port(name: str, node: Node) -> str:
        extras = f", classes={node.kind.classes}" * bool(node.kind.classes) + ", optional=True" * (name in optional)
        return f"{literal(name)}: Port({literal(node.kind.name)}, {node.shape}{extras})"

    return "{" + ", ".join(port(name, node) for name, node in nodes.items()) + "}"


def _shapes(nodes: Mapping[str, Node]) -> str:
    return literal({name: node.shape for name, node in nodes.items()})


def _model(derived: Derived) -> dict[str, str]:
    program = derived.program
    followers = list({name: None for stage in derived.stages for name in stage.retake.writes})
    host = {"initial": derived.initial, "initial_from_data": derived.initial_from_data, "finish": derived.finish}
    batch = {"predict": derived.predict, "evaluate": derived.evaluate, "gradients": derived.gradients}
    batch["check_clamps"] = derived.check_clamps
    means = {name: node for routine in derived.data_means for name, node in routine.means.items()}
    optional = {
        "metrics": literal(list(program.metrics)),
        "followers": literal(followers),
        "precisions": literal(
            [f"'{g.name}' in '{g.energy}'" for e in program.energies.values() for g in e.groups if g.kind == REAL]
        ),
        "clamps": literal(derived.clamps),
        "from_data": _shapes(means | derived.initial_from_data.writes),
        "data_means": f"[{', '.join(map(_variable, derived.data_means))}]",
    }
    return {
        "inputs": _ports(program.inputs, program.optional),
        "outputs": _ports(program.outputs, set()),
        "parameters": literal({kept.name: kept.leaf.shape for kept in program.parameters}),
        "kept_elements": str(sum(kept.leaf.size for kept in program.kept.values())),
        **{name: code for name, code in optional.items() if code not in ("[]", "{}")},
        **{name: routine.name for name, routine in host.items() if routine.roots},
        **{name: _variable(routine) for name, routine in batch.items() if routine.roots},
    }


def _inputs(keys: Sequence[str]) -> list[str]:
    """An input's flags stand for it."""
    return list(dict.fromkeys(key.partition("/")[0] for key in keys))


def _stage(routines: StageRoutines) -> dict[str, object]:
    stage, optimizer, needs = routines.training.stage, routines.optimizer_state, _inputs(routines.needs)
    fields = {
        "name": literal(stage.name),
        "step": _variable(routines.step),
        "evaluate": _variable(routines.evaluate),
        "needs": literal(needs),
        "weights": literal([name for name in routines.step.writes if "/" not in name]),
        "batch": stage.batch,
        "epochs": stage.epochs,
        "shuffle": bool(stage.shuffle),
    }
    fields |= {name: value for name in ("steps", "holdout", "patience") if (value := getattr(stage, name))}
    if stage.refusal:
        fields["refusal"] = literal(stage.refusal.split("\n"))
    if not stage.measures_fit:
        fields["measures_fit"] = False
    if further := [name for name in _inputs(inputs_of(*routines.step.writes.values())) if name not in needs]:
        fields["state_reads"] = literal(further)
    if optimizer.writes:
        fields |= {"optimizer_state": optimizer.name, "optimizer_keeps": _shapes(optimizer.writes)}
    if routines.first_chains.outputs:
        fields |= {"first_chains": _variable(routines.first_chains), "chains": _shapes(routines.first_chains.outputs)}
    return fields | ({"retake": routines.retake.name} if routines.retake.writes else {})
