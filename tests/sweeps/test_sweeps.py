"""Each run of a sweep is held to the same run made alone."""

import statistics

import numpy as np
import pytest
from conftest import BACK_ENDS
from sweep_models import CLASSIFIER, LINE, STAGED, rows

import backpass
from backpass.compiler.families import families
from backpass.compiler.pipeline import Request
from backpass.runtime.core.engine import NumPyEngine
from backpass.runtime.core.order import kept_and_held
from backpass.runtime.devices import find_device
from backpass.runtime.opencl.launcher import Launcher
from backpass.runtime.saved import read_saved
from backpass.runtime.streaming import memory
from backpass.runtime.sweeps import side_by_side
from backpass.sweeps import meetings

DATA, VALID = rows(), rows(11, seed=1)
CLOSE = {"rel": 1e-4, "abs": 1e-6}


def runs_of(result):
    return [run for row in result.table for run in row.runs]


def alone(source, run, valid=None, **keywords):
    model = backpass.compile(source, device="numpy", seed=run.seed, consts=run.consts)
    return model, model.fit(DATA, valid, **keywords)


def assert_same_state(model, other, folder):
    for name, each in (("one", model), ("other", other)):
        each.save(folder / name)
    one, other = read_saved(folder / "one"), read_saved(folder / "other")
    assert one.consts == other.consts and one.state.keys() == other.state.keys()
    for name, array in one.state.items():
        np.testing.assert_allclose(array, other.state[name], rtol=1e-3, atol=1e-5, err_msg=name)


@pytest.fixture
def widths(monkeypatch):
    """How many runs each training launch had."""
    seen, launch = [], Launcher.launch

    def counted(self, fixed, ports, clock, rows, lanes=1):
        seen.extend([lanes] * bool(self.kernels.writes))
        launch(self, fixed, ports, clock, rows, lanes)

    monkeypatch.setattr(Launcher, "launch", counted)
    return seen


@pytest.mark.slow_on_opencl
def test_runs_that_stop_early_on_their_own_held_out_rows(device, tmp_path):
    grid = {"lr": [0.02, 0.3], "scale": [0.3, 0.7]}
    result, lengths = backpass.sweep(CLASSIFIER, DATA, grid, [3, 2**63], **BACK_ENDS[device]), set()
    for run in runs_of(result):
        model, history = alone(CLASSIFIER, run)
        held = kept_and_held(43, 0.3, run.seed)[1][:]
        assert run.values == pytest.approx(model.evaluate({name: array[held] for name, array in DATA.items()}), **CLOSE)
        lengths.add(len(history))
    assert len(lengths) > 1 and result.validated
    assert_same_state(result.best, alone(CLASSIFIER, result.best_run)[0], tmp_path)


@pytest.mark.slow
def test_stages_chains_and_a_metric_that_reads_the_swept_constant(device, tmp_path):
    result = backpass.sweep(STAGED, DATA, {"lr": [0.05, 0.2]}, 3, valid=VALID, **BACK_ENDS[device])
    for run in runs_of(result):
        assert run.values == pytest.approx(alone(STAGED, run, VALID)[0].evaluate(VALID), **CLOSE)
    assert_same_state(result.best, alone(STAGED, result.best_run, VALID)[0], tmp_path)


def test_constants_that_change_shapes_formulas_or_lists():
    grid = {"hidden": [2, 3], "rate": [0, 0.2, 0.4], "weights": [[1, 2, 3], [3, 2, 5]]}
    result = backpass.sweep(CLASSIFIER, DATA, grid, valid=VALID, device="numpy", epochs=2, batch=20)
    assert len(result.table) == 12
    for run in runs_of(result):
        model, _ = alone(CLASSIFIER, run, VALID, epochs=2, batch=20)
        assert run.values == pytest.approx(model.evaluate(VALID), **CLOSE)


def test_only_a_change_of_shape_or_formula_needs_another_build():
    points = [{"lr": "0.3"}, {"scale": "0.7", "rate": "0.4"}, {"weights": "[1, 2, 3]"}, {"hidden": "6"}, {"rate": "0"}]
    found = families([Request(CLASSIFIER, consts={"n": "4", "k": "3"} | point) for point in points])
    assert [list(family.members) for family in found] == [[0, 1, 2], [3], [4]]


