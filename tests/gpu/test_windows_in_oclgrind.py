"""Padding, strides and odd sizes, where a kernel would most easily read or write past an edge."""

from pathlib import Path

import pytest
from test_oclgrind import simulate

from backpass.checks.selftest_models import Check
from backpass.compiler.targets.opencl.profile import Tuning

STYLES = {"gpu": {"group_items": 8}, "cpu": {"style": "cpu", "vector_bytes": 16}}


@pytest.mark.slow
@pytest.mark.parametrize("style", STYLES)
def test_the_known_traps_are_clean(style, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "convolution")
    from image_cases import KNOWN_TRAPS, source_of

    cases = KNOWN_TRAPS if style == "cpu" else KNOWN_TRAPS[7:13:2]  # a group of items is far slower to simulate
    check = Check("traps", source_of(cases), Tuning(workers=2), rows=2, dtype="float64")
    assert simulate(check, **STYLES[style]) == ""
