import tracemalloc

import numpy as np
import pytest
import torch

from backpass.building import build as generator

TABLES = """
const words = 11
input a: class(words)
input b: class(words)[3]
input y: real
param E: real[words, 5] ~ normal(0, 0.5)
param F: real[words, 5] ~ normal(0, 0.5)
param bias: real[words] ~ normal(0, 0.5)
score = sum(E[b] @ E[a]) + F[a] @ tanh(E[a]) + sum(bias[b]) + WHOLE
train {
  minimize (tanh(score) - y)^2
  optimizer = sgd(lr = 0.1)
  batch = 8
  epochs = 2
  shuffle = false
}
"""
SPARSE = TABLES.replace("WHOLE", "0")
RANDOM = np.random.default_rng(0)
ROWS = {"a": RANDOM.integers(4, size=21), "b": RANDOM.integers(9, size=(21, 3)), "y": RANDOM.normal(size=21)}
OPTIMIZERS = {
    "sgd(lr = 0.1)": lambda weights: torch.optim.SGD(weights, lr=0.1),
    "adagrad(lr = 0.1)": lambda weights: torch.optim.Adagrad(weights, lr=0.1),
    "momentum(lr = 0.1)": lambda weights: torch.optim.SGD(weights, lr=0.1, momentum=0.9),
    "adam(lr = 0.1)": lambda weights: torch.optim.Adam(weights, lr=0.1),
}


def assert_trains_as_pytorch(build, optimizer="sgd(lr = 0.1)", whole=False, **settings):
    model = build(TABLES.replace("WHOLE", "mean(E @ E[a])") if whole else SPARSE, dtype="float64")
    weights = {name: torch.tensor(value, requires_grad=True) for name, value in model.params.items()}
    E, F, bias = weights["E"], weights["F"], weights["bias"]
    stepper = OPTIMIZERS[optimizer](weights.values())
    for first in [0, 8, 16] * 2:
        a, b, y = (torch.tensor(ROWS[name][first : first + 8]) for name in "aby")
        score = (E[b].sum(1) * E[a] + F[a] * E[a].tanh()).sum(1) + bias[b].sum(1) + whole * (E[a] @ E.T).mean(1)
        stepper.zero_grad()
        (((score.tanh() - y) ** 2).mean() + settings.get("l2", 0) * (E**2 + F**2).sum()).backward()
        if "clip" in settings:
            torch.nn.utils.clip_grad_norm_(weights.values(), settings["clip"])
        stepper.step()
    model.fit(ROWS, optimizer=optimizer, **settings)
    for name, value in model.params.items():
        np.testing.assert_allclose(value, weights[name].detach(), atol=1e-6, err_msg=name)


@pytest.mark.parametrize("optimizer", ["sgd(lr = 0.1)", "adagrad(lr = 0.1)"])
def test_repeated_lookups_in_several_tables_give_pytorchs_dense_result(build, optimizer):
    assert_trains_as_pytorch(build, optimizer)


@pytest.mark.parametrize(
    "case",
    [{"optimizer": "adam(lr = 0.1)"}, {"optimizer": "momentum(lr = 0.1)"}, {"l2": 0.1}, {"clip": 0.1}, {"whole": True}],
    ids=str,
)
def test_updates_that_move_other_rows_stay_right(build_reference, case):
    assert_trains_as_pytorch(build_reference, **case)


def test_a_table_that_is_used_whole_trains_beside_ones_that_are_not(build):
    assert_trains_as_pytorch(build, whole=True)


def test_a_state_that_copies_from_a_table_keeps_the_old_values(build):
    model = build("""
        input a: class(3)
        param E: real[3, 2] = 0
        state before: real[3, 2] = 0
        state row: real[2] = 0
        output seen = concat(before[a], row)
        before := E
        row := E[1]
        train {
          minimize -sum(E[a])
          optimizer = sgd(lr = 1)
        }
    """)
    model.fit({"a": [1]}, epochs=3)
    assert model.params["E"].tolist() == [[0, 0], [3, 3], [0, 0]]
    assert model.predict({"a": [1]})["seen"].tolist() == [[2, 2, 2, 2]]


@pytest.mark.parametrize("optimizer", ["sgd(lr = 0.1)", "adagrad(lr = 0.1)"])
def test_a_numpy_step_allocates_nothing_as_large_as_the_vocabulary(build_reference, optimizer):
    model, peaks = build_reference(SPARSE, consts={"words": 200_000}), []

    def note_peak(_):
        now, peak = tracemalloc.get_traced_memory()
        peaks.append(peak - now)
        tracemalloc.reset_peak()

    tracemalloc.start()
    try:
        model.fit(ROWS, optimizer=optimizer, epochs=12, progress=note_peak)
    finally:
        tracemalloc.stop()
    # The median leaves out the first copy of each table, and the checks for divergence.
    assert np.median(peaks) < 100_000


@pytest.mark.parametrize("style", ["cpu", "gpu"])
@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
def test_no_planned_loop_runs_over_the_vocabulary(optimizer, style):
    source = SPARSE.replace("words = 11", "words = 50021").replace("sgd", optimizer)
    plan = generator.generate(source, "m.nn", target="opencl", schedule=style, emit="schedule").text
    step = plan.partition("evaluate_batch")[0]
    on_tables = [line for line in step.splitlines() if "50021" in line]
    assert on_tables
    assert all("scatter over [rows" in line for line in on_tables)
