"""Kernels for GPUs that are not at hand, and the programs that check them."""

from dataclasses import replace

from backpass.building import build
from backpass.compiler.pipeline import Request, compile_source
from backpass.compiler.targets.opencl.profile import Profile

LARGE_GPU = Profile(workers=132, style="gpu", local_bytes=49152)  # as an H100
SMALL_GPU = Profile(workers=8, style="gpu")


def request_for(check, profile):
    profile = replace(profile, tuning=check.tuning)
    return Request(check.source, check.name, build.as_sources(check.consts), dtype=check.dtype, profile=profile)


def spec_for(request):
    return build.spec_of(compile_source(request).text)


def mlp_source(widths, batch):
    inputs, *hidden, classes = widths
    layers = "".join(f"h = relu(dense(h, {width}))\n" for width in hidden)
    return (
        f"input x: real[{inputs}]\ninput y: class({classes})\nh = x\n{layers}output p = softmax(dense(h, {classes}))\n"
        f"train {{\n  minimize cross_entropy(p, y)\n  batch = {batch}\n}}\n"
    )
