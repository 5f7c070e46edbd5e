"""Works out a formula of the language as it is written, with so many digits that nothing overflows or cancels."""

import mpmath
import numpy as np

STEP = mpmath.mpf(2) ** -120


def _lifted(function):
    return lambda *args: np.frompyfunc(function, len(args), 1)(*args)


exp, log, sqrt, tanh = map(_lifted, (mpmath.exp, mpmath.log, mpmath.sqrt, mpmath.tanh))
xlogy = _lifted(lambda x, y: x * mpmath.log(y) if x else x)


def _softmax(a, axis=-1):
    return exp(a) / np.sum(exp(a), axis=axis, keepdims=True)


FUNCTIONS = {
    **{name: getattr(np, name) for name in ["sum", "mean", "max", "abs", "where", "reshape", "transpose", "clip"]},
    "exp": exp,
    "log": log,
    "sqrt": sqrt,
    "tanh": tanh,
    "xlogy": xlogy,
    "softmax": _softmax,
    "true": True,
    "expm1": lambda a: exp(a) - 1,
    "log1p": lambda a: log(1 + a),
    "sigmoid": lambda a: 1 / (1 + exp(-a)),
    "softplus": lambda a: log(1 + exp(a)),
    "logsumexp": lambda a, **axes: log(np.sum(exp(a), **axes)),
    "concat": lambda *parts: np.hstack(parts),
    "norm": lambda x: sqrt(np.sum(x**2)),
    "elu": lambda x: np.where(x > 0, x, exp(x) - 1),
    "binary_cross_entropy": lambda p, t: -np.sum(xlogy(t, p) + xlogy(1 - np.array(t), 1 - p)),
}


def value_and_slopes(text, values):
    """The formula's value; the gradient of its sum by `a`; and the gradient of that gradient's first element."""
    code = compile(text.replace("^", "**"), text, "eval")
    with mpmath.workdps(120 + int(np.abs(values["a"]).max())):
        exact = {name: _lifted(mpmath.mpf)(np.array(value, float)) for name, value in values.items()}
        steps = [STEP * unit for unit in np.eye(len(exact["a"]), dtype=int)]

        def at(a):
            return eval(code, FUNCTIONS | exact | {"a": a})

        def slope(a, step):
            return (np.sum(at(a + step)) - np.sum(at(a - step))) / (2 * STEP)

        a = exact["a"]
        second = [(slope(a + step, steps[0]) - slope(a - step, steps[0])) / (2 * STEP) for step in steps]
        return [np.array(part, float) for part in (at(a), [slope(a, step) for step in steps], second)]
