"""Reads an `energy`, and the built-ins that ask questions of one."""

from functools import partial

from backpass.compiler.diagnostics import Mistake, Span
from backpass.compiler.elaborate import builtins, checks
from backpass.compiler.elaborate.calls import match_arguments
from backpass.compiler.elaborate.missing import UnitPresence
from backpass.compiler.elaborate.scans import Scans
from backpass.compiler.elaborate.scope import Argument, Arguments, Builtin, Clamped, Closure, Namespace, Record
from backpass.compiler.energy.samplable import check_samplable
from backpass.compiler.ir import elementwise as ew
from backpass.compiler.ir.energy import Group, Query
from backpass.compiler.ir.leaves import TRAINING, Blank, Input, Uniform, constant
from backpass.compiler.ir.movement import broadcast, reshape
from backpass.compiler.ir.node import BINARY, REAL, Node, stamp, topological
from backpass.compiler.ir.program import EnergyModel
from backpass.compiler.ir.reductions import reduce
from backpass.compiler.syntax import tree

DEFAULTS = {"k": 1, "steps": 10}
OPTIONS = {"infer": ["steps"], "free_energy": ["steps"]} | {what: ["k", "steps"] for what in ("gibbs", "cd", "pcd")}
MOST = {"k": 10**6, "steps": 1000}


class Energies(Scans):
    def __init__(self) -> None:
        super().__init__()
        self.unit_presence = UnitPresence(self.program.optional)
        self.frame.scope.values |= {what: Builtin(what, partial(self._query, what)) for what in OPTIONS}

    def define_energy(self, block: tree.Energy) -> None:
        name = block.name.text
        groups = [Group(name, unit.text, *self.declared_type(declared)) for unit, declared in block.units]
        units = [self._unit(group, unit.span) for group, (unit, _) in zip(groups, block.units, strict=True)]
        function = tree.Function(block.span, block.name, False, [(unit, None) for unit, _ in block.units], block.body)
        self.check_function(function)
        closure = Closure(function, self.frame.scope, self.frame.namespace)
        result = self.inline(closure, (list(units), {}), block.name.span, Namespace(self.frame.namespace, name))
        with self.at(block.body[-1].span):
            graph = stamp(checks.scalar(result, "an energy", "; use sum"), result.origin)
            for group in groups:
                check_samplable(graph, group)
        varying = (
            node for node in topological([graph], operands=_stored_values) if isinstance(node.op, Input | Uniform)
        )
        model = self.program.energies[name] = EnergyModel(name, groups, graph, block.name.span, next(varying, None))
        self.bind(block.name, Builtin(name, partial(_clamp, model)), "energy")

    def _unit(self, group: Group, span: Span) -> Node:
        leaf = group.leaf()
        leaf.name = group.name
        value = reduce("argmax", leaf, [leaf.rank - 1]) if group.kind.classes else leaf
        with self.at(span):
            checks.checked_shape(leaf.shape)
        return stamp(value, self.origin(span))

    def _query(self, what: str, arguments: Arguments) -> Argument:
        given = match_arguments(what, ["model", *OPTIONS[what]], ["model"], arguments)
        subject = given.pop("model")
        if not isinstance(subject, Clamped):
            raise Mistake(f"{what} takes an energy with some of its groups clamped, as in {what}(rbm(v = x))")
        options = DEFAULTS | {name: _count(name, value) for name, value in given.items()}
        model, clamped = subject.model, tuple(subject.values)
        if what == "pcd" and model.per_example:
            raise model.refusal("pcd's chains outlive a batch")
        if what in ("cd", "pcd") and not clamped:
            raise Mistake(
                f"{what} needs data to compare the model with, as in {what}({model.name}({model.groups[0].name} = x))"
            )
        found = {group: self.unit_presence.of_clamp(value) for group, value in subject.values.items()}
        masks = {group: _by_unit(group, flags) for group, flags in found.items() if flags}
        is_chain = "k" in OPTIONS[what]
        if is_chain and self.scans:
            raise Mistake(f"{what} runs a chain of its own, and cannot stand in a scan; write its draws out with '~'")
        sites = [next(self.sites) for _ in range(Query.sites(model.groups) * is_chain)]

        def ask(member: Group | None) -> Node:
            op = Query(
                what,
                tuple(model.groups),
                clamped,
                options["steps"],
                options["k"] * is_chain,
                min(sites, default=0),
                member,
                tuple(masks),
            )
            shape = () if member is None else member.declared if is_chain else member.shape
            operands = (model.graph, *subject.values.values(), *masks.values())
            return Node(op, operands, shape, member.kind if member and is_chain else REAL)

        if what == "gibbs":
            return Record(what, {group.name: ask(group) for group in model.groups})
        if what == "infer":
            return Record(what, {group.name: ask(group) for group in model.groups if group not in clamped})
        return ask(None)


def _by_unit(group: Group, flags: Node) -> Node:
    """A class unit is missing if any of its probabilities is."""
    if not group.kind.classes:
        return flags
    return broadcast(reshape(reduce("min", flags, [flags.rank - 1]), (*group.declared, 1)), group.shape)


def _stored_values(node: Node) -> tuple[Node, ...]:
    """A state is shared by all examples, whatever its `:=` read."""
    is_update = node.op is ew.where and isinstance(node.args[0].op, Blank) and node.args[0].op != TRAINING
    return node.args[2:] if is_update else node.args


def _count(name: str, value: Argument) -> int:
    if not isinstance(value, Node):
        raise Mistake(f"'{name}' must be a number")
    number = checks.integer(value, f"'{name}'", 1)
    if number > MOST[name]:
        raise Mistake(f"'{name}' may be at most {MOST[name]:,}")
    return number


def _clamp(model: EnergyModel, arguments: Arguments) -> Clamped:
    given = match_arguments(model.name, [group.name for group in model.groups], [], arguments)
    return Clamped(model, {group: _value(group, given[group.name]) for group in model.groups if group.name in given})


def _value(group: Group, value: Argument) -> Node:
    """A class unit takes a class, or a vector of probabilities."""
    if not isinstance(value, Node):
        raise Mistake(f"'{group.name}' must be clamped to a value")
    if group.kind.classes and value.shape != group.shape:
        if not (value.kind.classes or value.kind == BINARY or value.fixed):
            raise checks.mismatch(f"'{group.name}' is {group.kind}, but is clamped to {value.type_text}", value)
        value = builtins.onehot(
            broadcast(checks.filling(value, group.declared, f"'{group.name}'"), group.declared),
            constant(group.kind.classes),
        )
    elif value.shape != group.shape and value.size > 1:
        raise checks.mismatch(
            f"'{group.name}' has the shape {list(group.shape)}, but is clamped to {list(value.shape)}", value
        )
    return value if value.shape == group.shape else broadcast(reshape(value, ()), group.shape)
