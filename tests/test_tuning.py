import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from backpass.base.errors import CompileError, TrainingError
from backpass.building import build
from backpass.building.kept_tunings import known_tuning, remember
from backpass.cli import main
from backpass.compiler.pipeline import Request
from backpass.compiler.targets.opencl.profile import Tuning
from backpass.runtime.devices import NUMPY, find_device
from backpass.tuning import search
from backpass.tuning.candidates import Candidate
from backpass.tuning.trials import Trials
from backpass.tuning.workload import set_up

SOURCE = """\
const widths = [3, 2]
input x: real[widths[0]]
input y: class(widths[1])
output p = softmax(dense(x, widths[1]))
train {
  minimize -log(p[y])
  optimizer = sgd(lr = 0.1)
  batch = 16
}
"""
TUNED = Tuning(block_rows=8)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BACKPASS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def opencl():
    return find_device("opencl")


@pytest.fixture
def asked(opencl):
    return Request(SOURCE, profile=build.profile_of(opencl, "cpu"))


def with_batch(request, batch):
    return replace(request, settings={"train": {"batch": str(batch)}})


def test_an_empty_cache_costs_no_compiling(asked, opencl, cache):
    assert known_tuning(replace(asked, source="not a model"), opencl) == Tuning()
    assert known_tuning(Request(SOURCE), NUMPY) == Tuning()
    assert {kind.name for kind in cache.glob("*")} <= {"trials"}  # which finding the device may have written


def test_a_winner_is_known_only_where_it_won(asked, opencl):
    asked = replace(asked, consts={"widths": "[4,2]"})
    remember(asked, opencl, TUNED)
    for same in (replace(asked, filename="b.nn"), replace(asked, consts={"widths": "[4, 2]"}), with_batch(asked, 16)):
        assert known_tuning(same, opencl) == TUNED
    for other in (
        with_batch(asked, 17),
        replace(asked, consts={}),
        replace(asked, dtype="float64"),
        replace(asked, source=SOURCE.replace("0.1", "0.2")),
        replace(asked, profile=build.profile_of(opencl, "gpu")),
    ):
        assert known_tuning(other, opencl) == Tuning()


@pytest.mark.parametrize(
    "contents",
    [b"", b"\xff\xfe{", b"[]", b'{"block_rows": -1}', b'{"block_rows": "8"}', b'{"workers": true}', b'{"knob": 1}'],
)
def test_a_damaged_file_is_ignored(asked, opencl, contents):
    remember(asked, opencl, TUNED).write_bytes(contents)
    assert known_tuning(asked, opencl) == Tuning()


def test_writers_do_not_disturb_each_other(asked, opencl):
    def write_and_read(number):
        remember(with_batch(asked, 1 + number % 2), opencl, TUNED)
        return known_tuning(with_batch(asked, 1 + number % 2), opencl)

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(write_and_read, range(12))) == {TUNED}


@pytest.mark.parametrize(
    ("seconds", "verdict"),
    [([0.9] * 7, True), ([0.9] * 6 + [3], True), ([0.98] * 7, False), ([0.5] * 4 + [1.1] * 3, False)],
)
def test_only_a_clear_lead_counts(seconds, verdict):
    assert search.is_clearly_faster(seconds, [1] * 7) == verdict


@pytest.fixture
def tune(monkeypatch):
    """Tunes with a repeat of the default and one true candidate, whose time is given."""

    def run(seconds):
        def race(self, candidates):
            for each in candidates:
                each.seconds = [seconds if each.changes else 1] * 7

        monkeypatch.setattr(Trials, "race", race)
        monkeypatch.setattr(search, "neighbours", lambda *_, **__: [{"tile_elements": 256}, {"block_rows": 3}])
        return search.tune(set_up(SOURCE, device="opencl", schedule="cpu"))

    return run


def test_a_faster_candidate_wins_until_it_is_not(tune, asked, opencl):
    assert [each.title for each in tune(0.5).candidates] == ["default", "block_rows=3"]
    assert known_tuning(asked, opencl) == Tuning(block_rows=3)
    tune(0.99)
    assert known_tuning(asked, opencl) == Tuning()


@pytest.mark.parametrize("fault", [("lr = 0.1", "lr = 0.11"), ("output p", "output q = 2 * x\noutput p")])
def test_a_wrong_candidate_never_wins(tune, monkeypatch, fault):
    compiled = Candidate.compiled

    def faulty(request, changes):
        source = request.source.replace(*fault)
        return compiled(replace(request, source=source if changes == {"block_rows": 3} else right), changes)

    right = SOURCE.replace(*fault).replace("0.11", "0.1").replace("2 * x", "3 * x")
    monkeypatch.setattr(Candidate, "compiled", faulty)
    outcome = tune(0.5)
    assert (outcome.winner.title, outcome.candidates[1].fault) == ("default", search.WRONG)


def test_a_model_that_does_not_train_is_refused():
    with pytest.raises(TrainingError, match="no train block"):
        set_up("input x: real\noutput y = 2 * x\n")


def test_a_model_with_an_open_size_asks_for_it():
    with pytest.raises(CompileError, match="the size 'n' is not known: give --data"):
        set_up("input x: real[n]\ntrain { minimize sum(dense(x, 2)) }\n")


@pytest.mark.parametrize("style", ["cpu", "gpu"])
def test_the_command_prints_a_table_and_saves(style, tmp_path, cache, capsys):
    (tmp_path / "net.nn").write_text(SOURCE)
    assert main(["tune", str(tmp_path / "net.nn"), "--schedule", style, "--batch", "12", "--set", "widths=[5,2]"]) == 0
    out = capsys.readouterr().out
    (path,) = cache.rglob("batch-12.json")
    assert out.count("chosen") == 1 and "rejected" not in out and str(path) in out
    assert "block_rows" in json.loads(path.read_text())
