"""Sets a model's score beside that of always guessing the mean, or the commonest label."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from backpass.runtime.core.order import kept_and_held
from backpass.runtime.core.run import Run
from backpass.runtime.tables.encoding import Encoding

MOST_VALUES = 2**22  # are scored, so that the cost does not grow with the table


def comparisons(
    run: Run, encoding: Encoding, arrays: Mapping[str, Any], valid: Mapping[str, Any] | None, share: Any
) -> Iterator[str]:
    """A line for each column that the model predicts: one that no output reads, and that some output stands for."""
    if encoding.is_series:  # whose mean is no rival worth naming
        return
    holdout = float(run.spec.stages[-1].holdout if share is None else share)
    read = {key.partition("/")[0] for key in run.spec.predict.reads} if run.spec.predict else set()
    targets = {name: each for name, each in encoding.inputs.items() if each.single and name not in read}
    scored, outputs = valid or arrays, None
    for name, each in targets.items():
        if not (read and name in scored and (output := _output_for(run, encoding, name, len(targets) == 1))):
            continue
        if outputs is None:
            count, step = len(scored[name]), 1 + sum(one.width for one in encoding.fields)
            held = kept_and_held(count, holdout, run.count("seed"))[1][:] if holdout and not valid else range(count)
            rows = np.asarray(held[:: len(held) * step // MOST_VALUES + 1])
            outputs = run.predict({key: np.asarray(scored[key][rows]) for key in read if key in scored})
        truth, guess = np.asarray(scored[name][rows], float).ravel(), each.fields[0].fill
        known = truth >= 0 if each.mapping else truth == truth
        if output not in outputs or not known.any():
            continue
        truth, found = truth[known], outputs[output][known]
        where = f"on {len(truth):,} {'validation' if valid else 'held-out' if holdout else 'training'} rows"
        if each.mapping:
            hits, label = (
                (found.argmax(axis=1) if found.ndim > 1 else found) == truth,
                encoding.labels[each.mapping][int(guess)],
            )
            yield f"{where}: accuracy {hits.mean():.1%}; always guessing {label!r} gets {np.mean(truth == guess):.1%}"
        else:
            error, plain = (np.sqrt(np.mean((truth - values) ** 2)) for values in (found, guess))
            yield f"{where}: rmse {error:.6g}; always guessing the mean gets {plain:.6g}"


def _output_for(run: Run, encoding: Encoding, target: str, is_only: bool) -> str | None:
    each = encoding.inputs[target]
    if each.kind == "class":
        return next((name for name, its in (encoding.outputs | encoding.scores).items() if its == each.mapping), None)
    scalars = [name for name, port in run.spec.outputs.items() if port.kind == "real" and not port.shape]
    named = [name for name in scalars if name in (each.fields[0].column, "prediction" * is_only)]
    return (named or scalars)[0] if each.kind == "real" and (named or (is_only and len(scalars) == 1)) else None
