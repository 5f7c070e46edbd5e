"""Evaluates what `explain` prints, as a reader with NumPy would: line by line, for one example at a time."""

import ast
import math
import re

import numpy as np

NAME = r"""(?<![\w.])[^\W\d][\w.]*'?(?![\w.'(]| = |[,\w]*(->\w*)?")"""
EQUATION = r"(yield )?(\w+\(.*?\)|[^\s:]+)(?:: [^~]+)? [=~] (.*)"


def _parsed(formula):
    return ast.parse(re.sub(NAME, lambda name: f'value("{name[0]}")', formula).replace("^", "**"), mode="eval").body


def _reduction(function):
    return lambda x, axis=None: function(x, axis=tuple(axis) if isinstance(axis, list) else axis)


def _logsumexp(x, axis=None, keepdims=False):
    return np.logaddexp.reduce(x, axis=tuple(axis) if isinstance(axis, list) else axis, keepdims=keepdims)


def _scatter(parts, index, length, axis=0):
    index, parts = np.clip(index, 0, length - 1).astype(int), np.moveaxis(parts, axis, 0) if axis else np.asarray(parts)
    total = np.zeros((length, *parts.shape[index.ndim :]))
    np.add.at(total, index, parts)
    return np.moveaxis(total, 0, axis)


def _places(counts, size, stride=1, dilation=1):
    grid, steps = np.indices((*counts, *size)), np.broadcast_arrays(stride, dilation, size)[:2]
    return tuple(grid[axis] * s + grid[len(size) + axis] * d for axis, (s, d) in enumerate(zip(*steps, strict=True)))


