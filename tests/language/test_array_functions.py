"""What `einsum`, `pad`, `scatter`, `cumsum` and `erf` promise beyond their values."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backpass
from backpass.base import functions
from backpass.compiler import pipeline
from backpass.compiler.ir.node import Node, topological
from backpass.compiler.ir.reductions import Contract


def test_erf_is_right_to_the_last_digits():
    x = np.concatenate([np.linspace(-7, 7, 100_001), np.logspace(-300, 0, 3001)])
    assert_allclose(functions.erf(x), np.vectorize(math.erf)(x), rtol=1e-15)
    assert functions.erf(x.astype(np.float32)).dtype == np.float32


@pytest.mark.parametrize(
    "call", ['"ij,jk,kl,l", A, A, A, x', '"l,ij,kl,jk", x, A, A, A', '"ij,jk,kl,lm,mn,n"' + ", A" * 5 + ", x"]
)
def test_einsum_multiplies_no_two_matrices_where_a_vector_will_do(call):
    source = f"input x: real[500]\nparam A: real[500, 500] = 0\noutput y = einsum({call})"
    nodes = topological(pipeline.elaborated(pipeline.Request(source)).outputs.values())
    assert {node.shape for node in nodes if isinstance(node.op, Contract)} == {(500,)}


def test_numpy_code_has_stacked_products_as_matmul():
    source = """input q: real[2, 3, 4]
        output scores = einsum("hqd,hkd->hqk", q, q)
        output mixed = einsum("qhd,khd->hqk", q, q)"""
    text = pipeline.compile_source(pipeline.Request(source)).text
    assert "q @ q.mT" in text and 'einsum("bijk,bljk->bjil", q, q)' in text and "np.einsum" not in text


def test_padding_is_known(build_reference):
    model = build_reference("input x: real[2] optional\noutput a = known(pad(x, 1))\noutput b = known(pad(x, 1, 7))")
    assert [found.tolist() for found in model.predict({"x": [[np.nan, 0]]}).values()] == [[[1, 0, 1, 1]]] * 2


ENERGY = """
input x: binary[4]
param W: real[2, 3, 2] ~ normal(0, 0.5)
param a: real[4] ~ normal(0, 0.5)
param b: real[2] ~ normal(0, 0.5)
energy e(v: binary[4], h: binary[3]) {
  coupling = einsum("ikj,ij,k", W, reshape(cumsum(v), [2, 2]), h) + pad(h, [[1, 0]]) @ v
  return -coupling - erf(a) @ v - b @ scatter(h, [1, 0, 1], 2)
}
output f = free_energy(e(v = x))
output means = infer(e(v = x)).h
train {
  minimize pcd(e(v = x), k = 2)
  optimizer = sgd(lr = 0.1)
  batch = 8
}
"""


def test_in_an_energy(build, build_reference):
    model, reference = build(ENERGY, dtype="float64"), build_reference(ENERGY, dtype="float64")
    v, h = (np.array(list(itertools.product((0, 1), repeat=n)), float) for n in (4, 3))
    for each in (model, reference):
        each.fit({"x": v[3:11]}, epochs=3)
    W, a, b = (model.params[name] for name in "Wab")
    assert_allclose(W, reference.params["W"], rtol=1e-9)
    scores = np.einsum("ikj,vij,hk->vh", W, v.cumsum(1).reshape(-1, 2, 2), h) + v[:, 1:] @ h.T + h @ b[[1, 0, 1]]
    weights = np.exp(scores + (v @ np.vectorize(math.erf)(a))[:, None])
    found = model.predict({"x": v})
    assert_allclose(found["f"], -np.log(weights.sum(1)), rtol=1e-9)
    assert_allclose(found["means"], weights @ h / weights.sum(1, keepdims=True), rtol=1e-9)
    assert_allclose(model.likelihood({"x": v})[0].value, np.log(weights.sum(1) / weights.sum()).mean(), rtol=1e-9)


@pytest.mark.parametrize(
    ("term", "refusal"),
    [("pad(v, [[1, 0]]) @ pad(v, [[0, 1]])", "two units"), ("v @ cumsum(v)", "two units"), ("sum(v % 2)", "remainder")],
)
def test_an_energy_that_cannot_be_sampled(build_reference, term, refusal):
    build_reference("energy e(v: real[3]) { return sum(pad(v, 1)^2) }")
    with pytest.raises(backpass.CompileError, match=refusal):
        build_reference(f"energy e(v: real[3]) {{ return sum(v^2) + {term} }}")


def test_only_a_nodes_annotations_ever_change(monkeypatch, build):
    def setting(node, name, value):
        assert name in ("name", "hint", "origin") or name not in vars(node), name
        object.__setattr__(node, name, value)

    monkeypatch.setattr(Node, "__setattr__", setting)
    source = ENERGY + "state seen: binary = 0\nseen := true\noutput best = argmin(batch_norm(x * seen))"
    assert build(source).explain("html")
