"""What there is to tell of a model: its means over the data, its energies, each stage's step, and its outputs."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from backpass.compiler.energy.conditionals import Conditional, Energy, depends_on
from backpass.compiler.explain.equations import REPEATABLE, SECTIONS, Equation, Equations, Name, leaf_name, result
from backpass.compiler.explain.readable import Called, for_one_example, reader
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.leaves import Blank, Variable
from backpass.compiler.ir.loops import Result
from backpass.compiler.ir.node import Node, Op, Origin, stamp, topological, users_of
from backpass.compiler.ir.program import EnergyModel, Kept, Program
from backpass.compiler.ir.reductions import batch_mean
from backpass.compiler.ir.tables import AliasTable
from backpass.compiler.passes.differentiate import differentiate
from backpass.compiler.passes.rewrite import substitute_all
from backpass.compiler.routines.assemble import Derived
from backpass.compiler.routines.forward import Forward, watched_values
from backpass.compiler.routines.training import Training

ENERGY_TERMS = 32  # so that each conditional can be read by itself
TITLES = {"forward": "Forward pass", "backward": "Backward pass", "update": "Update"}
NOTES = {
    "forward": "For one example. Training lowers the mean of the loss over a batch.",
    "backward": "Gradients of that example's loss, back to the parameters.",
    "update": "Once for each batch. A prime marks a value after the step.",
}


@dataclass
class Section:
    title: str
    note: str
    equations: list[Equation]


@dataclass
class Chapter:
    title: str
    names: dict[Node, Name]
    sections: list[Section]
    is_stage: bool = False


def chapters(derived: Derived) -> list[Chapter]:
    program = derived.program
    forward = Forward(program, watched_values(program), {})
    found = [
        _preparation(program, forward),
        *(_energy(model, forward) for model in program.energies.values()),
        *(_stage(routines.training, program) for routines in derived.stages),
        _prediction(program, forward),
    ]
    return [chapter for chapter in found if any(section.equations for section in chapter.sections)]


def _plain_chapter(
    title: str, note: str, results: Iterable[tuple[Name, Node]], repeatable: int = REPEATABLE
) -> Chapter:
    equations = Equations(_results(results), repeatable=repeatable)
    return Chapter(title, equations.names, [Section("", note, equations.list)])


def _results(values: Iterable[tuple[Name, Node]]) -> dict[Node, Name]:
    """A value that is known by another name keeps it, and the result is one more equation."""
    results: dict[Node, Name] = {}
    for name, value in values:
        if leaf_name(value) == str(name):
            continue
        is_free = value.args and value not in results and (value.name in (None, name.word) or name.arguments)
        results[value if is_free and not isinstance(value.op, Result) else result(value)] = name
    return results


def _variables(roots: Iterable[Node]) -> dict[str, Node]:
    return {node.op.name: node for node in topological(roots) if isinstance(node.op, Variable)}


def _preparation(program: Program, forward: Forward) -> Chapter:
    """Each result stands for its variable in those after it."""
    read = reader()
    values = {name: Node(Called("data_mean"), (node,), node.shape) for name, node in program.data_means.items()}
    values |= {name: kept.initial for name, kept in program.kept.items() if isinstance(kept.initial.op, AliasTable)}
    leaves = _variables(program.roots)
    known: dict[Op, Node] = {}
    for name, value in values.items():
        if leaf := leaves.get(name):
            operands = tuple(substitute_all([read(forward(value.args[0]))], known))
            # A table is shown as the probabilities that it was made from.
            op, shape = (
                (ew.identity, operands[0].shape) if isinstance(value.op, AliasTable) else (value.op, value.shape)
            )
            known[leaf.op] = Node(op, operands, shape, name=leaf.name, origin=leaf.origin)
    results = ((Name(node.name or ""), node) for node in known.values())
    return _plain_chapter("Before training", "Computed once, from all the training rows.", results)


def _energy(model: EnergyModel, forward: Forward) -> Chapter:
    energy, read = Energy(model.groups, forward(model.graph)), reader()
    results = [(Name("E", arguments=_listed(group.name for group in model.groups)), read(energy.graph))]
    for group, known in energy.conditionals.items():
        given = [o.name for o in model.groups if any(depends_on(n, [o]) for n in (known.field, known.precision))]
        event: tuple[Name | str, ...] = (
            Name(group.name),
            *[" = 1"] * (group.kind.name == "binary"),
            *[" | "] * bool(given),
        )
        value = read(stamp(_distribution(known), Origin(model.span, "forward", 0)))
        value.origin = Origin(model.span, "forward", float("inf"))
        results.append((Name("p", arguments=event + _listed(given)), value))
    note = "A state's probability is proportional to exp(-E). A group's units are independent, given the rest."
    one_hot = " A class unit stands for its one-hot vector." * any(group.kind.classes for group in model.groups)
    chapter = _plain_chapter(f"Energy {model.name}", note + one_hot, results, ENERGY_TERMS)
    lines = [model.span.line, model.graph.origin.span.line] if model.graph.origin else []
    for equation in chapter.sections[0].equations:
        equation.lines += [line for line in lines if line not in equation.lines]
    return chapter


def _listed(words: Iterable[str]) -> tuple[Name | str, ...]:
    return tuple(part for word in words for part in (", ", Name(word)))[1:]


def _distribution(known: Conditional) -> Node:
    mean = known.mean()
    if known.precision is None:
        return mean
    return Node(Called("normal"), (mean, ew.div(1, ew.sqrt(known.precision))), mean.shape)


def _prediction(program: Program, forward: Forward) -> Chapter:
    read = reader()
    ports = [*program.outputs.items(), *((n, m) for n, m in program.metrics.items() if n not in program.outputs)]
    results = [(Name(name), read(forward(node))) for name, node in ports]
    return _plain_chapter("Outputs and metrics", "For one example, outside training.", results)


def _stage(training: Training, program: Program) -> Chapter:
    stage, forward, read = training.stage, training.forward, reader()
    # A stable form skips some of the user's values, such as p in log(p[y]), which the backward pass then needs.
    for node in topological([stage.objective]):
        if node.name:
            read(forward(node))
    loss = read(training.loss)
    # Asked for the gradient by every value, the pass gives the step's own backward graph and what each part of it is.
    by_value = differentiate(training.loss, topological([training.loss]))
    means = {kept: read(by_value[forward(kept.leaf)]) for kept in training.gradients}
    each, users = for_one_example(means.values()), users_of(topological([training.loss]))
    gradients = {kept: result(each.get(mean, mean)) for kept, mean in means.items()}
    for kept, node in gradients.items():
        if use := next((user.origin for user in users[forward(kept.leaf)]), None):
            node.origin = Origin(use.span, "backward", node.origin.rank if node.origin else 0)
    slopes = _slopes(by_value, read, each)

    blanks = {kept: Node(Blank(kept.name), (), kept.leaf.shape) for kept in gradients}
    cut = _replaced(training.writes, {training.gradients[kept]: blank for kept, blank in blanks.items()})
    writes = {name: read(node) for name, node in cut.items()}
    likewise = _drop_repeated_updates(writes, training)
    given = {blank.op: batch_mean(gradients[kept]) for kept, blank in blanks.items()}
    writes = dict(zip(writes, substitute_all(list(writes.values()), given), strict=True))

    words = {name: leaf_name(leaf) for name, leaf in _variables(training.writes.values()).items()}
    new = [(Name(words.get(name) or name.rpartition("/")[2], is_new=True), node) for name, node in writes.items()]
    results = _results([(Name("loss"), loss), *new])
    results |= {node: Name(kept.name, is_gradient=True) for kept, node in gradients.items()}
    equations = Equations(results, _sections(results, loss), slopes)
    notes = NOTES | {"update": " ".join([NOTES["update"], *likewise])}
    title = f"Stage {stage.name}" if len(program.stages) > 1 else "Training"
    return Chapter(title, equations.names, list(_split(equations.list, notes)), is_stage=True)


def _slopes(
    by_value: Mapping[Node, Node], read: Callable[[Node], Node], each: Mapping[Node, Node]
) -> dict[Node, list[Node]]:
    """The printed values that each printed gradient is by. Where -(-x) has become x, only x's own is the whole."""
    gradients: dict[Node, Node] = {}
    for value, gradient in by_value.items():
        if value.args and value.op is not ew.stop_gradient:
            gradients.setdefault(read(value), read(gradient))
    slopes: dict[Node, list[Node]] = {}
    for value, gradient in reversed(gradients.items()):
        for form in (gradient, each.get(gradient, gradient)):
            slopes.setdefault(form, []).append(value)
    return slopes