def _windows(x, size, stride=1, dilation=1):
    size = size.astype(int)
    return x[_places((x.shape[: len(size)] - (size - 1) * dilation - 1) // stride + 1, size, stride, dilation)]


def _overlap_add(parts, size, **steps):
    total, axes = np.zeros((*size.astype(int), *parts.shape[2 * len(size) :])), len(size)
    np.add.at(total, _places(parts.shape[:axes], parts.shape[axes : 2 * axes], **steps), parts)
    return total


def _at(x, index):
    return x[index] if isinstance(index, slice | tuple) else x[np.clip(index, 0, len(x) - 1).astype(int)]


FUNCTIONS = {
    **{name: getattr(np, name) for name in ["exp", "log", "log1p", "sqrt", "abs", "sign", "floor", "sin", "cos"]},
    **{name: getattr(np, name) for name in ["expm1", "tanh", "maximum", "minimum", "where", "outer", "einsum", "clip"]},
    **{name: _reduction(getattr(np, name)) for name in ["sum", "max", "min", "argmax"]},
    "sigmoid": lambda x: np.exp(-np.logaddexp(0, -x)),
    "softplus": lambda x: np.logaddexp(0, x),
    "logsumexp": _logsumexp,
    "log_softmax": lambda x, axis=-1: x - _logsumexp(x, axis, keepdims=True),
    "softmax": lambda x, axis=-1: np.exp(x - _logsumexp(x, axis, keepdims=True)),
    "transpose": lambda x, order=None: np.transpose(x, None if order is None else order.astype(int)),
    "reshape": lambda x, shape: np.reshape(x, shape.astype(int)),
    "broadcast": lambda x, shape: np.broadcast_to(x, shape.astype(int)),
    "identity": np.eye,
    "flatten": np.ravel,
    "concat": lambda *parts, axis=0: np.concatenate(parts, axis),
    "range": np.arange,
    "scatter": _scatter,
    "pad": lambda x, widths, value=0: np.pad(
        1.0 * x, [*widths.astype(int), *[(0, 0)] * (x.ndim - len(widths))], constant_values=value
    ),
    "windows": _windows,
    "overlap_add": _overlap_add,
    "cumsum": np.cumsum,
    "round": np.round,
    "erf": np.vectorize(math.erf),
}


class Reader:
    """`rows` holds each example's values by name. `classes` has the number of classes of those that are one."""

    def __init__(self, rows, classes, clock=None, draws=()):
        self.rows, self.classes, self.clock, self.draws = rows, classes, clock, list(draws)

    def read(self, text):
        lines = [line.partition("#")[0].strip() for line in text.splitlines()]
        draws = dict(zip((n for n, line in enumerate(lines) if " ~ " in line), self.draws, strict=True))
        self._block(lines, draws, 0, 0)
        return self

    def _block(self, lines, draws, position, iteration):
        """Runs up to a `}`, and gives that line's position and what has been yielded."""
        yielded = {}
        while position < len(lines) and (line := lines[position]) != "}":
            if loop := re.fullmatch(r"scan (.*) in (.*) \{", line):
                arrays, records = [self._each(tree) for tree in _parsed(f"[{loop[2]}]").elts], []
                for number in range(count := len(arrays[0][0])):
                    for name, array in zip(loop[1].split(", "), arrays, strict=True):
                        self._assign(name, [each[number] for each in array])
                    end, record = self._block(lines, draws, position + 1, iteration * count + number)
                    records.append(record)
                for name in record:
                    self._assign(name, np.swapaxes([each[name] for each in records], 0, 1))
                position = end
            elif line:
                is_yield, left, right = re.fullmatch(EQUATION, line).groups()
                tree = _parsed(right)
                values = self._draw(tree, draws[position], iteration) if position in draws else self._each(tree)
                self._assign(left, values)
                yielded |= {left: values} if is_yield else {}
            position += 1
        return position, yielded

    def _assign(self, name, values):
        for row, value in zip(self.rows, values, strict=True):
            row[name] = np.asarray(value, float)

    def __getitem__(self, name):
        return np.array([row[name] for row in self.rows])

    def _each(self, tree):
        """A value for each example."""
        match tree:
            case ast.Call(ast.Name("value"), [ast.Constant(name)]):
                return [row[name] if name in row else float(name) for row in self.rows]
            case ast.Call(ast.Name("batch_mean" | "data_mean"), [inner]):
                return [np.mean(self._each(inner), axis=0)] * len(self.rows)
            case ast.Call(ast.Name("onehot"), [index, *length]):
                count = length[0].value if length else self.classes[index.args[0].value]
                return [_at(np.eye(count), value) for value in self._each(index)]
            case ast.Call(ast.Name(function), args, keywords):
                options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in keywords}
                return self._apply(lambda *values: FUNCTIONS[function](*values, **options), args)
            case ast.Subscript(x, ast.Slice() | ast.Tuple() as part):
                return self._apply(lambda value: eval(f"value[{ast.unparse(part).strip('()')}]"), [x])
            case ast.Subscript(x, index):
                return self._apply(_at, [x, index])
            case ast.BinOp(a, op, b) | ast.Compare(a, [op], [b]):
                x, y = ast.Name("x"), ast.Name("y")
                text = ast.unparse(ast.BinOp(x, op, y) if isinstance(tree, ast.BinOp) else ast.Compare(x, [op], [y]))
                return self._apply(eval(f"lambda x, y: np.asarray({text}, float)"), [a, b])
            case ast.UnaryOp(ast.USub(), x):
                return self._apply(np.negative, [x])
            case ast.List(items) if re.search("inf|/", ast.unparse(tree)):
                return self._apply(lambda *values: np.array(values, float), items)
        value = ast.literal_eval(tree)
        return [np.array(value, float) if isinstance(value, list) else value] * len(self.rows)

    def _apply(self, function, operands):
        return [function(*values) for values in zip(*map(self._each, operands), strict=True)]

    def _draw(self, call, node, iteration):
        """The run's own uniform numbers, made into each distribution as the language defines it."""
        distribution, p = call.func.id, np.array(self._each(call.args[0]))
        is_race = distribution == "categorical" and len(node.op.sources) == 1
        shape = (*node.shape, *p.shape[-1:] * is_race)
        u, *others = (
            np.broadcast_to(
                (self.clock.uniform_rows if source.per_example else self.clock.uniform)(
                    source.site, shape, float, iteration
                ),
                (len(self.rows), *shape),
            )
            for source in node.op.sources
        )
        if distribution == "normal":
            return np.sqrt(-2 * np.log(1 - u)) * np.cos(2 * np.pi * others[0])
        if distribution == "bernoulli":
            return [one < chance for one, chance in zip(u, p, strict=True)]
        if is_race:
            return [np.argmax(rates / -np.log(one), axis=-1) for one, rates in zip(u, p, strict=True)]
        if distribution == "categorical":
            slot = (u * p.shape[-1]).astype(int)
            return np.where(others[0] < p[0, 0][slot], slot, p[0, 1][slot])
        return u
