"""A text that is always at hand, and skip-gram pairs from any text."""

import re
from collections import Counter

import numpy as np

from backpass.base.errors import DataError
from backpass.data.files import Arrays

WINDOW, LEAST_COUNT = 2, 5


def python_reference() -> str:
    """The longest English text that comes with every Python. Its topics overlap, so each paragraph is kept once."""
    from pydoc_data.topics import topics

    paragraphs = (paragraph.strip("\n") for topic in topics.values() for paragraph in topic.split("\n\n"))
    return "\n\n".join(dict.fromkeys(paragraphs)) + "\n"


def word_pairs(text: str) -> tuple[list[str], Arrays]:
    """The vocabulary, commonest first, and each use of one of its words beside each of its neighbours."""
    words = re.findall(r"[^\W\d_]+", text.lower())
    vocabulary = [word for word, count in Counter(words).most_common() if count >= LEAST_COUNT]
    if len(vocabulary) < 2:
        raise DataError(f"the text is too short: it needs at least two words that occur {LEAST_COUNT} times")
    index = {word: number for number, word in enumerate(vocabulary)}
    numbers = np.array([index[word] for word in words if word in index], np.int32)
    earlier = np.concatenate([numbers[:-gap] for gap in range(1, WINDOW + 1)])
    later = np.concatenate([numbers[gap:] for gap in range(1, WINDOW + 1)])
    return vocabulary, {"word": np.r_[earlier, later], "context": np.r_[later, earlier]}
