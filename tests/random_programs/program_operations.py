"""The operations of random programs. Each returns a new value, or None if the operands it drew do not suit it."""

import math

import numpy as np
import torch

UNARY = {
    "-{0}": torch.neg,
    "tanh({0})": torch.tanh,
    "sin({0})": torch.sin,
    "cos({0})": torch.cos,
    "exp({0} / 2)": lambda a: (a / 2).exp(),
    "expm1({0} / 2)": lambda a: (a / 2).expm1(),
    "sigmoid({0})": torch.sigmoid,
    "softplus({0})": lambda a: a.exp().log1p(),
    "log({0}^2 + 0.5)": lambda a: (a * a + 0.5).log(),
    "log1p({0} * {0})": lambda a: (a * a).log1p(),
    "sqrt({0}**2 + 0.5)": lambda a: (a * a + 0.5).sqrt(),
    "({0} / 2)^3": lambda a: (a / 2) ** 3,
    "({0}^2 + 1)^-1.5": lambda a: (a * a + 1) ** -1.5,
    "1.5^{0}": lambda a: 1.5**a,
    "log(sigmoid({0}))": lambda a: a.sigmoid().log(),
    "log(1 - 1 / (1 + exp(-{0})))": lambda a: (-a).sigmoid().log(),
    "log(1 + exp({0}))": lambda a: a.exp().log1p(),
    "gelu({0})": lambda a: torch.nn.functional.gelu(a, approximate="tanh"),
    "erf({0})": torch.erf,
    "silu({0})": lambda a: a * a.sigmoid(),
    "{0} * stop_gradient({0})": lambda a: a * a.detach(),
}
BINARY = {
    "{0} + {1}": torch.add,
    "{0} - {1}": torch.sub,
    "{0} * {1}": torch.mul,
    "{0} / ({1}^2 + 1)": lambda a, b: a / (b * b + 1),
    "({0}^2 + 0.5)^tanh({1})": lambda a, b: (a * a + 0.5) ** b.tanh(),
}
KINKED = {
    "abs({0} - {1})": lambda a, b: (a - b).abs(),
    "relu({0} - {1})": lambda a, b: (a - b).relu(),
    "leaky_relu({0} - {1})": lambda a, b: torch.where(a > b, a - b, 0.01 * (a - b)),
    "elu({0} - {1})": lambda a, b: torch.where(a > b, a - b, (a - b).expm1()),
    "maximum({0}, {1})": torch.maximum,
    "minimum({0}, {1})": torch.minimum,
    "floor({0} - {1})": lambda a, b: (a - b).floor().detach(),
    "round({0} - {1})": lambda a, b: (a - b).round().detach(),
    "({0} - {1}) // 0.7": lambda a, b: ((a - b) / 0.7).floor().detach(),
    "({0} - {1}) % (-1 - {1}^2)": lambda a, b: a - b + (1 + b * b) * ((a - b) / (-1 - b * b)).floor().detach(),
    "clip({0}, {1} - 1, {1})": lambda a, b: torch.minimum(torch.maximum(a, b - 1), b),
    "where({0} > {1}, sin({0}), {1})": lambda a, b: torch.where(a > b, a.sin(), b),
    "where({1} <= 0.01234, {0}, 0.3)": lambda a, b: torch.where(b <= 0.01234, a, 0.3),
    "({0} < {1}) - ({0} >= {1} + 1)": lambda a, b: (a < b).double() - (a >= b + 1).double(),
    "{0} * ({0} > {1} and not {0} > {1} + 1)": lambda a, b: a * ((a > b) & ~(a > b + 1)),
    "({0} > {1} or {0} < {1} - 1) + {1}": lambda a, b: ((a > b) | (a < b - 1)) + b,
    "(floor({0} - {1}) == 0) * {0} + (floor({1} - {0}) != 1)": lambda a, b: (
        ((a - b).floor() == 0) * a + ((b - a).floor() != 1)
    ),
}


def shifted(g, a):
    c = g.number()
    return g.let(f"{a} + {c}", lambda a: a + c, a)


def unary(g):
    a, (text, function) = g.any(), g.choice(list(UNARY.items()))
    return g.let(text.format(a), function, a)


def binary(g, table=BINARY):
    a, (text, function) = g.any(), g.choice(list(table.items()))
    b = g.broadcastable(a.shape)
    pair = g.random.sample([a, shifted(g, b) if table is KINKED else b], 2)
    return g.let(text.format(*pair), function, *pair)


