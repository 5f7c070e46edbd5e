"""A missing class is never learned as class 0."""

import json
import runpy

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import backpass

HEAD = """
input x: real[2]
input y: class(3) optional
input ys: class(3)[2] optional
input t: real optional
param E: real[3, 3] = 0
p = softmax(dense(x, 3))
energy joint(c: class(3), h: binary[3]) { return -(onehot(c) @ E @ h) }
"""


def test_cross_entropy_skips_what_is_missing(build):
    source = """
        input y: class(3)[2] optional
        param a: real[2, 3] = 0
        one_by_one = 0
        for i in range(2) { one_by_one = one_by_one + cross_entropy(softmax(a[i]), y[i]) }
        metric apart = one_by_one
        train { minimize cross_entropy(softmax(a), y) }
    """
    model, data = build(source), {"y": [[1, -1]]}
    assert model.evaluate(data) == pytest.approx({"loss": np.log(3), "apart": np.log(3)})
    np.testing.assert_allclose(model.gradients(data)["a"], [[1 / 3, -2 / 3, 1 / 3], [0, 0, 0]], atol=1e-6)


def test_binary_cross_entropy_skips_what_is_missing(build):
    source = """
        input t: binary[3] optional
        param a: real[3] = [0, 200, -200]
        metric smoothed = binary_cross_entropy([0.5, 0.5, 0.5], 0.9 * t + 0.05)
        train { minimize binary_cross_entropy(sigmoid(a), t) }
    """
    model, data = build(source), {"t": [[1, np.nan, 1]]}
    assert model.evaluate(data) == pytest.approx({"loss": np.log(2) + 200, "smoothed": 3 * np.log(2)})
    np.testing.assert_allclose(model.gradients(data)["a"], [-0.5, 0, -1], atol=1e-6)


def test_known_goes_wherever_the_elements_go(build):
    source = """
        input y: class(3)[2, 3] optional
        input z: class(2) optional
        input i: class(2)
        def flags(v) { return known(v) }
        typed: class(3)[2, 3] = stop_gradient(y)
        counts = 0
        for row in y { counts = counts + flags(row) }
        output counts
        output moved = flags(concat(flatten(transpose(typed))[::-1], z, i, [z, 1]))
        output chosen = known(y[i])
        output by_missing = known(y[z])
        output picked = known(pick(transpose(y), [i, 0, 1]))
        output filled = known(where(known(y), y, 2))
        output unrelated = known(2 * i + known(z))
    """
    y, z, i = np.array([[[0, -1, 2], [-1, -1, 1]], [[1, 1, -1], [0, -1, 0]]]), np.array([-1, 1]), np.array([1, 0])
    found, flags, ones = build(source).predict({"y": y, "z": z, "i": i}), y >= 0, np.ones(2)
    np.testing.assert_array_equal(found["counts"], flags.sum(1))
    moved = np.column_stack([flags.transpose(0, 2, 1).reshape(2, -1)[:, ::-1], z >= 0, ones, z >= 0, ones])
    np.testing.assert_array_equal(found["moved"], moved)
    np.testing.assert_array_equal(found["chosen"], flags[[0, 1], i])
    np.testing.assert_array_equal(found["by_missing"], [[0, 0, 0], flags[1, 1]])
    np.testing.assert_array_equal(found["picked"], [[0, 0, 1], [1, 1, 1]])
    assert found["filled"].all()
    assert found["unrelated"].all()


@pytest.mark.parametrize("value", ["y + 1", "relu(t)", "sum(ys)", "concat(2 * t, t)[1]", "onehot(y)"])
def test_known_does_not_follow_arithmetic(build_reference, value):
    with pytest.raises(backpass.CompileError, match="known cannot follow"):
        build_reference(f"{HEAD}output k = known({value})")


@pytest.mark.parametrize(
    ("objective", "name"),
    [
        ("-log(p[y])", "y"),
        ("-log(p[y]) * known(t)", "y"),
        ("-sum(log(pick(softmax(E[:2]), ys)))", "ys"),
        ("-(onehot(y) @ log(p))", "y"),
        ("-sum((range(3) == y) * log(p))", "y"),
        ("sum(E[ys[0], ys[1]])", "ys"),
        ("cross_entropy(softmax(E[ys[0]]), y)", "ys"),
        ("cross_entropy(p, 2 - y)", "y"),
        ("cross_entropy(p, t > 0)", "t"),
        ("cd(joint(c = y))", "y"),
        ("free_energy(joint(c = y))", "y"),
    ],
)
def test_choosing_by_an_optional_class_needs_its_known(build_reference, objective, name):
    with pytest.raises(backpass.CompileError, match=rf"'{name}' is optional.*known\({name}\)"):
        build_reference(f"{HEAD}train {{ minimize {objective} }}")


@pytest.mark.parametrize(
    "objective",
    [
        "where(known(y), -log(p[y]), 0)",
        "known(y) * cd(joint(c = y))",
        "known(y) * cross_entropy(p, 2 - y)",
        "cross_entropy(softmax(E[ys[0]]), ys[1])",
        "cross_entropy(p, argmax(dense([t], 3)))",
        "(p[0] - t)^2",
    ],
)
def test_other_objectives_train(build_reference, objective):
    data = {"x": [[1, 2], [0, 1]], "y": [1, -1], "ys": [[0, 1], [2, -1]], "t": [np.nan, 1]}
    assert np.isfinite(build_reference(f"{HEAD}train {{ minimize {objective} }}").fit(data, epochs=1)[0]["loss"])


def test_a_saved_model_with_such_an_objective_does_all_but_train(build, load, cli, tmp_path, device_options):
    source = "input x: real[2]\ninput y: class(3) optional\noutput p = softmax(dense(x, 3))\ntrain { minimize LOSS }"
    model, data = build(source.replace("LOSS", "cross_entropy(p, y)")), {"x": [[1.0, 2], [0, 1]], "y": [1, -1]}
    model.fit(data, epochs=1)
    model.save(path := tmp_path / "old.safetensors")
    with safe_open(path, "numpy") as file:
        metadata = json.loads(json.dumps(file.metadata()).replace("cross_entropy(p, y)", "-log(p[y])"))
    save_file(load_file(path), path, metadata)
    old = load(path)
    np.testing.assert_array_equal(old.predict(data)["p"], model.predict(data)["p"])
    assert old.evaluate(data)["loss"] > model.evaluate(data)["loss"]
    with pytest.raises(backpass.CompileError, match=r"where\(known\(y\), -log\(p\[y\]\), 0\)"):
        old.fit(data)
    np.savez(rows := tmp_path / "rows.npz", **data)
    for command in ("predict", "eval"):
        cli(f"{command} {path} --data {rows} {device_options}")
    for command in ("check", "explain", "gradcheck --device numpy", f"compile -o {tmp_path}/module.py"):
        cli(f"{command} {path}")
    module = runpy.run_path(tmp_path / "module.py")
    with pytest.raises(module["CompileError"], match="'y' is optional"):
        module["fit"](module["init"](), data)
    for suffix in ("py", "onnx"):
        cli(f"export {path} -o {tmp_path}/exported.{suffix}")
    assert "known(y)" in cli(f"train {path} --data {rows} -o {tmp_path}/new {device_options}", status=1).err
