import pytest
from gpu_kernels import SMALL_GPU, request_for

from backpass.checks import selftest
from backpass.checks.selftest_models import CHECKS, Check
from backpass.cli import main
from backpass.compiler.ir import elementwise
from backpass.compiler.pipeline import compile_source
from backpass.runtime.opencl import launcher


def test_the_checks_use_every_function_and_kind_of_kernel():
    requests = [request_for(check, SMALL_GPU) for check in CHECKS]
    plans = "".join(compile_source(request, "schedule").text for request in requests)
    for kind in ("in registers", "slices", "scatter", "rounds", "1 workers", "by blocks", "by tiles", "one worker"):
        assert kind in plans
    source = "".join(compile_source(request).text for request in requests)
    forms = {op.opencl for op in vars(elementwise).values() if isinstance(op, elementwise.Elementwise)}
    assert [form for form in forms if form.partition("{")[0] not in source] == []


@pytest.mark.slow
def test_a_good_device_passes(capsys):
    assert main(["devices", "--test"]) == 0
    report = capsys.readouterr().out
    assert all(word in report for word in ("opencl:", "driver", "pyopencl", f"all {len(CHECKS)} checks passed"))


def test_wrong_results_and_failed_builds_are_reported(monkeypatch, capsys, tmp_path):
    source = "input x: real[3]\nparam w: real[3] = 1\noutput p = w * {}(x)\ntrain {{ minimize sum(p) }}"
    monkeypatch.setattr(selftest, "CHECKS", [Check(name, source.format(name)) for name in ("sin", "floor")])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    program = launcher._program

    def faulty(device, source, *options):
        return program(
            device, source.replace("= vector_sin(", "= vector_cos(").replace("floor(", "unheard_of("), *options
        )

    monkeypatch.setattr(launcher, "_program", faulty)
    assert main(["devices", "--test", "opencl"]) == 1
    report = capsys.readouterr().out
    assert "FAILED largest error" in report
    assert str(tmp_path) in report
    assert "2 of 2 checks failed" in report


def test_numpy_is_not_a_device_to_test(capsys):
    assert main(["devices", "--test", "numpy"]) == 1
    assert "OpenCL device" in capsys.readouterr().err