def test_a_diverged_run_is_marked_and_the_others_share_their_launches(device, widths):
    result = backpass.sweep(LINE, DATA, {"lr": [1e6, 0.01, 0.05]}, 3, **BACK_ENDS[device])
    *good, bad = result.table
    assert (bad.consts, bad.diverged, bad.mean) == ({"lr": 1e6}, 3, {})
    assert all("loss became" in run.diverged for run in bad.runs)
    assert result.cells()[-1] == ["3", "1000000.0", "-", "-", "3 of 3 diverged"]
    for row in good:
        losses = [alone(LINE, run)[0].evaluate(DATA)["loss"] for run in row.runs]
        expected = statistics.mean(losses), statistics.stdev(losses)
        assert (row.mean["loss"], row.spread["loss"]) == pytest.approx(expected, rel=1e-3)
    assert good[0].mean["loss"] < good[1].mean["loss"] and not result.validated
    assert device == "numpy" or (widths[0] == 9 and min(widths) >= 6 and len(widths) < 8)


@pytest.mark.parametrize("most", [1, 4])
def test_runs_that_take_turns_and_many_launches_for_an_epoch(most, monkeypatch, widths):
    monkeypatch.setattr("backpass.runtime.core.loop.SECONDS_PER_RUN", 1e-12)
    monkeypatch.setattr(side_by_side, "MOST_LANES", most)
    result = backpass.sweep(LINE, DATA, {"lr": [0.01, 0.05]}, 3, **BACK_ENDS["opencl"])
    assert set(widths) == {min(most, 3)} and sum(widths) == 6 * 4 * 11
    for run in runs_of(result):
        assert run.values == pytest.approx(alone(LINE, run)[0].evaluate(DATA), **CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize("style", ["cpu", "gpu"])
@pytest.mark.parametrize("units", [2, 64])
def test_models_that_would_be_spread_over_the_device(style, units, monkeypatch, widths):
    """With more units than runs, a GPU's runs share launches that each have several groups for each."""
    source = LINE.replace("w @ x", "w @ dense(tanh(dense(tanh(dense(x, 200)), 200)), 4)").replace("= 4\n", "= 40\n", 1)
    monkeypatch.setattr(find_device("opencl").opencl, "cores", units)
    result = backpass.sweep(source, DATA, {"lr": [1e-3, 2e-3]}, 2, device="opencl", schedule=style, epochs=2)
    assert set(widths) == {1 if (style, units) == ("cpu", 64) else 4}
    for run in runs_of(result):
        assert run.values == pytest.approx(alone(source, run, epochs=2)[0].evaluate(DATA), **CLOSE)


def test_arrays_that_memory_cannot_convert_are_streamed(monkeypatch):
    keywords = {"valid": VALID, "device": "numpy", "epochs": 1}
    whole, lazy, job = backpass.sweep(LINE, DATA, **keywords), [], NumPyEngine.job
    monkeypatch.setattr(memory, "fits", lambda size: False)
    monkeypatch.setattr(
        NumPyEngine, "job", lambda *given, **named: lazy.append(given[2].is_lazy) or job(*given, **named)
    )
    assert runs_of(backpass.sweep(LINE, DATA, **keywords)) == runs_of(whole)
    assert set(lazy) == {True}


def test_ranking_by_a_metric():
    result = backpass.sweep(LINE, DATA, {"lr": [1e-4, 0.05, 0.005]}, 3, maximize="close", device="numpy")
    means = [row.mean["close"] for row in result.table]
    assert means == sorted(means, reverse=True) and means[0] > means[-1]
    assert result.best.evaluate(DATA)["close"] == max(run.values["close"] for run in result.table[0].runs)


def test_a_sweep_that_is_stopped_again_and_again_ends_the_same(device, tmp_path):
    def swept(**keywords):
        grid = {"lr": [0.02, 0.3], "scale": [0.3, 0.7]}
        return backpass.sweep(CLASSIFIER, DATA, grid, [3, 2**63], **BACK_ENDS[device], **keywords)

    def stop(share):
        shares.append(share)
        if len(shares) % (17 if device == "numpy" else 2) == 0:
            raise KeyboardInterrupt

    shares, stops, whole = [], 0, swept()
    while True:
        try:
            broken = swept(checkpoint=tmp_path / "record", progress=stop)
            break
        except KeyboardInterrupt:
            stops += 1
    assert stops > 1 and runs_of(broken) == runs_of(whole)
    again = swept(checkpoint=tmp_path / "record", progress=pytest.fail)
    assert_same_state(again.best, whole.best, tmp_path)
    assert len({name.partition("/")[0] for name in read_saved(tmp_path / "record", True).state}) == 1


def test_a_sweep_saves_as_it_goes(tmp_path, monkeypatch):
    def crash(share):
        if share > 0.6:
            raise ZeroDivisionError

    monkeypatch.setattr(meetings, "SECONDS_BETWEEN_MEETINGS", 0)
    monkeypatch.setattr(meetings, "SHARE_OF_TIME", np.inf)
    keywords, shares, all_shares = {"seeds": 2, "device": "numpy", "checkpoint": tmp_path / "record"}, [], []
    with pytest.raises(ZeroDivisionError):
        backpass.sweep(LINE, DATA, progress=crash, **keywords)
    result = backpass.sweep(LINE, DATA, progress=shares.append, **keywords)
    assert runs_of(result) == runs_of(backpass.sweep(LINE, DATA, seeds=2, device="numpy", progress=all_shares.append))
    assert len(shares) < 0.6 * len(all_shares) and all_shares == sorted(all_shares) and all_shares[-1] == 1


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data": rows(seed=5)}, "training rows"),
        ({"grid": {"lr": [0.02]}}, "constants"),
        ({"seeds": 2}, "seeds"),
        ({"epochs": 1}, "settings"),
        ({"maximize": "close"}, "ranking"),
    ],
)
def test_another_sweep_is_not_resumed(change, words, tmp_path):
    keywords = {"data": DATA, "grid": {"lr": [0.01]}, "device": "numpy", "checkpoint": tmp_path / "record"}
    backpass.sweep(LINE, **keywords)
    before = (tmp_path / "record").read_bytes()
    with pytest.raises(backpass.Error, match=f"cannot resume .* {words}$"):
        backpass.sweep(LINE, **keywords | change)
    assert (tmp_path / "record").read_bytes() == before


