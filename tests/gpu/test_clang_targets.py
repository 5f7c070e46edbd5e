"""The kernels are OpenCL C 1.2 for NVIDIA's and AMD's targets, and float32 needs no double."""

import subprocess
from dataclasses import replace

import pytest
from gpu_kernels import LARGE_GPU, mlp_source, request_for, spec_for
from outside_programs import program_path

from backpass.checks.selftest_models import CHECKS, Check

TARGETS = {"nvptx64": ["--target=nvptx64-nvidia-nvcl"], "amdgcn": ["--target=amdgcn-amd-amdhsa", "-mcpu=gfx1030"]}
WIDE = Check("wide", mlp_source((784, 1024, 1024, 10), 512))


def intermediate_code(kernels, target):
    defines = ["-DTEAM=0", f"-DITEMS={kernels.items}", *(f"-DINPUT{n}=float" for n in range(len(kernels.inputs)))]
    command = [program_path("clang"), "-x", "cl", "-cl-std=CL1.2", "-nogpulib", "-Werror=double-promotion"]
    command += [*TARGETS[target], *defines, "-O0", "-S", "-emit-llvm", "-o", "-", "-"]
    result = subprocess.run(command, input=kernels.source, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("check", [*CHECKS, WIDE], ids=lambda check: check.name)
def test_float32_kernels_compile_with_no_double(check):
    spec = spec_for(request_for(check, LARGE_GPU))
    for routine in (spec.stages[0].step, spec.predict):
        for target in TARGETS:
            assert " double" not in intermediate_code(routine.code, target)


@pytest.mark.parametrize("target", TARGETS)
def test_float64_kernels_compile(target):
    spec = spec_for(request_for(replace(WIDE, dtype="float64"), LARGE_GPU))
    assert " double" in intermediate_code(spec.stages[0].step.code, target)
