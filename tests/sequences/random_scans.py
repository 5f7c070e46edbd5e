"""Random nests of scans, in the form that `scanned_models.py` can write out with `for`."""

import random

# {0} and {1} are vectors of 4.
FORMULAS = [
    "tanh(W @ {0} + {1})",
    "sigmoid({0}) * {1}",
    "sin({0} - {1} * b)",
    "softmax({0} + {1})",
    "concat({0}[2:], {1}[:2])",
    "{0}[::-1] / 2 + mean({1})",
    "where({0} > 0.123, {0}, {1} / 2)",
    "tanh(transpose(W) @ {0}) + E[argmax({1} + b)]",
    "cumsum({0}) / 4 + {1}[1] / 4",
    "{0} + tanh(W @ {1})",
    "stop_gradient({0})",
    "{0}",
    "b",
]
# An array of three places, and the vector that one of them gives.
ARRAYS = [("xs[:3]", "U @ {}"), ("words[2:]", "E[{}]"), ("range(3)", "b * {}"), ("E[:3]", "{}"), ("xs[0]", "b + {}")]


def random_scans(seed):
    """Statements that leave their value in `y`."""
    choose, lines = random.Random(seed), []

    def assigned(name, values):
        lines.append(f"{name} = {choose.choice(FORMULAS).format(*choose.choices(values, k=2))}")
        return name

    def scan(depth, values):
        """Gives a vector that is made of the scan's results."""
        key = len(lines)
        carried = [assigned(f"c{key}_{n}", values) for n in range(choose.randint(0, 3))]
        array, use = choose.choice(ARRAYS)
        lines.extend([f"scan i{key} in {array} {{", f"v{key} = {use.format(f'i{key}')}"])
        inside = [*values[-2:], *carried, f"v{key}"]
        for number in range(choose.randint(1, 5)):
            if depth < 2 and choose.random() < 0.2:
                inside.append(scan(depth + 1, inside))
            inside.append(assigned(choose.choice([*carried, f"t{key}_{number}"]), inside))
        lines.extend([f"yield all{key} = {choose.choice(inside[-3:])}", "}"])
        record = choose.choice([f"all{key}[-1]", f"all{key}[0]", f"[0.5, -0.3, 0.2] @ all{key}"])
        lines.append(f"r{key} = {' + '.join([record, *choose.sample(carried, choose.randint(0, len(carried)))])}")
        return f"r{key}"

    lines.append("start = U @ xs[4]")
    result = scan(0, ["b", "start", scan(0, ["b", "start"])])
    slope = f" + grad(sum({result} * start), start)" * (choose.random() < 0.4)
    return "\n".join(["", *lines, f"y = {result} + start{slope}"])
