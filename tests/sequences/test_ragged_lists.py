"""Lists of sequences of different lengths."""

import numpy as np
import pandas as pd
import pytest

import backpass

SUMS = """input words: class(k)[4] optional
input points: real[T, 2] optional
output count = sum(known(words))
output total = sum(points) + sum(words)
output present = known(points)[:, 0]
"""
WORDS, POINTS = [[1, 2, 3], [], np.array([5])], [np.ones((1, 2)), [[1, 2], [3, 4], [5, 6]], []]


def test_each_sequence_is_padded_at_its_end(build):
    model = build(SUMS)
    model.fit({"words": WORDS, "points": POINTS})
    assert model.inputs == {"words": "class(6)[4]", "points": "real[3, 2]"}
    found = model.predict({"words": pd.Series(WORDS), "points": tuple(POINTS)})
    assert (found["count"].tolist(), found["total"].tolist()) == ([3, 0, 1], [8, 21, 5])
    assert found["present"].tolist() == [[1, 0, 0], [1, 1, 1], [0, 0, 0]]
    assert model.predict({"words": WORDS[:1], "points": POINTS[:1]})["total"].tolist() == [8]


@pytest.mark.parametrize(
    ("declared", "rows", "words"),
    [
        ("real[2] optional", [[1], [1, 2, 3]], "at most 2 items, but row 1 .* has 3"),
        ("real[2] optional", [[1, 2, 3]], "at most 2 items, but row 0"),
        ("real[2]", [[1], [1, 2]], "declare it as optional"),
        ("real[3, 2] optional", [[[1, 2]], [[1], [2]]], r"shape \(2,\), but those of row 1"),
        ("class(3)[3] optional", [["a"], ["a", "b"]], "must hold numbers"),
    ],
)
def test_what_cannot_be_padded_is_refused(build_reference, declared, rows, words):
    with pytest.raises(backpass.DataError, match=words):
        build_reference(f"input x: {declared}\noutput y = x").predict({"x": rows})
