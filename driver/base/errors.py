"""The errors that users see."""

import difflib
from collections.abc import Iterable

# A fork has none of the driver's threads, and would wait for them for ever.
FORKED = (
    "this process was forked after OpenCL had started, so it cannot use it; "
    "start workers with 'spawn', or joblib's default back end, or use the device numpy"
)


class Error(Exception):
    """A problem that the user can put right; the message says how."""


class CompileError(Error):
    """A mistake in a model's source, constants or settings."""


class DataError(Error):
    """Data, weights or a file that do not fit the model."""


class DeviceError(Error):
    """A device that is missing, or that cannot run the model."""


class TrainingError(Error):
    """A run that cannot go on."""


def closest(word: str, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    """What a user may have meant: a near spelling, or the same letters in another case or order."""
    by_lower_case = {candidate.lower(): candidate for candidate in candidates}
    swapped = [other for other in by_lower_case if sorted(other) == sorted(word.lower())]
    close = swapped + difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[word.lower() if word.lower() in close else close[0]] if close else None
