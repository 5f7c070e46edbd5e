"""Names and comments that mean something to Python or to OpenCL C stay the user's own text."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

WORDS = """
lambda kernel np step state rows real μ x̂ batch clock dense class None int float global half param input
output train loss self _ __debug__ d_x 重み epoch sum
"""
NAMES = WORDS.split()
COMMENTS = [
    '"""',
    "'''",
    "*/ oops /*",
    "ends in a backslash \\",
    "\\N{ \\x \\u",
    "??/",
    "{{ 1 }} {% if %} %s",
    "a\fb\u2028c",
]


@pytest.mark.parametrize("role", ["input", "param", "value"])
@pytest.mark.slow_on_opencl
def test_awkward_names_are_free_for_the_user(build, role):
    declarations = {
        "input": "input {0}: real\nparam w{1}: real = {1}\noutput o{1} = {0} * w{1}",
        "param": "input x{1}: real\nparam {0}: real = {1}\noutput o{1} = x{1} * {0}",
        "value": "input x{1}: real\nparam w{1}: real = {1}\n{0} = x{1} * w{1}\noutput o{1} = {0}",
    }
    lines = [declarations[role].format(name, i) for i, name in enumerate(NAMES)]
    objective = " + ".join(f"o{i}^2" for i in range(len(NAMES)))
    model = build("\n".join([*lines, f"train {{\n minimize {objective}\n optimizer = sgd(lr = 0.1)\n}}"]))
    model.fit({name if role == "input" else f"x{i}": [1, 2] for i, name in enumerate(NAMES)}, epochs=1)
    weights = [model.params[name if role == "param" else f"w{i}"] for i, name in enumerate(NAMES)]
    assert_allclose(weights, 0.5 * np.arange(len(NAMES)), rtol=1e-5)


def test_awkward_names_can_be_outputs(build):
    lines = [f"output {name} = x + {i}" for i, name in enumerate(NAMES)]
    outputs = build("\n".join(["input x: real", *lines])).predict({"x": [1]})
    assert {name: value[0] for name, value in outputs.items()} == {name: i + 1 for i, name in enumerate(NAMES)}


def test_comments_and_file_names_stay_text_in_generated_code(build):
    lines = [f"h = h * w  # {comment}" for comment in COMMENTS]
    source = "\n".join(["input x: real", "param w: real = 1", "h = x", *lines, "train { minimize h }"])
    model = build(source, filename='odd """ */ \\N\nname.nn')
    assert model.gradients({"x": [2]})["w"] == 2 * len(COMMENTS)


def test_windows_line_endings_and_tabs_are_accepted(build_reference):
    model = build_reference("input x: real\r\n\r\n\toutput y = 2 * x  # twice\r\n")
    assert model.predict({"x": [2]})["y"] == 4