def kinked(g):
    return binary(g, KINKED)


def reduction(g):
    table = {"sum": torch.sum, "mean": torch.mean, "logsumexp": torch.logsumexp}
    table |= {} if g.smooth else {"max": torch.amax, "min": torch.amin}
    a, (name, function), keep = g.any((1, 2, 3)), g.choice(list(table.items())), g.chance(0.4)
    if g.chance(0.2):
        return g.let(f"{name}({a})", lambda a: function(a.flatten(), 0), a)
    axes = [axis - g.choice((0, a.rank)) for axis in g.random.sample(range(a.rank), min(a.rank, g.choice((1, 1, 2))))]
    text = f"{name}({a}, axis = {axes if axes[1:] else axes[0]}, keepdims = {str(keep).lower()})"
    return g.let(text, lambda a: function(a, axes, keep), a)


def softmax(g):
    a = g.any((1, 2, 3))
    axis = g.random.randrange(-a.rank, a.rank)
    text = g.choice([f"softmax({a}, axis = {axis})", f"exp({a}) / sum(exp({a}), axis = {axis}, keepdims = true)"])
    if g.chance(0.4):
        return g.let(g.choice([f"log({text})", f"log_softmax({a}, {axis})"]), lambda a: a.log_softmax(axis), a)
    return g.let(text, lambda a: a.softmax(axis), a)


def untied(g, a):
    ramp = torch.arange(a.size, dtype=torch.float64).reshape(a.shape) / 81931
    return g.let(f"{a} + reshape(range({a.size}), {list(a.shape)}) / 81931", lambda a: a + ramp, a)


def argmax(g):
    a, keep = untied(g, g.any((1, 2, 3))), g.chance(0.3)
    axis = g.random.randrange(a.rank)
    if g.chance(0.3):
        return g.let(f"argmin({a}) / {a.size}", lambda a: a.argmin().double() / a.numel(), a)
    if g.chance(0.5):
        text = f"argmax({a}, axis = {axis}, keepdims = {int(keep)}) / {a.shape[axis]}"
        return g.let(text, lambda a: a.argmax(axis, keep).double() / a.shape[axis], a)
    positions = torch.arange(a.shape[axis])
    return g.let(f"onehot(argmax({a}, axis = {axis}))", lambda a: (a.argmax(axis)[..., None] == positions).double(), a)


def onehot(g):
    *shape, count = g.shape((1, 2, 3))
    y = g.classes(count, tuple(shape))
    return g.let(f"onehot({y})", lambda y: (y[..., None] == torch.arange(count)).double(), y)


def product(g):
    a, size, rank = g.any((1, 2, 3)), g.choice(g.sizes), g.choice((1, 2, 2, 2, 3))
    stack = g.choice((a.shape[0], 1)) if a.rank == 3 and a.shape[0] > 1 else g.choice((1, 2, 3))
    on_left = g.chance(0.5)
    inner = a.shape[-1] if on_left else a.shape[max(a.rank - 2, 0)]
    shape = (inner,) if rank == 1 else (stack,) * (rank - 2) + ((inner, size) if on_left else (size, inner))
    result = torch.matmul(*[torch.empty(s, device="meta") for s in (a.shape, shape)[:: 1 if on_left else -1]])
    if not g.fits(result.shape):
        return None
    left, right = (a, g.shaped(shape))[:: 1 if on_left else -1]
    return g.let(f"{left} @ {right}", torch.matmul, left, right)


def einsum(g):
    """Letters are shared, repeated within an operand, summed in only one, or of size 1 in some."""
    first = g.any((1, 2, 3))
    sizes = {"m": g.choice(g.sizes), "N": g.choice((2, 3))} | dict(zip("iJk", first.shape, strict=False))
    operands, written = [first], ["iJk"[: first.rank]]
    for _ in range(g.choice((1, 1, 2))):
        letters = "".join(g.random.choices(list(sizes), k=g.choice((1, 2, 2, 3))))
        shape = tuple(1 if letters.count(letter) == 1 and g.chance(0.1) else sizes[letter] for letter in letters)
        if not g.fits(shape):
            return None
        operands.append(g.shaped(shape))
        written.append(letters)
    present = list(dict.fromkeys("".join(written)))
    result = "".join(g.random.sample(present, min(len(present), g.choice((0, 1, 2, 2, 3)))))
    if not g.fits([sizes[letter] for letter in result]) or math.prod(sizes[letter] for letter in present) > 10**6:
        return None
    subscripts = f"{','.join(written)}->{result}"
    # Unscaled, a sum over all of a weight would magnify float32's rounding from step to step.
    scale = math.isqrt(math.prod(sizes[letter] for letter in present if letter not in result))
    text = f'einsum("{subscripts}", {", ".join(map(str, operands))}) / {scale}'
    return g.let(text, lambda *operands: torch.einsum(subscripts, *operands) / scale, *operands)


