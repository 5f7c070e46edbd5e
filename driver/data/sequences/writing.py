"""Has a language model go on from a prompt, token by token."""

import math
import unicodedata
from collections.abc import Callable
from numbers import Real

import numpy as np

from backpass.base.errors import DataError, Error
from backpass.base.functions import Array
from backpass.data.declared import tell
from backpass.data.sequences.text import numbered
from backpass.runtime.core.labels import ClassNames
from backpass.runtime.core.spec import ModelSpec
from backpass.runtime.core.tokens import UNKNOWN_WORD, joined


def continued(
    spec: ModelSpec,
    predict: Callable[[dict[str, Array]], dict[str, Array]],
    names: ClassNames,
    prompt: str,
    length: int,
    temperature: float,
    seed: int,
) -> str:
    if not (isinstance(temperature, Real) and 0 <= temperature < math.inf):
        raise Error(f"the temperature must be a number of at least 0, not {temperature!r}")
    [name], vocabulary = names.inputs, names.vocabulary
    port, output = spec.inputs[name], _next_token_output(spec, name)
    tokens = numbered(unicodedata.normalize("NFC", prompt), names, "the prompt").tolist()
    if names.tokens == "words" and 0 in tokens:
        tell(f"warning: the prompt has words outside the vocabulary, which are read as {UNKNOWN_WORD}")
    if not (tokens or "\n" in vocabulary):
        raise DataError("the model has learned no line break to start from; give a prompt")
    tokens, random = tokens or [vocabulary.index("\n")], np.random.default_rng(seed)
    for _ in range(length):
        latest, window = tokens[-spec.outputs[output].shape[0] :], np.full((1, *port.shape), -int(port.optional))
        window[0, : len(latest)] = latest
        p = predict({name: window})[output][0, len(latest) - 1].astype(float)
        if not (p.min() >= 0 and abs(p.sum() - 1) < 0.01):
            raise DataError(f"the rows of '{output}' are no probabilities; write it as softmax(..., axis = -1)")
        with np.errstate(divide="ignore"):
            scores = np.log(p[: len(vocabulary)])
        # The largest of scores with Gumbel noise is a draw from their softmax.
        tokens.append(int(np.argmax(scores + temperature * random.gumbel(size=len(scores)))))
    # The prompt stays as it was typed, and its last token decides whether a space follows.
    last, *drawn = (str(vocabulary[token]) for token in tokens[-length - 1 :])
    rest = joined([last, *drawn], names.tokens)[len(last) :]
    return prompt + (rest.lstrip(" ") if names.tokens == "words" and prompt[-1:].isspace() else rest)


def _next_token_output(spec: ModelSpec, text: str) -> str:
    (longest,), classes = spec.inputs[text].shape, spec.inputs[text].classes
    found = [
        name
        for name, port in spec.outputs.items()
        if port.kind == "real" and port.shape[1:] == (classes,) and port.shape[0] <= longest
    ]
    if len(found) != 1:
        raise DataError(
            f"to write text, a model needs one output of the shape [T, {classes}], whose row t is the distribution of "
            f"token t + 1; this one has {' and '.join(found) or 'none'}"
        )
    return found[0]
