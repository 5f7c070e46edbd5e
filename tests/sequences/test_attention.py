"""`embed`, `linear` and `attention`, with PyTorch as the second opinion."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from backpass import CompileError

RNG = np.random.default_rng(0)
CLOSE = {"rtol": 2e-4, "atol": 2e-5}

# Heads, whether it is causal, and whether it is masked, for each output.
USES = {"plain": (2, False, False), "causal": (3, True, False), "masked": (1, False, True), "both": (2, True, True)}
# Padded at the end, at the start and within, and then with nothing left, and with no padding.
WORDS = np.array([[3, 1, 0, -1, -1], [-1, -1, 2, 6, 2], [4, -1, 5, -1, 1], [-1] * 5, [0, 6, 6, 1, 3]])


def source(length):
    lines = [f"input words: class(7)[{length}] optional", "e = embed(words, 4)", "h = linear(e, 6)"]
    for name, (heads, causal, masked) in USES.items():
        options = ", causal = true" * causal + ", mask = known(words)" * masked
        lines.append(f"output {name} = attention(h, {heads}{options})")
    return "\n".join([*lines, f"train {{ minimize {' + '.join(f'sum(sin({name}))' for name in USES)} }}"])


def with_random_weights(model):
    random = np.random.default_rng(1)
    model.set_params({name: random.normal(0, 0.5, value.shape) for name, value in model.params.items()})
    return model


def in_pytorch(params, words):
    """The outputs and the gradients. PyTorch's fused attention also gives zeros where a query sees no key."""
    w = {name: torch.tensor(value, dtype=torch.float64, requires_grad=True) for name, value in params.items()}
    words, outputs = torch.tensor(words), {}
    e = torch.nn.functional.embedding(words + 1, torch.cat([torch.zeros(1, 4), w["e.E"]]))
    h = torch.nn.functional.linear(e, w["h.W"], w["h.b"])
    later = torch.ones(words.shape[1], words.shape[1], dtype=torch.bool).triu(1)
    names = {"in_proj_weight": "W_qkv", "in_proj_bias": "b_qkv", "out_proj.weight": "W_out", "out_proj.bias": "b_out"}
    for name, (heads, causal, masked) in USES.items():
        layer = torch.nn.MultiheadAttention(6, heads, batch_first=True)
        masks = {"attn_mask": later if causal else None, "key_padding_mask": words < 0 if masked else None}
        weights = {theirs: w[f"{name}.{ours}"] for theirs, ours in names.items()}
        outputs[name], _ = torch.func.functional_call(layer, weights, (h, h, h), masks | {"need_weights": False})
    (sum(each.sin().sum() for each in outputs.values()) / len(words)).backward()
    return {name: each.detach() for name, each in outputs.items()}, {name: each.grad for name, each in w.items()}


def assert_close(found, expected):
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        assert np.isfinite(found[name]).all()
        assert_allclose(found[name], value, **CLOSE, err_msg=name)


@pytest.mark.parametrize(
    "length", [5, pytest.param(1, marks=pytest.mark.slow), pytest.param(35, marks=pytest.mark.slow)]
)
def test_values_and_gradients_are_pytorchs(build, length):
    model, words = with_random_weights(build(source(length))), np.tile(WORDS, 7)[:, :length]
    outputs, gradients = in_pytorch(model.params, words)
    assert_close(model.predict({"words": words}), outputs)
    assert_close(model.gradients({"words": words}), gradients)


@pytest.mark.parametrize("length", [5, 1])
def test_onnx_gives_pytorchs_values(build_reference, in_onnx_runtime, length):
    model, words = with_random_weights(build_reference(source(length))), WORDS[:, :length]
    assert_close(in_onnx_runtime(model, {"words": words}), in_pytorch(model.params, words)[0])


def test_a_padded_sequence_gives_what_it_gives_alone(build_reference):
    padded, alone = (with_random_weights(build_reference(source(length))) for length in (5, 3))
    outputs = padded.predict({"words": WORDS})
    for row, words in enumerate(WORDS[:3]):
        expected = alone.predict({"words": [words[words >= 0]]})
        for name in ("masked", "both"):
            assert_allclose(outputs[name][row, words >= 0], expected[name][0], **CLOSE)


def test_a_query_that_sees_no_key_gives_only_the_bias(build_reference):
    model = with_random_weights(build_reference(source(5)))
    outputs = model.predict({"words": WORDS})
    assert (outputs["masked"][3] == model.params["masked.b_out"]).all()
    assert (outputs["both"][1, :2] == model.params["both.b_out"]).all()


def test_embed_and_linear_take_any_shape(build_reference):
    model = build_reference("""
        input word: class(5)
        input grid: class(4)[2, 3]
        one = embed(word, 3)
        many = embed(grid, 3)
        output vector = linear(one, 2)
        output block = linear(many, 1)""")
    w, word, grid = with_random_weights(model).params, RNG.integers(5, size=6), RNG.integers(4, size=(6, 2, 3))
    assert (w["one.E"].shape, w["many.E"].shape) == ((5, 3), (4, 3))
    expected = {
        "vector": w["one.E"][word] @ w["vector.W"].T + w["vector.b"],
        "block": w["many.E"][grid] @ w["block.W"].T + w["block.b"],
    }
    assert_close(model.predict({"word": word, "grid": grid}), expected)


@pytest.mark.parametrize(
    ("kind", "call", "message"),
    [
        ("real[6]", "attention(x, 2)", "a sequence is [length, width], but this is real[6]"),
        ("real[4, 6]", "attention(x, 4)", "'heads' is 4, which must divide the width of real[4, 6]"),
        ("real[4, 6]", "attention(x, 0)", "'heads' is 0"),
        ("real[4, 4]", "attention(x, 2, mask = x > 0)", "one value for each of the 4 steps"),
        ("real[4, 6]", "attention(x, 2, mask = x[0] > 0)", "one value for each of the 4 steps"),
        ("real", "linear(x, 2)", "acts on the last axis"),
        ("real[4]", "embed(x, 2)", "class"),
    ],
)
def test_wrong_use_is_an_error_at_the_call(build_reference, kind, call, message):
    with pytest.raises(CompileError) as caught:
        build_reference(f"input x: {kind}\noutput y = {call}")
    first_line = str(caught.value).splitlines()[0]
    assert f":2:12: error: in {call.partition('(')[0]}: " in first_line and message in first_line