def test_a_damaged_or_foreign_checkpoint_is_refused(tmp_path):
    path = tmp_path / "record"
    backpass.sweep(LINE, DATA, device="numpy", checkpoint=path)
    path.write_bytes(path.read_bytes().replace(b'"0/w"', b'"0/v"'))
    with pytest.raises(backpass.DataError, match="damaged"):
        backpass.sweep(LINE, DATA, device="numpy", checkpoint=path)
    backpass.compile(LINE, device="numpy").save(path)
    with pytest.raises(backpass.DataError, match="not written by a sweep"):
        backpass.sweep(LINE, DATA, device="numpy", checkpoint=path)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"grid": {"lrr": [1]}}, "no const 'lrr'; did you mean 'lr'"),
        ({"grid": {"lr": 0.1}}, "needs a list"),
        ({"grid": {"lr": []}}, "needs a list"),
        ({"grid": {"lr": [1, 1]}}, "twice"),
        ({"grid": {"lr": [1]}, "consts": {"lr": 2}}, "cannot also be set"),
        ({"grid": {"scale": [1, -1]}}, "cannot be negative"),
        ({"grid": {"lr": range(10**12)}}, "at most 100,000 runs"),
        ({"seeds": 0}, "whole number"),
        ({"seeds": [1, 1]}, "only once"),
        ({"maximize": "acuracy"}, "did you mean 'accuracy'"),
        ({"maximize": "accuracy", "minimize": "loss"}, "not both"),
    ],
)
def test_mistakes_are_found_before_any_training(keywords, words):
    with pytest.raises(backpass.Error, match=words):
        backpass.sweep(CLASSIFIER, DATA, device="numpy", progress=pytest.fail, **keywords)


def test_runs_are_ranked_without_their_penalties(device):
    source = """
        const l2 = 0
        input y: real
        param W: real[1, 1] = 0
        train {
          minimize (sum(W) - y)^2
          optimizer = sgd(lr = 0.2)
          l2 = l2
          steps = 3
        }
    """
    result = backpass.sweep(source, {"y": [2, 2]}, {"l2": [0, 0.5, 1]}, valid={"y": [1]}, **BACK_ENDS[device])
    assert [row.consts["l2"] for row in result.table] == [1, 0.5, 0]
    assert [row.mean["loss"] for row in result.table] == pytest.approx([0, 1 / 9, 1], abs=1e-4)


def test_epochs_of_some_steps_with_rows_and_without(device, tmp_path):
    source = LINE + "t ~ normal(1, 1)\ntrain prior {\nminimize sum((w - t)^2)\noptimizer = sgd(lr = lr)\nepochs = 2\n}"
    result = backpass.sweep(source, DATA, {"lr": [0.01, 0.03]}, 2, steps=7, **BACK_ENDS[device])
    assert_same_state(result.best, alone(source, result.best_run, steps=7)[0], tmp_path)


def test_a_contrastive_objective_needs_a_metric_to_rank_by():
    source = STAGED.partition("train second")[0]
    with pytest.raises(backpass.Error, match="cd or pcd does not measure fit.*one of spread"):
        backpass.sweep(source, DATA, {"lr": [0.05, 0.2]}, device="numpy")
    assert len(backpass.sweep(source, DATA, {"lr": [0.05, 0.2]}, minimize="spread", device="numpy").table) == 2
