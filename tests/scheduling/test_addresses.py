"""Positions past 2^31 are worked out in 64 bits."""

import re

import numpy as np
import pyopencl as cl
import pytest

from backpass.compiler.ir.index import Index
from backpass.compiler.pipeline import Request, compile_source
from backpass.compiler.targets.opencl.profile import Profile
from backpass.runtime.devices import find_device


def test_an_index_has_its_value_on_the_device():
    i, j = Index.variable("i", 28000), Index.variable("j", 28000)
    cases = [i * 28000 + j + 1568000000, i * 3000000 + j, j + i * 60000 + j * 60000, i * -90000 + 2600000000]
    body = "".join(f"out[{number}] = {index};" for number, index in enumerate(cases))
    context, out = find_device("opencl").opencl.context, np.zeros(len(cases), np.int64)
    kernel = cl.Program(context, f"kernel void run(global long *out, int i, int j) {{ {body} }}").build().run
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.WRITE_ONLY, out.nbytes)
    kernel(queue, (1,), None, buffer, np.int32(27999), np.int32(27999))
    cl.enqueue_copy(queue, out, buffer)
    assert out.tolist() == [index.offset + 27999 * sum(scale for _, scale in index.terms) for index in cases]


@pytest.mark.parametrize("style", ["cpu", "gpu"])
def test_only_a_model_that_needs_them_has_long_addresses(style):
    def offsets(n):
        source = f"input x: real[{n}]\ntrain {{ minimize sum(dense(x, {n})^2) }}"
        text = compile_source(Request(source, profile=Profile(style=style))).text
        return [line for line in text.splitlines() if re.search(r"state(, |\[).*\(long\)", line)]

    assert offsets(28000) and not offsets(2800)