def _replaced(roots: Mapping[str, Node], new: dict[Node, Node]) -> dict[str, Node]:
    for node in topological(roots.values(), skip=set(new)):
        if any(arg in new for arg in node.args):
            new[node] = node.with_args(new.get(arg, arg) for arg in node.args)
    return {name: new.get(root, root) for name, root in roots.items()}


def _drop_repeated_updates(writes: dict[str, Node], training: Training) -> list[str]:
    """Keeps the first of the updates that differ only in their parameter, and says which others it stands for."""
    owned = {
        kept: [
            name for name in (kept.name, *(s.name for s in training.stage.optimizers[kept].states)) if name in writes
        ]
        for kept in training.gradients
    }
    parts = {kept: topological(writes[name] for name in names) for kept, names in owned.items()}
    readers = Counter(node for nodes in parts.values() for node in nodes)
    alike: dict[Hashable, list[Kept]] = {}
    for kept, nodes in parts.items():
        roles: dict[Op, int] = {Variable(name): role for role, name in enumerate(owned[kept])} | {Blank(kept.name): -1}
        own = {node: n for n, node in enumerate(node for node in nodes if node.op in roles or readers[node] == 1)}
        form = [(roles.get(node.op, node.op), *(own.get(arg, arg) for arg in node.args)) for node in own]
        alike.setdefault((*form, *(own.get(writes[name], name) for name in owned[kept])), []).append(kept)
    notes = []
    for first, *others in alike.values():
        for name in (name for kept in others for name in owned[kept]):
            del writes[name]
        if others:
            notes.append(f"Updated in the same way as {first.name}: {', '.join(kept.name for kept in others)}.")
    return notes


def _sections(results: Mapping[Node, Name], loss: Node) -> dict[Node, str]:
    backward = topological(node for node, name in results.items() if name.is_gradient)
    reused = (node for node in backward if node.origin and node.origin.section == "forward" and node not in results)
    forward = topological([loss, *reused, *(node for node, name in results.items() if name == Name("loss"))])
    parts = zip((forward, backward, topological(results)), SECTIONS, strict=True)
    return {node: section for nodes, section in reversed(list(parts)) for node in nodes}


def _split(equations: Sequence[Equation], notes: Mapping[str, str]) -> Iterator[Section]:
    latest = 0
    for equation in equations:
        latest = max(latest, SECTIONS.index(equation.section))
        equation.section = SECTIONS[latest]
    for section, part in groupby(equations, lambda equation: equation.section):
        yield Section(TITLES[section], notes[section], list(part))
