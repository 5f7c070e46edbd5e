"""Conditionals, free energies and log Z, against enumeration and quadrature."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny_energies import CLASSIFIER, DEEP, GAUSSIAN, KINDS, MIXED, RBM, SPELLINGS, slopes

import backpass
from backpass.checks.gradcheck import gradcheck

# Spelling is settled before a back end sees the graph, so kernels for each one are built only in the full run.
CASES = [
    *(pytest.param(tiny, on, id=f"{name}-{on}") for name, tiny in KINDS.items() for on in ("numpy", "opencl")),
    *(pytest.param(tiny, "numpy", id=f"{name}-numpy") for name, tiny in SPELLINGS.items()),
    *(pytest.param(tiny, "opencl", id=f"{name}-opencl", marks=pytest.mark.slow) for name, tiny in SPELLINGS.items()),
]


@pytest.mark.parametrize(("tiny", "on"), CASES)
def test_inference_and_its_gradient_are_exact(tiny, on):
    free, x = list(tiny.groups)[1:], tiny.rows(5)
    lines = [f"output mean_{name} = infer(m(v = x)).{name}" for name in free]
    lines += [f"input given_{name}: {tiny.groups[name]}" for name in free]
    lines += [f"output back = infer(m({', '.join(f'{name} = given_{name}' for name in free)})).v"]
    lines += ["output f = free_energy(m(v = x))", "train { minimize f }"]
    model = tiny.model(backpass.compile, "\n".join(lines), device=on)
    others = {name: tiny.rows(5, name) for name in free}
    found = model.predict({"x": x} | {f"given_{name}": rows for name, rows in others.items()})
    for row, v in enumerate(x):
        assert found["f"][row] == pytest.approx(tiny.free_energy(v=v))
        for name in free:
            assert_allclose(found[f"mean_{name}"][row], tiny.means(v=v)[name], atol=1e-7)
        assert_allclose(found["back"][row], tiny.means(**{n: r[row] for n, r in others.items()})["v"], atol=1e-7)
    expected = slopes(lambda params: np.mean([tiny.free_energy(params, v=v) for v in x]), tiny.params)
    gradients = model.gradients({"x": x})
    for name, slope in expected.items():
        assert_allclose(gradients.get(name, 0), slope, atol=1e-6)
    exact = model.log_partition()
    assert exact.low == exact.value == exact.high == pytest.approx(-tiny.free_energy())


@pytest.mark.parametrize("name", SPELLINGS)
def test_ais_takes_any_spelling(build_reference, name):
    estimate = SPELLINGS[name].model(build_reference, "output o = x").log_partition(method="ais", steps=100)
    assert estimate.value == pytest.approx(-SPELLINGS[name].free_energy(), abs=0.05)


@pytest.mark.parametrize("tiny", [DEEP, MIXED], ids=["deep", "mixed"])
def test_log_z_of_three_groups(build, tiny):
    assert tiny.model(build, "output o = x").log_partition("m").value == pytest.approx(-tiny.free_energy())


def test_the_outer_groups_are_exact_given_the_middle_one(build):
    rest = "input z: binary[2]\noutput f = free_energy(m(h = z))\noutput g = infer(m(h = z)).g"
    z = DEEP.groups["h"].states()
    found = DEEP.model(build, rest).predict({"z": z})
    assert_allclose(found["f"], [DEEP.free_energy(h=h) for h in z])
    assert_allclose(found["g"], [DEEP.means(h=h)["g"] for h in z])


def test_clamping_every_group_gives_the_energy(build_reference):
    x = RBM.rows(4)
    found = RBM.model(build_reference, "output f = free_energy(m(v = x, h = [1, 0]))").predict({"x": x})
    assert_allclose(found["f"], [RBM.free_energy(v=v, h=[1, 0]) for v in x])


def test_one_pair_of_units(build):
    model = build("""
        param W: real = 1
        energy m(v: binary, h: binary) { return -h * W * v }
        input x: real
        output f = free_energy(m(v = x))
    """)
    assert model.log_partition().value == pytest.approx(1.74367, abs=1e-5)
    model.set_params({"W": 100})
    assert model.predict({"x": [1]})["f"] == pytest.approx(-100)


@pytest.mark.parametrize("tiny", [*KINDS.values(), DEEP, MIXED], ids=[*KINDS, "deep", "mixed"])
@pytest.mark.slow_on_opencl
def test_the_interval_of_ais_holds_log_z(build, tiny):
    estimate = tiny.model(build, "output o = x").log_partition(method="ais", chains=256, steps=110, seed=1)
    assert estimate.low < -tiny.free_energy() < estimate.high < estimate.low + 0.3


@pytest.mark.parametrize(("units", "read"), [("binary[6]", "h"), ("class(2)[6]", "(onehot(h) @ [0, 1])")])
@pytest.mark.slow_on_opencl
def test_ais_weighs_modes_that_gibbs_cannot_cross(build, units, read):
    """All off and all on have a like mass at beta 1, one by its entropy and one by its energy."""
    model = build(f"""
        input x: real
        output o = x
        energy m(v: binary[200], h: {units}) {{ return sum({read}) * (176.9 - sum(v)) }}
    """)
    on = np.arange(7)
    truth = np.logaddexp.reduce(np.log([1, 6, 15, 20, 15, 6, 1]) - 176.9 * on + 200 * np.logaddexp(0, on))
    estimate = model.log_partition(method="ais", chains=64, steps=1000)
    assert truth - 1 < estimate.low < truth < estimate.high < truth + 1


@pytest.mark.parametrize(
    ("tiny", "kind"), [(RBM, "exact"), (GAUSSIAN, "exact"), (CLASSIFIER, "exact"), (DEEP, "bound")]
)
def test_the_likelihood_says_what_it_is(build_reference, tiny, kind):
    x = tiny.rows(6)
    [found] = tiny.model(build_reference, "train { minimize cd(m(v = x)) }").likelihood({"x": x})
    truth = tiny.free_energy() - np.mean([tiny.free_energy(v=v) for v in x])
    assert found.kind == kind
    assert found.value == pytest.approx(truth) if kind == "exact" else truth - 0.3 < found.value < truth


def test_enumeration_stops_at_its_limit(build_reference):
    model = build_reference("""
        input x: binary[26]
        param W: real[26, 26] = 0
        energy m(v: binary[26], h: binary[26]) { return -(h @ W @ v) }
        train { minimize cd(m(v = x)) }
    """)
    with pytest.raises(backpass.CompileError, match=r"2\^26 states.*2\^25.*ais"):
        model.log_partition()
    [found] = model.likelihood({"x": np.ones((2, 26))}, steps=50)
    assert found.kind == "estimate"
    assert found.low < -26 * np.log(2) < found.high < found.low + 0.2


@pytest.mark.parametrize("objective", ["cd(m(v = x), k = 3)", "pcd(m(v = x), k = 2)", "free_energy(m(v = x))"])
@pytest.mark.parametrize("tiny", [*KINDS.values(), DEEP, MIXED], ids=[*KINDS, "deep", "mixed"])
def test_gradcheck_passes(tiny, objective):
    checks = gradcheck(tiny.source(f"train {{ minimize {objective} }}"), device="numpy")
    assert {check.parameter for check in checks if check.ok} == set(tiny.shapes)
