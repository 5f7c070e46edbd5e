"""What ranks exchange, and which device each takes. Nothing here starts MPI."""

from types import SimpleNamespace

import pytest

from backpass.building import build
from backpass.compiler.pipeline import Request, compile_source
from backpass.compiler.targets.opencl.profile import Profile
from backpass.runtime import devices
from backpass.runtime.opencl.drivers import discovery
from backpass.runtime.ranks import cores

MODEL = """
input x: real[32]
param W: real[32, 32] ~ normal(0, 0.1)
h = x
for i in range(4) {{
  h = tanh(W @ h)
}}
train {{
  minimize sum(dense({}, 32)^2)
  l2 = 0.1
  clip = 1
}}
"""


@pytest.mark.parametrize("last, rounds", [("h", 1), ("h - batch_mean(h)", 3), ("batch_norm(h)", 5)])
def test_each_gradient_is_exchanged_once_and_only_batch_means_add_rounds(last, rounds):
    source = MODEL.format(last)
    assert compile_source(Request(source, ranks=2)).text.count("clock.over_ranks(") == rounds
    for style in ("cpu", "gpu"):
        spec = build.spec_of(compile_source(Request(source, profile=Profile(style=style), ranks=2)).text)
        exchanges = spec.stages[0].step.code.exchanges.waves
        assert len(exchanges) == rounds and 2 * 32 * 32 < sum(map(len, exchanges.values())) < 2.5 * 32 * 32


@pytest.mark.parametrize("local_rank, spec", [(0, "opencl:1"), (1, "opencl:3"), (2, "opencl:1")])
def test_the_ranks_on_a_machine_take_its_gpus_in_turn(monkeypatch, local_rank, spec):
    def fake(platform, is_gpu, units):
        handle, rank = SimpleNamespace(platform=platform), (is_gpu, is_gpu, units)
        return type("Fake", (), {"handle": handle, "rank": rank, "is_gpu": is_gpu, "fault": None, "description": ""})

    listed = [fake("pocl", False, 99), fake("maker", True, 80), fake("mesa", True, 70), fake("maker", True, 60)]
    monkeypatch.setattr(discovery, "list_devices", lambda: listed)
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "6")
    monkeypatch.setenv("OMPI_COMM_WORLD_LOCAL_RANK", str(local_rank))
    assert devices.find_device.__wrapped__("auto").spec == spec


@pytest.mark.parametrize("count, shares", [(7, [[0, 1], [2, 3], [4, 5]]), (2, [[0], [0], [1]])])
def test_the_ranks_on_a_machine_share_its_cores(monkeypatch, count, shares):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(count)), raising=False)
    ranks = SimpleNamespace(gather=lambda place: [("elsewhere", place[1]), place, place, place])
    monkeypatch.setattr(cores, "world", lambda: ranks)
    for ranks.rank, share in enumerate(shares, 1):
        assert cores.own_cores() == share
