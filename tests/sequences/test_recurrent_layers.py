"""The prelude's recurrent layers and cells, against PyTorch's."""

import numpy as np
import pytest
import torch

import backpass

LAYERS = {"rnn": torch.nn.RNN, "gru": torch.nn.GRU, "lstm": torch.nn.LSTM}
PARAMETERS = {"W_x": "weight_ih", "W_h": "weight_hh", "b_x": "bias_ih", "b_h": "bias_hh"}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(5, 6, 3))
# Padding at the end, at the start, within, nowhere and everywhere.
MASK = np.array([[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1], [1, 0, 1, 0, 0, 1], [1] * 6, [0] * 6])


def twin_of(kind, params, prefix):
    n, width = params[f"{prefix}.W_h"].shape[1], params[f"{prefix}.W_x"].shape[1]
    layer = LAYERS[kind](width, n, dtype=torch.float64)
    layer.load_state_dict(
        {f"{theirs}_l0": torch.tensor(params[f"{prefix}.{ours}"]) for ours, theirs in PARAMETERS.items()}
    )
    return layer


def states_of(layer, x, mask, reverse):
    """Runs on the real steps alone. A masked step has the state before it."""
    x, mask = (x[::-1], mask[::-1]) if reverse else (x, mask)
    states = [torch.zeros(1, layer.hidden_size, dtype=torch.float64)]
    states += [layer(torch.tensor(x[mask == 1]))[0]] if mask.any() else []
    states = torch.cat(states)[mask.cumsum()]
    return states.flip(0) if reverse else states


def check_layers(build, layers, x=X, mask=MASK, n=5, dtype="float64", tolerance=1e-9):
    """`layers` has each one's kind, whether it is masked, and whether it is reversed."""
    lines = [f"input x: real{list(x.shape[1:])}", f"input mask: binary[{x.shape[1]}]"]
    for number, (kind, masked, reverse) in enumerate(layers):
        lines.append(f"output y{number} = {kind}(x, {n}, {'mask' if masked else 1}, reverse = {int(reverse)})")
    terms = (f"sum(sin(y{number})) + sum(y{number}[-1]^2)" for number in range(len(layers)))
    lines.append(f"train {{ minimize {' + '.join(terms)}\noptimizer = sgd(lr = 1) }}")
    model, data = build("\n".join(lines), dtype=dtype), {"x": x, "mask": mask}
    before, found = model.params, model.predict(data)
    model.fit(data, epochs=1)
    for number, (kind, masked, reverse) in enumerate(layers):
        layer, rows = twin_of(kind, before, f"y{number}"), zip(x, mask if masked else np.ones_like(mask), strict=True)
        states = torch.stack([states_of(layer, row.reshape(len(row), -1), own, reverse) for row, own in rows])
        ((states.sin().sum() + (states[:, -1] ** 2).sum()) / len(x)).backward()
        np.testing.assert_allclose(found[f"y{number}"], states.detach(), atol=tolerance)
        for ours, theirs in PARAMETERS.items():
            name, expected = f"y{number}.{ours}", getattr(layer, f"{theirs}_l0").grad
            scale = max(1, expected.abs().max().item())
            np.testing.assert_allclose(
                before[name] - model.params[name], expected, atol=tolerance * scale, err_msg=name
            )


@pytest.mark.slow
def test_layers_equal_pytorchs_wherever_the_padding_lies(build):
    check_layers(build, [("gru", True, False), ("rnn", False, False)])


def test_an_lstm_equals_pytorchs_on_each_back_end(build):
    check_layers(build, [("lstm", True, True)])


@pytest.mark.parametrize("x", [X, X[:, :1], X[:, :, 0]], ids=["usual", "one step", "no width"])
def test_each_layer_each_way(x, build_reference):
    layers = [(kind, masked, reverse) for kind in LAYERS for masked, reverse in ((False, True), (True, False))]
    check_layers(build_reference, layers, x, MASK[:, : x.shape[1]])


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "shape", "n"), [(37, (20, 19), 40), (3, (1, 3), 1), (9, (100,), 16)])
def test_other_sizes_in_float32(rows, shape, n, build):
    x, mask = RANDOM.normal(size=(rows, *shape)), RANDOM.random((rows, shape[0])) < 0.8
    layers = [("lstm", False, False), ("gru", True, True), ("rnn", True, False)]
    check_layers(build, layers, x, mask.astype(int), n, "float32", 1e-4)


@pytest.mark.parametrize("kind", LAYERS)
def test_a_cell_in_a_scan_is_the_layer(kind, build_reference):
    step = "h, c = lstm_cell(v, h, c)" if kind == "lstm" else f"h = {kind}_cell(v, h)"
    model = build_reference(
        f"input x: real[6, 3]\nh: real[4] = 0\nc = h\nscan v in x {{ {step}\nyield states = h }}\noutput states",
        dtype="float64",
    )
    expected = twin_of(kind, model.params, "h")(torch.tensor(X).transpose(0, 1))[0].transpose(0, 1)
    np.testing.assert_allclose(model.predict({"x": X})["states"], expected.detach(), atol=1e-12)


def test_sequences_of_different_lengths_give_what_each_gives_alone(build_reference):
    source = """const length = 6
    input words: class(7)[length] optional
    e = embed(words, 3)
    forwards = lstm(e, 4, mask = known(words))
    backwards = gru(e, 4, mask = known(words), reverse = true)
    output z = concat(forwards[-1], backwards[0])"""
    sentences = [[3], [1, 6, 0], [2, 2, 5, 4, 0, 1]]
    together = build_reference(source).predict({"words": sentences})["z"]
    for words, found in zip(sentences, together, strict=True):
        alone = build_reference(source, consts={"length": len(words)}).predict({"words": [words]})["z"]
        np.testing.assert_allclose(found, alone[0], atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("gru(x[0, 0], 4)", "a sequence is"),
        ("lstm(x, 4, mask = [1, 0])", "one value for each of the 6 steps"),
        ("rnn_cell(x[0], 0)", "state is a vector"),
        ("lstm_cell(x[0], x[1], 0)", "'c' must have the shape"),
    ],
)
def test_wrong_shapes_are_named(call, message, build_reference):
    with pytest.raises(backpass.CompileError, match=message):
        build_reference(f"input x: real[6, 3]\ny = {call}")
