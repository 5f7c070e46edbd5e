"""Compiles for processors other than the one at hand. Their kernels run on any OpenCL device."""

import random

import backpass
from backpass.compiler.pipeline import compile_source
from backpass.compiler.targets.opencl.profile import Profile
from backpass.runtime.devices import find_device


def builder_for(monkeypatch, vector_bytes, workers, launch_each_wave=False):
    """A `build` function. Drivers other than PoCL get one launch for each wave, and as many parts as workers."""
    monkeypatch.setattr(
        "backpass.building.build.profile_of", lambda *_: Profile(vector_bytes=vector_bytes, workers=workers)
    )
    if launch_each_wave:
        monkeypatch.setattr(find_device("opencl").opencl, "is_pocl", False)
    return lambda source, **keywords: backpass.compile(source, device="opencl", **keywords)


def share_at_random(monkeypatch, seed):
    """The search for a way to share a step then ends anywhere far from its start, and even small phases split."""
    costs, cpu = random.Random(seed), "backpass.compiler.targets.opencl.cpu"
    monkeypatch.setattr(
        "backpass.building.live_model.compiled_once", lambda request: costs.seed(seed) or compile_source(request)
    )  # the cache knows nothing of this
    monkeypatch.setattr(
        f"{cpu}.sharing.Sharing.cycles", lambda _, way: costs.random() - len(way.order) / 3 - way.workers
    )
    for threshold in ("plan.WORTH_A_WORKER", "sharing.WORTH_SPLITTING", "sharing.WORTH_A_WAVE"):
        monkeypatch.setattr(f"{cpu}.{threshold}", 1)
