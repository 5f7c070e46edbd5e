import re

import numpy as np
import pytest

import backpass
from backpass.runtime.running import recovery

# While all is well, w is the number of steps taken. Step 8 is the second of epoch 3.
COUNTING = """input x: real
param w: real = 0
def climb(w, g) {
  return w - g + 0 * UPDATE
}
loss = -w * x + 0 * VALUE
extra = GRADIENT
train first {
  minimize loss + extra
  optimizer = climb()
  batch = 2
  epochs = 5
}
"""
PLACES = {
    "value": (6, {"0 * VALUE": "1e-30 * log(7 - w)"}),
    "gradient": (7, {"GRADIENT": "1e-30 * sqrt(abs(7 - w) + 7 - w)"}),
    "update": (4, {"0 * UPDATE": "1e-30 / (7 - w)"}),
}
ONES = {"x": np.ones(6)}


def counting(place):
    source = COUNTING
    for old, new in PLACES[place][1].items():
        source = source.replace(old, new)
    return re.sub("UPDATE|VALUE|GRADIENT", "0", source)


def failure(model, *data, **keywords):
    with pytest.raises(backpass.TrainingError) as caught:
        model.fit(*data, **keywords)
    return str(caught.value)


def check_counting(build, place, **keywords):
    model = build(counting(place), filename="m.nn")
    message = failure(model, ONES, **keywords)
    assert "step 8 (epoch 3 of 'first')" in message
    assert re.search(rf"m.nn:{PLACES[place][0]}:\d+: note: the {place} here", message), message
    assert model.params["w"] == 7
    return model


def test_the_step_and_the_line_are_named_on_each_back_end(build):
    check_counting(build, "gradient")


@pytest.mark.parametrize("keywords", [{}, {"valid": ONES}, {"progress": id}], ids=["alone", "validated", "watched"])
@pytest.mark.parametrize("place", PLACES)
def test_in_a_value_a_gradient_or_an_update(build_reference, monkeypatch, place, keywords):
    monkeypatch.setattr(recovery, "SECONDS_TO_FIRST_SNAPSHOT", 0)
    model = check_counting(build_reference, place, **keywords)
    assert "step 8 " in failure(model, ONES)


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_with_snapshots_and_validation_on_each_back_end(build, monkeypatch, place):
    monkeypatch.setattr(recovery, "SECONDS_TO_FIRST_SNAPSHOT", 0)
    monkeypatch.setattr(recovery, "SNAPSHOT_SPACING", 0)
    check_counting(build, place, valid=ONES)


def test_the_very_last_update_is_checked_too(build_reference):
    model = build_reference(counting("update"))
    assert "step 8 " in failure(model, ONES, epochs=4, batch=3)
    assert model.params["w"] == 7


def test_a_later_stage_counts_its_own_steps(build_reference):
    model = build_reference(counting("value") + "train second {\nminimize loss\noptimizer = climb()\nbatch = 6\n}")
    model.fit(ONES, stage="first", epochs=1)
    assert "step 5 (epoch 5 of 'second')" in failure(model, ONES, stage="second")
    assert model.params["w"] == 7


def test_a_bad_row_that_validation_never_reads_is_not_kept_as_the_best(build):
    source = """input a: class(4)
        input x: real
        param E: real[4] = 0
        train {
          minimize -E[a] * x
          optimizer = sgd(lr = where(step == 4, 1e30, 1))
          batch = 1
          shuffle = false
          patience = 5
        }"""
    model = build(source, filename="m.nn")
    message = failure(model, {"a": [0, 1], "x": [1, 1e10]}, valid={"a": [0], "x": [1]})
    assert "step 4 " in message
    assert "m.nn:6:" in message
    assert model.params["E"].tolist() == [1, 1e10, 0, 0]


def test_a_nan_in_a_branch_that_was_not_taken_is_not_blamed(build_reference):
    source = """input x: real
        param w: real = 0
        safe = where(x > 0, w, log(-x))
        bad = exp(100 * x)
        train { minimize safe + w * bad }"""
    assert "m.nn:4:" in failure(build_reference(source, filename="m.nn"), ONES)


def test_a_fault_inside_the_prelude_is_put_at_the_users_call(build_reference):
    source = "input x: real\nh = dense(x, 2) + 100\ncost = kl_normal(h, h)\ntrain { minimize cost }"
    assert "m.nn:3:" in failure(build_reference(source, filename="m.nn"), ONES)


def test_a_bad_initial_value_is_blamed_on_its_declaration(build_reference):
    source = "input x: real\nparam w: real = log(data_mean(x) - 1)\ntrain { minimize w * x }"
    assert "m.nn:2:" in failure(build_reference(source, filename="m.nn"), ONES)


def test_a_stage_is_not_blamed_for_a_later_ones_weights(build_reference):
    source = "input x: real\nparam w: real = 0\nparam u: real = log(w)\ntrain a { minimize -w * x }\n"
    model = build_reference(source + "train b { minimize u * x }")
    assert len(model.fit(ONES, epochs=1)) == 2


def test_validating_an_energy_does_not_hide_the_bad_step(build_reference):
    model = build_reference("""
        input x: real[2]
        param W: real[2, 2] ~ normal(0, 0.1)
        param s: real[2] = 1
        energy rbm(v: real[2], h: binary[2]) { return sum(s * v^2) / 2 - h @ W @ v }
        train {
          minimize pcd(rbm(v = x))
          optimizer = sgd(lr = where(step == 3, 1e38, 1e-5))
        }""")
    data = {"x": np.full((4, 2), 10.0)}
    assert "step 3 " in failure(model, data, valid=data)
    assert model.is_finite


def test_running_statistics_that_overflow_are_noticed_though_the_loss_is_finite(build_reference):
    model = build_reference("input x: real\noutput z = batch_norm(x * step^9)\ntrain { minimize z^2 }", filename="m.nn")
    message = failure(model, {"x": [1e16, -1e16]})
    assert "step 3 " in message
    assert "m.nn:2:" in message
    assert np.isfinite(model.predict(ONES)["z"]).all()


def test_a_state_may_start_infinite_and_stay_so(build_reference):
    source = "input x: real\nstate low: real[2] = 1e999\nlow := where([1, 0], batch_mean(x), low)\nparam w: real = 0\n"
    assert len(build_reference(source + "train { minimize w * x }").fit(ONES)) == 10


def test_losses_that_overflow_only_when_summed_are_put_at_the_objective(build):
    model = build("input x: real\nparam w: real = 1\ntrain {\nminimize w * x\nbatch = 2\n}", filename="m.nn")
    assert "m.nn:4:" in failure(model, {"x": np.full(8, 3e38)})
