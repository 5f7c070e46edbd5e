"""A layer whose parameters a stage does not train acts as in prediction, and keeps its states."""

import numpy as np
import pytest
from safetensors.numpy import load_file

X = np.random.default_rng(0).normal(5, 2, (8, 3))
SOURCE = """
input x: real[3]

def seen(v) {
  state count: real = 0
  count := count + 1
  return v + 10 * training
}
def own(v) {
  param gain: real = 1
  return gain * seen(v)
}
def encoder(v) { return batch_norm(v) + 100 * training }
shared def twice(v) { return batch_norm(v) }

a = encoder(x)
b = own(x)
c = twice(x) + twice(2 * x)
d = seen(x)
e = batch_norm(x)
param w: real = 0
metric first = a[0]
metric second = b[0]

train chosen {
  minimize w + sum(a + b + c + d + e)
  only = [w, e.beta]
  optimizer = sgd(lr = 0)
  epochs = 1
}
train stopped {
  minimize w + sum(stop_gradient(a + b + c) + d + e)
  optimizer = sgd(lr = 0)
  epochs = 1
}
train all {
  minimize w + sum(a + b + c + d + e)
  optimizer = sgd(lr = 0)
  epochs = 1
}
"""


def moved_states(model, stage, path):
    model.save(path)
    before = load_file(path)
    [entry] = model.fit({"x": X}, stage=stage)
    model.save(path)
    after = load_file(path)
    return entry, {name.split(".")[0] for name in before if "/" not in name and (before[name] != after[name]).any()}


def test_only_the_layers_that_a_stage_trains_move(build, tmp_path):
    model = build(SOURCE)
    for stage in ("chosen", "stopped"):
        entry, moved = moved_states(model, stage, tmp_path / "model.safetensors")
        assert moved == {"d", "e"}
        # The encoder around the frozen layer still sees `training`, as its dropout would.
        assert entry["first"] == pytest.approx(X[:, 0].mean() + 100, rel=1e-5)
        assert entry["second"] == pytest.approx(X[:, 0].mean(), rel=1e-5)
    entry, moved = moved_states(model, "all", tmp_path / "model.safetensors")
    assert moved == {"a", "b", "twice", "d", "e"}
    assert (entry["first"], entry["second"]) == pytest.approx((100, X[:, 0].mean() + 10), rel=1e-5)


def test_a_layer_that_the_block_assigns_to_is_not_frozen(build_reference, tmp_path):
    source = """
        input x: real[3]
        student = batch_norm(x)
        teacher = batch_norm(x)
        train copying {
          minimize squared_error(student, stop_gradient(teacher))
          teacher.gamma := student.gamma
          epochs = 1
        }
    """
    assert moved_states(build_reference(source), "copying", tmp_path / "m.safetensors")[1] == {"student", "teacher"}


def test_the_running_variance_is_unbiased(build):
    model = build("input x: real[3]\noutput h = batch_norm(x, 1, 0)\ntrain { minimize 0 * sum(h) }")
    model.fit({"x": X[:2]}, epochs=1)
    np.testing.assert_allclose(model.predict({"x": X})["h"], (X - X[:2].mean(0)) / X[:2].std(0, ddof=1), rtol=1e-4)
