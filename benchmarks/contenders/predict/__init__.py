"""The contenders for `predict`. Each module has its choices, and `predictor(network, setup, **choices) -> Predict`."""

from collections.abc import Callable

import numpy as np

from benchmarks.predict_cases import IMAGES_PER_FIT, PredictCase

# From a host array of rows to a host array of their probabilities.
Predict = Callable[[np.ndarray], np.ndarray]


def block_choices(case: PredictCase) -> dict[str, list]:
    """Many rows may go faster in blocks whose values stay in the cache."""
    if case.takes_images and case.batch > IMAGES_PER_FIT:  # the search tries no more rows than that
        return {"block": [50, 10, IMAGES_PER_FIT]}
    return {"block": [*(size for size in (2000, 500, 10_000) if size < case.batch), None]}


def in_blocks(predict: Predict, block: int | None) -> Predict:
    if not block:
        return predict
    return lambda x: np.concatenate([predict(x[start : start + block]) for start in range(0, len(x), block)])
