"""A routine's OpenCL source, as CUDA."""

from pathlib import Path

from backpass.compiler.targets.opencl.profile import Profile
from backpass.runtime.opencl.kernels import Kernels
from backpass.runtime.opencl.launcher import C_TYPES

# The arithmetic that the kernels ask of OpenCL: no fusing but fma(), no denormals, and its division and square root.
OPTIONS = ("--fmad=false", "--ftz=true", "--prec-div=false", "--prec-sqrt=false")


def profile_for(multiprocessors: int) -> Profile:
    return Profile(vector_bytes=4, workers=multiprocessors, style="gpu", local_bytes=48 * 1024)


def cuda_source(kernels: Kernels, input_types: list[str]) -> str:
    inputs = {f"INPUT{number}": C_TYPES[name] for number, name in enumerate(input_types)}
    defines = [f"#define {name} {value}" for name, value in {"TEAM": 0, "ITEMS": kernels.items, **inputs}.items()]
    return "\n".join([Path(__file__).with_name("prelude.cuh").read_text(), *defines, kernels.source])