def cumsum(g):
    a = g.any((1, 2, 3))
    axis = g.random.randrange(-a.rank, a.rank)
    return g.let(f"cumsum({a}, axis = {axis})", lambda a: a.cumsum(axis), a)


def pad(g):
    a = g.any((1, 2, 3))
    widths = [[g.choice((0, 1, 2, 17)) for _ in "ab"] for _ in range(g.random.randint(1, a.rank))]
    last_first = [width for pair in (widths + [[0, 0]] * (a.rank - len(widths)))[::-1] for width in pair]
    border = torch.nn.functional.pad(torch.zeros(a.shape, dtype=torch.float64), last_first, value=1)
    if not g.fits(border.shape):
        return None
    if g.chance(0.6):
        return g.let(f"pad({a}, {widths})", lambda a: torch.nn.functional.pad(a, last_first), a)
    text = f"pad({a}, {widths}, value = {(value := g.shaped(()))})"
    return g.let(text, lambda a, value: torch.nn.functional.pad(a, last_first) + border * value, a, value)


def _sliding(g, lengths):
    """The arguments that follow the size, and each cell's place among all of the lengths, as [*windows, *cells]."""
    dilations = [g.choice((1, 1, 2)) for _ in lengths]
    sizes = [min(g.choice((1, 2, 3, 4)), (length - 1) // d + 1) for length, d in zip(lengths, dilations, strict=True)]
    strides, places = [g.choice((1, 1, 2, 3)) for _ in lengths], torch.arange(math.prod(lengths)).reshape(lengths)
    for axis, (size, stride, dilation) in enumerate(zip(sizes, strides, dilations, strict=True)):
        places = places.unfold(axis, (size - 1) * dilation + 1, stride)[..., ::dilation]
    return f"stride = {strides}, dilation = {dilations}", places


def windows(g):
    """What is done with the windows at once is what back ends look for: a convolution, a pooling, or neither."""
    a = g.any((1, 2, 3))
    axes = g.random.randint(1, min(a.rank, 2))
    steps, places = _sliding(g, a.shape[:axes])
    size, cells = places.shape[axes:], list(range(axes, 2 * axes))
    text = f"windows({a}, {list(size)}, {steps})"

    def slid(a):
        return a.flatten(0, axes - 1)[places]

    use = g.choice(("product", "product", "mean", "max", "other"))
    if use == "mean" or (use == "max" and not g.smooth):
        return g.let(
            f"{use}({text}, axis = {cells})", lambda a: getattr(torch, use.replace("max", "amax"))(slid(a), cells), a
        )
    if use != "product":
        return g.let(f"sum(sin({text}), axis = {cells})", lambda a: slid(a).sin().sum(cells), a)
    rest, own = "cd"[: a.rank - axes], "ij"[:axes] + "uv"[:axes]
    shared = rest[: g.choice((0, 1, 2, 2))]
    kept = rest[g.random.randint(0, len(shared)) :]
    extra = "n" * (axes + len(kept) < 3)
    shape = (*(g.choice((2, 3)) for _ in extra), *size, *a.shape[axes:][: len(shared)])
    if len(shape) > 3 or not g.fits(shape):
        return None
    subscripts = f"{own}{rest},{extra}{own[axes:]}{shared}->{own[:axes]}{extra}{kept}"
    w, scale = g.shaped(shape), math.isqrt(math.prod(shape))
    text = f'einsum("{subscripts}", {text}, {w}) / {scale}'
    return g.let(text, lambda a, w: torch.einsum(subscripts, slid(a), w) / scale, a, w)


def overlap_add(g):
    length = g.choice(g.sizes)
    steps, places = _sliding(g, (length,))
    hot = (places[..., None] == torch.arange(length)).double()
    if not g.fits((length, 3)):
        return None
    if g.chance(0.5):
        a = g.shaped(tuple(places.shape))
        return g.let(f"overlap_add({a}, {length}, {steps})", lambda a: torch.einsum("iu,iut->t", a, hot), a)
    a, w = g.shaped((len(places), 2)), g.shaped((2, places.shape[1], 3))
    text = f'overlap_add(einsum("ic,cun->iun", {a}, {w}), {length}, {steps})'
    return g.let(text, lambda a, w: torch.einsum("ic,cun,iut->tn", a, w, hot), a, w)


def broadcast(g):
    a = g.any((0, 1, 2))
    shape = [g.choice(g.sizes) if size == 1 else size for size in (1, *a.shape)]
    return g.let(f"broadcast({a}, {shape})", lambda a: a.expand(shape), a) if g.fits(shape) else None


def scatter(g):
    a, length = g.any((1, 2, 3)), g.choice(g.sizes)
    axis = g.random.randrange(a.rank)
    if not g.fits((*a.shape[:axis], length, *a.shape[axis + 1 :])):
        return None
    index, args, positions = _index(g, length, (a.shape[axis],))

    def function(a, *read):
        places = (positions(*read)[:, None] == torch.arange(length)).double()
        return (a.movedim(axis, -1) @ places).movedim(-1, axis)

    return g.let(f"scatter({a}, {index}, {length}, axis = {axis})", function, a, *args)


def outer(g):
    a, b = g.any((0, 1, 2)), g.any((1,))
    if not g.fits((a.size, b.size)):
        return None
    return g.let(f"outer({a}, {b})", lambda a, b: a.reshape(-1, 1) * b, a, b)


def transpose(g):
    a = g.any((2, 3))
    order = g.random.sample(range(a.rank), a.rank)
    return g.let(f"transpose({a}, {order})", lambda a: a.permute(order), a)


def reshape(g):
    a, shape = g.any(), []
    for _ in range(g.choice((0, 1, 1, 2))):
        rest = a.size // math.prod(shape)
        shape.append(g.choice([size for size in range(1, rest + 1) if rest % size == 0]))
    return g.let(f"reshape({a}, {[*shape, -1]})" if shape else f"flatten({a})", lambda a: a.reshape(*shape, -1), a)


def _slice(g, length):
    while True:
        start, stop = (g.choice((None, g.random.randrange(-length - 2, length + 3))) for _ in range(2))
        item = slice(start, stop, g.choice((1, 1, 1, -1, 2, 3, -2)))
        if range(length)[item]:
            return f"{start}:{stop}:{item.step}".replace("None", ""), item


def _index(g, length, shape):
    """An index: its text, the values that it reads, and a function of those that gives its positions."""
    kind = g.choice(("constant", "class") if g.smooth else ("constant", "class", "computed", "argmax"))
    if kind == "constant":
        positions = g.arrays.integers(-length, length, shape)
        return str(positions.tolist()), [], lambda: torch.tensor(positions % length)
    if kind == "class":
        y = g.classes(length, shape)
        return y.name, [y], lambda y: y
    if kind == "argmax" and g.fits((*shape, length)):
        a = untied(g, g.shaped((*shape, length)))
        return f"argmax({a}, axis = -1)", [a], lambda a: a.argmax(-1)
    a = shifted(g, g.shaped(shape))
    return f"floor({a} * {length})", [a], lambda a: (a * length).floor().clamp(0, length - 1).long()


def subscript(g):
    """NumPy itself says where the axes go: it indexes each axis's positions, with placeholders for the indices."""
    a, shape = g.any((1, 2, 3)), g.choice(((), (), (1,), (3,), (17,), (2, 3)))
    texts, items, indices = [], [], {}
    for axis in range(g.random.randint(1, a.rank)):
        if g.chance(0.5):
            text, item = _slice(g, a.shape[axis])
        else:
            own = g.choice((shape, shape, ()))
            text, *indices[axis] = _index(g, a.shape[axis], own)
            item = np.arange(math.prod(own)).reshape(own)
        texts.append(text)
        items.append(item)
    extents = [items[axis].size if axis in indices else size for axis, size in enumerate(a.shape)]
    grids = [torch.tensor(np.array(grid[tuple(items)])) for grid in np.indices(extents)]

    def function(a, *read):
        read, flat = list(read), 0
        for axis, grid in enumerate(grids):
            if axis in indices:
                args, positions = indices[axis]
                grid = _gather(positions(*[read.pop(0) for _ in args]), grid)
            flat = flat * a.shape[axis] + grid
        return _gather(a, flat)

    return g.let(f"{a}[{', '.join(texts)}]", function, a, *[arg for args, _ in indices.values() for arg in args])


def _gather(a, positions):
    return a.flatten().gather(0, positions.flatten()).reshape(positions.shape)


def concat(g):
    a = g.any((1, 2, 3))
    axis = g.random.randrange(a.rank)
    lengths = [g.choice((1, 3, a.shape[axis], g.choice(g.sizes))) for _ in range(g.choice((1, 1, 2)))]
    shapes = [(*a.shape[:axis], length, *a.shape[axis + 1 :]) for length in lengths]
    if not all(map(g.fits, shapes)):
        return None
    parts = g.random.sample([a, *map(g.shaped, shapes)], len(shapes) + 1)
    return g.let(f"concat({', '.join(map(str, parts))}, axis = {axis})", lambda *parts: torch.cat(parts, axis), *parts)


def literal(g):
    a = g.any((0, 1, 2))
    b = g.shaped(a.shape)
    if not a.shape:
        return g.let(f"[[{a}, 2], [{b}, {a}]]", lambda a, b: torch.stack([a, a * 0 + 2, b, a]).reshape(2, 2), a, b)
    return g.let(f"[{a}, {b}, {a}]", lambda a, b: torch.stack([a, b, a]), a, b)


def batch_mean(g):
    a = g.any()
    if not a.batched:
        return None
    mean = g.program.batch_mean(a)
    return mean if g.chance(0.5) else g.let(f"{a} - {mean}", torch.sub, a, mean)


def _derivative(g, u, x):
    """The twin replays the lines between x and u as a function of x, and differentiates that."""
    path = []
    for value in g.program.values:
        if any(arg is x or arg in path for arg in value.args):
            path.append(value)
    others = list(dict.fromkeys(arg for value in path for arg in value.args if arg is not x and arg not in path))

    def replay(*tensors):
        found = dict(zip([x, *others], tensors, strict=True))
        for value in path:
            found[value] = value.function(*[found[arg] for arg in value.args])
        return found[u]

    return g.let(f"grad({u}, {x})", torch.func.grad(replay), x, *others)


def grad(g):
    x = shifted(g, g.any())
    outside, g.pool = g.pool, [*g.pool, x]
    inside = [x]
    for _ in range(g.choice((1, 2, 4))):
        value = g.choice([op for op in INSIDE_GRAD if not (g.smooth and op in WITH_JUMPS)])(g)
        if value is not None:
            g.keep(value)
            inside.append(g.pool[-1])
    g.pool = outside
    for order in range(g.choice((1, 1, 2))):
        text = f"mean(sin({x})) + " + " * ".join(f"mean(cos({value}))" for value in inside)
        u = g.let(text, lambda x, *rest: x.sin().mean() + math.prod(a.cos().mean() for a in rest), x, *inside)
        inside = [_derivative(g, u, x)]
        if not order:
            inside = [g.let(f"{inside[0]} * {x.size}", lambda a: a * x.size, inside[0])]
    return inside[0]


def states(g):
    """Two states that swap, or whose updates read each other, in place or not."""
    a = g.any()
    a = g.program.batch_mean(a) if a.batched else a
    s, t = g.state(a.shape), g.state(a.shape)
    old_s, old_t = (g.let(state.name, torch.clone, state) for state in (s, t))
    text, function = "{0}", torch.clone
    if a.rank and g.chance(0.5):
        text, function = "{0}[::-1]", lambda a: a.flip(0)
    elif a.shape == a.shape[::-1] and a.rank == 2:
        text, function = "transpose({0})", torch.t
    mixed = g.let(f"0.5 * {text.format(old_s)} + 0.5 * {a}", lambda s, a: (function(s) + a) / 2, old_s, a)
    new_s = g.program.assign(s.name, old_s, g.choice([old_t, mixed]))
    turned = g.choice([old_s, old_t, new_s, mixed])
    new_t = g.program.assign(t.name, old_t, g.let(text.format(turned), function, turned))
    g.program.outputs += [new_s, new_t]
    first, second = g.choice([old_s, new_s]), g.choice([old_t, new_t])
    return g.let(f"{first} * {a} - {second}", lambda s, a, t: s * a - t, first, a, second)


INSIDE_GRAD = [unary, binary, kinked, reduction, softmax, product, outer, transpose, reshape, subscript, concat]
INSIDE_GRAD += [einsum, cumsum, pad, broadcast, scatter, windows, overlap_add]
OPERATIONS = [
    *INSIDE_GRAD,
    *[unary, binary, binary, reduction, product, product, product, einsum, subscript, subscript],
    *[argmax, onehot, literal, batch_mean, grad, states],
]
WITH_JUMPS = {kinked, argmax}
