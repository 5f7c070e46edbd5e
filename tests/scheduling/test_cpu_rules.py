"""Each of the CPU scheduler's rules acts where it should, and the step then gives NumPy's result."""

import numpy as np
import pytest

import backpass
from backpass.compiler import pipeline
from backpass.compiler.targets.opencl.emit import opencl_code
from backpass.compiler.targets.opencl.phases.expressions import ROWS
from backpass.compiler.targets.opencl.profile import Machine, Profile
from backpass.compiler.targets.opencl.schedule import schedule

TWO_CORES = Profile(vector_bytes=64, workers=2)
TEXTBOOK_ADAM = """
def textbook(w, g) {
  state m: real[shape(w)] = 0
  m := 0.9 * m + 0.1 * g
  return w - 0.01 * STEP
}
"""


def network(widths, batch, hidden="relu({})", optimizer="sgd(0.05)"):
    inputs, *middle, classes = widths
    layers = [f"h{n + 1} = {hidden.format(f'dense(h{n}, {width})')}" for n, width in enumerate(middle)]
    lines = [f"input x: real[{inputs}]", f"input y: class({classes})", "h0 = x", *layers]
    lines += [f"output p = softmax(dense(h{len(middle)}, {classes}))", "train {", "minimize -log(p[y])"]
    return "\n".join([*lines, f"optimizer = {optimizer}", f"batch = {batch}", "}"])


def planned(source, profile=TWO_CORES):
    request = pipeline.Request(source)
    [stage] = pipeline.differentiated(pipeline.elaborated(request)).stages
    plan = schedule(pipeline.simplified(stage.step), Machine(profile, "float32"))
    return plan, plan.waves.tasks


def kernel_text(source):
    plan, _ = planned(source)
    return opencl_code([plan], plan.machine).text.partition("Wave 0")[2]


@pytest.fixture
def trains_like_numpy(monkeypatch):
    def check(source, rows, profile=TWO_CORES):
        reference, random = backpass.compile(source, device="numpy"), np.random.default_rng(0)
        monkeypatch.setattr("backpass.building.build.profile_of", lambda *_: profile)
        model, width = backpass.compile(source, device="opencl"), int(reference.inputs["x"][5:-1])
        data = {"x": random.normal(size=(rows, width)).clip(0), "y": random.integers(3, size=rows)}
        losses = [[entry["loss"] for entry in each.fit(data, epochs=2)] for each in (model, reference)]
        np.testing.assert_allclose(*losses, rtol=1e-5)
        for name, value in reference.params.items():
            np.testing.assert_allclose(model.params[name], value, atol=2e-6, err_msg=name)

    return check


def test_a_core_owns_the_units_of_a_wide_layer_and_their_weights(trains_like_numpy):
    source = network([70, 1000, 40, 3], batch=4)
    plan, tasks = planned(source)
    wide = [task for task in tasks if task.phase.is_product and 1000 in task.phase.extents]
    assert len(wide) == 5 and all(task.phase.extents[task.axis] == 1000 for task in wide)
    assert plan.waves.per_step <= 4
    assert any(home.gap_axis is not None and home.arena == "state" for home in plan.memory.homes.values())
    trains_like_numpy(source, 11)


def test_a_core_sums_the_gradients_of_its_own_rows(trains_like_numpy):
    source = network([20, 24, 3], batch=500)
    _, tasks = planned(source)
    gradients = [task for task in tasks if task.phase.is_product and not task.phase.batched]
    assert len(gradients) == 2 and all(task.axis == ROWS for task in gradients)
    trains_like_numpy(source, 510)  # the last batch leaves one core with no rows


def test_many_cores_share_the_tiles_of_a_product(trains_like_numpy):
    source, many = network([300, 200, 3], batch=64), Profile(vector_bytes=64, workers=32)
    assert any(task.phase.batched and task.split == "tiles" for task in planned(source, many)[1])
    trains_like_numpy(source, 100, many)


def test_a_few_rows_stay_in_one_block():
    assert planned(network([100, 900, 100, 3], batch=4))[0].team.block_rows == 4


def test_a_small_step_stays_on_one_core():
    assert planned(network([16, 32, 3], batch=16))[0].team.workers == 1


def test_a_narrow_layer_has_its_lanes_along_its_terms(trains_like_numpy):
    source = network([20, 300, 3], batch=37)
    _, tasks = planned(source)
    assert any(task.phase.is_product and task.lanes.summed is not None for task in tasks)
    assert not any(task.lanes.transposes is not None for task in tasks)
    trains_like_numpy(source, 50)


@pytest.mark.parametrize(("hidden", "skips"), [("relu({})", True), ("tanh({})", False)])
def test_only_products_that_may_meet_zeros_skip_them(hidden, skips):
    plan, tasks = planned(network([8, 128, 128, 3], 64, hidden), Profile(vector_bytes=64, workers=1))
    assert any(plan.tilings[task].skipping for task in tasks if task.phase.extents == (128, 128)) == skips


def test_a_gradient_never_reaches_memory():
    _, tasks = planned(network([40, 50, 3], 16, optimizer="adam()"), Profile(vector_bytes=64, workers=1))
    gradients = [task for task in tasks if task.phase.is_product and not task.phase.batched]
    assert gradients and not any(task.phase.reduction.node in task.phase.writes for task in gradients)


def test_wide_vectors_draw_many_blocks_at_once(trains_like_numpy):
    source = network([8, 150, 3], 21, "dropout(tanh({}), 0.4)")
    assert "uniform_ahead(" in kernel_text(source)
    trains_like_numpy(source, 30)


@pytest.mark.parametrize(("step", "divides"), [("m / (1 - 0.9^step)", False), ("floor(m / (1 - 0.9^step))", True)])
def test_an_optimizer_multiplies_by_a_reciprocal_unless_a_jump_follows(trains_like_numpy, step, divides):
    source = TEXTBOOK_ADAM.replace("STEP", step) + network([8, 20, 3], 16, optimizer="textbook()")
    assert (
        any("const vec" in line and "_m_" in line and " / " in line for line in kernel_text(source).split("\n"))
        == divides
    )
    if not divides:
        trains_like_numpy(source, 30)
