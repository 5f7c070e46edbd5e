"""Compile-time `if`, several results from a def, and the names that new words must leave free."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backpass

X = {"x": np.array([[1.0, 2, 3], [-4, 5, 6]])}
BRANCHES = """
const n = 1
input x: real[3]
def f(x, n) {
  if n == 0 { return x }
  if n == 1 {
    h = dense(x, 2)
  } else if n > 2 and shape(x)[n - 3] == 3 {
    param w: real = 2
    h = w * x
  }
  else { h = x[99] + undefined }
  return h
}
if n { output y = f(x, n) } else {
  output y = -f(x, n)
  output extra = 1
}
"""


def test_only_the_chosen_branch_is_checked_and_makes_parameters(build_reference):
    models = {n: build_reference(BRANCHES, consts={"n": n}) for n in (0, 1, 3)}
    assert {n: list(model.params) for n, model in models.items()} == {0: [], 1: ["y.h.W", "y.h.b"], 3: ["y.w"]}
    assert list(models[0].predict(X)) == ["y", "extra"]
    assert_allclose([models[n].predict(X)["y"] for n in (0, 3)], [-X["x"], 2 * X["x"]])
    with pytest.raises(backpass.CompileError, match="index 99"):
        build_reference(BRANCHES, consts={"n": 2})


def test_branches_in_loops_stages_and_energies(build_reference):
    model = build_reference("""
        const long = true
        input x: real[3]
        param w: real[3] = 0
        energy e(v: binary[3]) { if long { return -w @ v } else { return w @ v } }
        h = 0
        for i in range(5) { if i % 2 { h = h + i } else if not i { h = 100 } }
        output y = h * x
        if long { train first {
          minimize free_energy(e(v = x > 0))
          if long { epochs = 3 } else { epochs = 1 }
        } }""")
    assert len(model.fit(X)) == 3 and (model.params["w"] > 0).all()
    assert_allclose(model.predict(X)["y"], 104 * X["x"])


def test_a_branch_waits_for_an_open_size(build_reference):
    model = build_reference("""input x: real[n]
        if n > 2 { h = dense(x, 2) } else { h = x }
        output y = h
        train { minimize sum(y^2) }""")
    model.fit(X, epochs=1)
    assert list(model.params) == ["h.W", "h.b"]


def test_several_results(build_reference):
    model = build_reference("""
        input x: real[3]
        def cell(x, c) {
          state seen: real = 0
          seen := seen + 1
          param w: real = 2
          return w * x, w + c, seen
        }
        def passed_on(x) { return cell(x, 5) }
        h, c, _ = cell(x, 1)
        h, c = c, h
        a, _, _ = passed_on(x)
        output y = concat(h, c, a)
        output calls = concat(h.seen, a.cell.seen)
        train { minimize h * x[0]
          optimizer = sgd(lr = 0) }""")
    assert list(model.params) == ["h.w", "a.cell.w"]
    model.fit(X, epochs=2)
    found = model.predict(X)
    assert_allclose(found["y"], np.c_[[3, 3], 2 * X["x"], 2 * X["x"]])
    assert found["calls"][0].tolist() == [2, 0]  # a call acts if the objective reads any of its results


NEW_WORDS = "if else inf einsum pad broadcast scatter identity log_softmax erf round argmin cumsum rint fmod math"


@pytest.mark.parametrize("word", NEW_WORDS.split())
def test_a_new_word_is_still_free_as_a_name(build_reference, word):
    uses = {
        "input x: real[W]\noutput y = x * W\nparam w: real = 1\ntrain { minimize w * sum(y) }": 3,
        "input x: real[3]\nfor i in [1] { W = 1 }\nW = W + 1\nW: real = W\noutput y = x * W": 2,
        "input x: real[3]\ndef W(a) { return 2 * a }\noutput y = W(x)": 2,
        "input x: real[3]\ndef f(W) { return W, W }\nW, b = f(2)\noutput y = x * W": 2,
        "input x: real[3]\nstate W: real = 2\nfor i in [1] { }\nW := W\noutput y = x * W": 2,
        "input x: real[3]\ndef f() { state s: real = 2\nreturn s }\nW = f()\nW.s := 2\noutput y = x * W": 2,
        "input x: real[3]\nW ~ normal(2, 0)\noutput y = x * W": 2,
    }
    for source, factor in uses.items():
        model = build_reference(source.replace("W", word))
        if "train" in source:
            model.fit(X, epochs=1)
        assert_allclose(model.predict(X)["y"], factor * X["x"], err_msg=source)


MISTAKES = {
    "if x[0] > 0 { y = 1 }": "known at compile time; to choose between values, write where",
    "if training { y = 1 }": "known at compile time",
    "if [1, 0] { y = 1 }": "a condition must be a scalar",
    "if { y = 1 }": "'if' needs a condition",
    "else { y = 1 }": "'else' stands only after",
    "if 1 { y = 1 } elif 0 { y = 2 }": "write 'else if'",
    "if 1 { input z: real }": "outside any def, loop, 'if' or train block",
    "def f(a) { if a { return 1 } }": "must end with 'return', whichever way",
    "def f(a) { return a, a }\ny = f(x)": r"'f' gives 2 values, where one is needed; to take them, write a, b = f",
    "def f(a) { return a, a }\na, b, c = f(x)": "3 names here, for 2 values",
    "a, b = relu(x)": "2 names here, for 1 value",
    "a, a = x, x": "'a' is listed twice",
    "energy e(v: binary[3]) { return sum(v), 1 }": "'e' gives 2 values",
    "y = x[3:]": "this slice is empty",
    'y = "i" + 1': "is text",
    'y = sum("i")': "sum takes values, but is given text",
    "y = einsum(x, x)": "takes its subscripts first",
    'y = einsum("i,i", x)': "subscripts for 2 operands, but is given 1",
    'y = einsum("ij,i", x, x)': r"a letter for each axis, but has 'ij' for real\[3\]",
    'y = einsum("i,i", x, x[1:])': "'i' has the size 3 in one operand and 2 in another",
    'y = einsum("i,i->k", x, x)': "'k', which no operand has",
    'y = einsum("i,i->ii", x, x)': "'i' twice",
    'y = einsum("i1,i", x, x)': "cannot read 'i1'",
    'y = einsum("i,i->i->i", x, x)': "cannot read 'i->i'",
    'y = einsum("...,i->i", x, x)': r"result needs '\.\.\.'",
    'y = einsum("ii", outer(x, x[1:]))': "two axes of one operand, of 3 and 2",
    "y = broadcast(x, [2, 3, 3]) @ broadcast(x, [4, 3, 3])": "the leading sizes differ",
    "y = broadcast(x, [3, 2])": r"cannot broadcast \[3\] to \[3, 2\]",
    "y = pad(x, [[1, 1], [1, 1]])": "at most 1 leading axes",
    "y = pad(x, [[-1, 1]])": "cannot be negative",
    "y = pad(x, [[1, 1e12]])": "more elements than the limit",
    "y = pad(x, 1, value = x)": "'value' must be a scalar",
    "y = scatter(x, [0, 1], 2)": "one part for each index",
    "y = scatter(x, [0, 1, 2], 2)": "index 2 is out of range",
    "y = identity(1e6)": "more elements than the limit",
    "y = cumsum(x, axis = [])": "cumsum takes one axis",
    # Each suggestion could stand where the unknown name does.
    "y = x + inff": "did you mean 'inf'",
    "y = x + nan": "(?m)'nan' is not defined$",
    "y = sum(infe)": "did you mean 'inf'",
    "y = inff(x)": "did you mean 'infer'",
    "def twice(f, x) { return f(f(x)) }\nrely = 1\ny = twice(rellu, x)": "did you mean 'relu'",
    "state mean_x: real = 0\nmeans = 1\nmeanss := 1": "did you mean 'mean_x'",
    "param weight: real = 1\nweights = 2\ntrain { minimize weight\nonly = [weightss] }": "did you mean 'weight'",
    "param w: real = 1\ntrain { minimize w\noptimizer = sign_sgd() }": "(?m)no function 'sign_sgd'$",
}


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_is_explained(build_reference, text):
    with pytest.raises(backpass.CompileError, match=MISTAKES[text]):
        build_reference(f"input x: real[3]\n{text}")


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("assert n > 2", "4:1: error: 'n > 2' does not hold"),
        (
            'assert n == 3 and undefined, "{x} and {W} want {n} of {sizes}, {}"',
            "real[3] and real want 2 of [1, 2.5], {}",
        ),
        ('assert n > 2, "{sizez}"', "'sizez' is not defined; did you mean 'sizes'?"),
        ("assert x[0] > 0", "'assert' needs a condition that is known at compile time"),
        ("assert sizes > 0", "a condition must be a scalar"),
    ],
)
def test_an_assertion_that_fails(statement, message, build_reference):
    before = "input x: real[3]\nparam W: real = 1\nn, sizes = 2, [1, 2.5]\n"
    build_reference(f'{before}assert n < 3, "{{unread}}"\noutput y = x')
    with pytest.raises(backpass.CompileError) as caught:
        build_reference(f"{before}{statement}\noutput y = x")
    assert message in str(caught.value)
