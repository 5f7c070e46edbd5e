import numpy as np
import pytest

import backpass

# Each epoch is one step, which takes w a quarter of the way to the training rows' mean.
PULLED = """
input x: real
param w: real = 0
output weight = w + 0 * x
train {
  minimize (w - x)^2
  optimizer = sgd(lr = 0.125)
  epochs = 50
  patience = 3
}
"""
ONES, HALVES = {"x": np.ones(4)}, {"x": np.full(2, 0.55)}
ROW_MEANS = """
input x: real[10]
param w: real[10] = 0
output centre = data_mean(x) + 0 * x
train {
  minimize -(w @ x)
  optimizer = sgd(lr = 1)
  epochs = 1
  holdout = 0.3
}
"""
RBM = """
input x: binary[3]
param W: real[2, 3] ~ normal(0, 0.1)
energy rbm(v: binary[3], h: binary[2]) { return -(h @ W @ v) }
"""


def after(epochs):
    return pytest.approx(1 - 0.75**epochs)


def test_the_best_weights_are_used_and_saved_and_a_further_fit_goes_on_from_the_latest(build, load, tmp_path):
    model = build(PULLED)
    history = model.fit(ONES, valid=HALVES)
    assert [entry["valid_loss"] for entry in history] == pytest.approx(
        [(0.45 - 0.75**epoch) ** 2 for epoch in range(1, 7)], rel=1e-4
    )
    model.save(tmp_path / "run")
    for each in (model, load(tmp_path / "run")):
        assert each.params["w"] == after(3)
        assert each.predict(ONES)["weight"][0] == after(3)
        again = each.fit(ONES, valid=HALVES)
        assert [entry["epoch"] for entry in again] == [7, 8, 9]
        assert again[0]["loss"] == pytest.approx(0.75**12, rel=1e-4)
        assert each.params["w"] == after(3)


def test_the_wait_carries_over_from_one_fit_to_the_next(build_reference):
    model = build_reference(PULLED)
    assert [len(model.fit(ONES, valid=HALVES, epochs=4)) for _ in range(2)] == [4, 2]


def test_other_validation_rows_judge_the_old_best_afresh(build_reference):
    model = build_reference(PULLED)
    model.fit(ONES, valid=HALVES)
    model.fit(ONES, valid={"x": np.full(2, 5.0)}, epochs=2)
    assert model.params["w"] == after(8)


def test_weights_that_are_set_replace_the_latest_too(build_reference):
    model = build_reference(PULLED)
    model.fit(ONES, valid=HALVES)
    model.set_params({"w": 0.0})
    model.fit(ONES, valid=HALVES, epochs=1)
    assert model.params["w"] == after(1)


def test_the_next_stage_starts_from_the_best_weights(build_reference):
    model = build_reference(PULLED + "param copy: real = w\ntrain later {\nminimize 1e-9 * copy * x\nepochs = 1\n}")
    model.fit(ONES, valid=HALVES, optimizer="sgd(lr = 0.125)")
    assert model.params == {"w": after(3), "copy": after(3)}


def test_running_statistics_go_back_with_the_weights(build_reference):
    source = "input x: real[3]\ninput y: real\noutput p = sum(dense(batch_norm(x), 1))\ntrain { minimize (p - y)^2 }"
    x = np.random.default_rng(0).normal(3, 2, size=(32, 3))
    train, valid = {"x": x, "y": x[:, 0]}, {"x": x, "y": 0.3 * x[:, 0]}
    stopped, plain = build_reference(source), build_reference(source)
    losses = [entry["valid_loss"] for entry in stopped.fit(train, valid, epochs=99, patience=4, optimizer="sgd(0.05)")]
    assert len(losses) == np.argmin(losses) + 5
    plain.fit(train, epochs=np.argmin(losses) + 1, optimizer="sgd(0.05)")
    np.testing.assert_array_equal(stopped.predict(valid)["p"], plain.predict(valid)["p"])


def test_held_rows_are_chosen_by_the_seed_and_reach_neither_training_nor_data_mean(build_reference):
    chosen = set()
    for seed in range(4):
        model = build_reference(ROW_MEANS, seed=seed)
        (entry,) = model.fit({"x": np.eye(10)})
        w = model.params["w"]
        assert sorted(w) == pytest.approx([0] * 3 + [1 / 7] * 7)
        assert model.predict({"x": np.eye(10)})["centre"][0] == pytest.approx(w)
        assert entry["valid_loss"] == 0
        chosen.add(tuple(w > 0))
    assert len(chosen) > 1


def test_given_validation_rows_replace_holdout(build_reference):
    model = build_reference(ROW_MEANS)
    (entry,) = model.fit({"x": np.eye(10)}, valid={"x": np.ones((1, 10))})
    assert model.params["w"] == pytest.approx([0.1] * 10)
    assert entry["valid_loss"] == pytest.approx(-1)


def test_patience_needs_validation_rows(build_reference):
    with pytest.raises(backpass.DataError, match="'patience' needs validation rows"):
        build_reference(PULLED).fit(ONES)


@pytest.mark.parametrize("objective", ["cd(rbm(v = x))", "pcd(rbm(v = x))", "2 * cd(rbm(v = x)) + sum(W^2)"])
def test_patience_refuses_a_contrast_alone(build_reference, objective):
    with pytest.raises(backpass.CompileError, match="does not measure fit"):
        build_reference(f"{RBM}train {{\nminimize {objective}\npatience = 2\n}}")


@pytest.mark.parametrize("earlier_epochs", [0, 4])
def test_train_prints_the_scores_of_the_weights_that_it_saves(
    cli, device_options, earlier_epochs, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "m.nn").write_text(PULLED)
    np.savez("ones.npz", **ONES)
    np.savez("halves.npz", **HALVES)
    command = f"train m.nn --data ones.npz --valid halves.npz -o run --resume {device_options}"
    if earlier_epochs:
        cli(f"{command} --epochs {earlier_epochs}")
    printed = cli(f"{command} --epochs 50")
    scores = dict(line.split() for line in printed.out.splitlines()[:-1])
    expected = {"valid_loss": (0.45 - 0.75**3) ** 2} | ({} if earlier_epochs else {"loss": 0.75**4})
    assert {name: float(value) for name, value in scores.items()} == pytest.approx(expected, rel=1e-3)
    assert "weights of epoch 3" in printed.err
