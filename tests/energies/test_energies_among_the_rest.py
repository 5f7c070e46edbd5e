"""Queries beside each other and the rest of the language. The two back ends write loops in unrelated ways."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from tiny_energies import DEEP, RBM

import backpass
from backpass.checks.gradcheck import gradcheck

PROGRAMS = {
    "a chain from a chain": """
        first = gibbs(m(v = x), k = 3)
        second = gibbs(m(g = first.g), k = 4)
        output o = concat(first.v, first.h, second.v, second.g, infer(m(v = second.v)).g)
        train { minimize cd(m(v = first.v), k = 2) + cd(m(v = x), k = 3) }
    """,
    "nothing clamped": """
        output o = concat(gibbs(m(), k = 3).v, infer(m()).v) * free_energy(m())
        train { minimize free_energy(m(v = x)) - free_energy(m(), steps = 2) }
    """,
    "stacked": """
        param T: real[2, 2] ~ normal(0, 1)
        energy top(rows: binary[2], iteration: class(2)) { return -(onehot(iteration) @ T @ rows) }
        t = infer(m(v = x), steps = 2).g
        output o = gibbs(top(rows = t), k = 3).iteration
        train one { minimize pcd(m(v = x), k = 3) + pcd(top(rows = t), k = 3) }
        train two { minimize pcd(top(rows = t)) + sum(t) }
    """,
    "conditioned on a query": """
        t = gibbs(m(v = x), k = 3).h + infer(m(v = x), steps = 2).g
        energy top(v: real[2], h: binary[2]) { return sum((v - t)^2) - h @ U @ v }
        output o = gibbs(top(v = t), k = 3).v
        train { minimize cd(top(v = t), k = 3) }
    """,
    "a score": """
        y = x * 1.0
        output o = grad(free_energy(m(v = y), steps = 2), y)
        train { minimize sum(o^2) }
    """,
    "two groups clamped": """
        output o = gibbs(m(v = x, g = x[0:2]), k = 3).g
        metric e = sqrt(batch_mean(sum(o)))
        train { minimize pcd(m(v = x, g = x[0:2]), k = 3) + cd(m(v = x, h = x[1:3], g = 1), k = 2) }
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_both_back_ends_agree(name):
    data, results = {"x": DEEP.rows(13)}, []
    for on in ("numpy", "opencl"):
        model = DEEP.model(backpass.compile, PROGRAMS[name], device=on)
        losses = [entry["loss"] for entry in model.fit(data, epochs=2)]
        results.append(model.params | model.predict(data) | {"losses": losses})
    for key, value in results[0].items():
        assert np.isfinite(value).all()
        assert_allclose(results[1][key], value, atol=1e-7, err_msg=key)


@pytest.mark.parametrize("name", PROGRAMS)
def test_gradcheck_passes_on_each(name):
    assert all(check.ok for check in gradcheck(DEEP.source(PROGRAMS[name]), device="numpy"))


def test_pcd_takes_a_new_batch_size_and_validation_rows(build_reference):
    model, data = RBM.model(build_reference, "train { minimize pcd(m(v = x), k = 2) }"), {"x": RBM.rows(13)}
    for batch in (10, 4, 20):
        [entry] = model.fit(data, valid=data, epochs=1, batch=batch)
        assert np.isfinite([entry["loss"], entry["valid_loss"]]).all()


@pytest.mark.parametrize("k", [1, 3])
@pytest.mark.parametrize(("units", "read"), [("binary[2]", "v"), ("class(2)", "onehot(v)")])
def test_a_bad_precision_is_not_lost_in_the_draws_that_follow(build, units, read, k):
    model = build(f"""
        input x: {units}
        param p: real = 1
        energy m(v: {units}, h: real[2]) {{ return p * sum(h^2) - h @ {read} }}
        output v = gibbs(m(v = x), k = {k}).v
    """)
    data = {"x": np.ones((50, 2) if read == "v" else 50, int)}
    drawn = model.predict(data)["v"]
    assert set(drawn.flat) == {0, 1}
    assert (drawn.dtype == np.int64) == (read != "v")
    for precision in (0, -1):
        model.set_params({"p": precision})
        with pytest.raises(backpass.TrainingError, match="precision"):
            model.predict(data)


def test_a_precision_that_is_bad_in_one_round_only_is_reported(build):
    model = build("""
        input x: binary
        energy m(v: binary, h: real) { return (1 - 2 * v) * h^2 + 100 * v }
        output v = gibbs(m(v = x), k = 3).v
    """)
    assert not model.predict({"x": [0, 0]})["v"].any()
    with pytest.raises(backpass.TrainingError, match="precision"):
        model.predict({"x": [0, 1]})


def test_a_checked_class_draw_is_still_an_index(build):
    model = build("""
        input x: class(2)
        param table: real[2] = [10, 20]
        energy m(v: class(2), h: real[2]) { return sum(h^2) - h @ onehot(v) }
        output v = gibbs(m(v = x), k = 2).v
        output picked = table[v] + onehot(v)[1]
    """)
    found = model.predict({"x": np.ones(20, int)})
    assert_allclose(found["picked"], 10 + 11 * found["v"])
