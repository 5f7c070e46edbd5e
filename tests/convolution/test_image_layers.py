"""The prelude's layers for images and signals, with PyTorch as the second opinion."""

import tracemalloc

import numpy as np
import pytest
import torch
from conftest import builder
from image_cases import KNOWN_TRAPS, check_against_pytorch, conv, conv_transpose, random_cases
from numpy.testing import assert_allclose, assert_array_equal

from backpass import CompileError

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("on", ["numpy", "opencl", pytest.param("opencl-gpu-style", marks=pytest.mark.slow)])
def test_known_traps_have_pytorchs_values_and_gradients(on):
    check_against_pytorch(builder(on), KNOWN_TRAPS)


def test_random_shapes_on_numpy(build_reference):
    check_against_pytorch(build_reference, random_cases(0, 24))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_random_shapes(build, seed):
    check_against_pytorch(build, random_cases(seed, 12))


def test_numpy_takes_large_windows_in_pieces(build_reference):
    cases = [conv((40, 50, 9), 3, 5), conv((70, 60), 2, 7), conv((30, 40, 16), 16, groups=16), conv((3, 3, 2), 1100)]
    cases += [conv((700, 2), 2, 600, axes=1), conv_transpose((30, 40, 2), 9, 4, stride=2)]
    check_against_pytorch(build_reference, cases)


def test_numpy_never_holds_all_the_windows(build_reference):
    model = build_reference("input x: real[64, 64, 4]\ntrain { minimize sum(conv2d(conv2d(x, 4, 9), 4, 9)^2) }")
    data = {"x": RNG.normal(size=(16, 64, 64, 4)).astype("f")}
    model.gradients(data)
    tracemalloc.start()
    model.gradients(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * data["x"].nbytes  # one layer's windows are 62 times as large


def test_tied_winners_share_one_gradient(build):
    model = build("""
        input x: real[2, 4]
        param shift: real[2, 4] = 0
        train { minimize sum(max_pool2d(x + shift)) }""")
    gradient = model.gradients({"x": [[[3, 3, -1, -1], [3, 0, -1, -1]]]})["shift"]
    assert_allclose(gradient, [[1 / 3, 1 / 3, 1 / 4, 1 / 4], [1 / 3, 0, 1 / 4, 1 / 4]], rtol=1e-6)


def test_batch_norm_by_channel_follows_pytorch_down_to_a_batch_of_one_row(build):
    model = build("""
        input x: real[4, 3, 5]
        output last = batch_norm(x, axis = -1)
        output first = batch_norm(x, axis = 0)
        train {
          minimize sum(sin(last + x)) + sum(sin(first + x))
          optimizer = sgd(lr = 0.01)
          batch = 4
          shuffle = false
        }""")
    data = RNG.normal(1, 2, (9, 4, 3, 5))
    model.fit({"x": data}, epochs=1)
    for name, axis in {"last": 3, "first": 1}.items():
        x = torch.tensor(data).movedim(axis, 1)
        layer = torch.nn.BatchNorm2d(x.shape[1]).double()
        optimizer = torch.optim.SGD(layer.parameters(), 0.01)
        for batch in x.split(4):
            optimizer.zero_grad()
            ((layer(batch) + batch).sin().sum() / len(batch)).backward()
            optimizer.step()
        expected = layer.eval()(x).movedim(1, axis).detach()
        assert_allclose(model.predict({"x": data})[name], expected, rtol=1e-4, atol=1e-5)


def test_random_flip_mirrors_half_of_the_examples_and_only_in_training(build_reference):
    model = build_reference("""
        input x: real[2, 3, 2]
        param w: real = 0
        output y = random_flip(x)
        metric mirrored = min(y == x[:, ::-1])
        metric whole = mirrored or min(y == x)
        train { minimize w^2 }""")
    data = {"x": RNG.normal(size=(2000, 2, 3, 2)).astype("f")}
    [entry] = model.fit(data, epochs=1)
    assert entry["mirrored"] == pytest.approx(0.5, abs=0.04) and entry["whole"] == 1
    assert_array_equal(model.predict(data)["y"], data["x"])


@pytest.mark.parametrize(
    ("shape", "call", "message"),
    [
        ("4, 6, 3", "conv2d(x, 2, 5)", "a window of [5, 5] does not fit in [4, 6, 3]"),
        ("4, 6, 3", "conv2d(x, 2, dilation = 2)", "which spans [5, 5] when dilated"),
        ("784", "conv2d(x, 2)", "[height, width, channels], but this is real[784]; reshape it first"),
        ("784", "max_pool2d(x)", "but this is real[784]"),
        ("784", "upsample2d(x)", "but this is real[784]"),
        ("784", "random_flip(x)", "but this is real[784]"),
        ("4, 6, 3", "conv1d(x, 2)", "a signal is [length] or [length, channels], but this is real[4, 6, 3]"),
        ("4, 6, 3", "conv2d(x, 4, groups = 2)", "'groups' is 2, which must divide both the 3 channels"),
        ("4, 6, 4", "conv2d(x, 3, groups = 2)", "of real[4, 6, 4] and the 3 filters"),
        ("4, 6, 4", "conv2d(x, 4, groups = 0)", "'groups' is 0"),
        ("4, 6, 3", "conv2d(x, [2, 2])", "'n' must be one whole number"),
        ("4, 6, 3", "conv_transpose2d(x, [2, 2])", "'n' must be one whole number"),
        ("4, 6, 3", "conv2d(x, 2, [3, 3, 3])", "'kernel' must be a number, or a list of 2, but it is [3, 3, 3]"),
        ("4, 6, 3", "conv2d(x, 2, 2.5)", "'kernel' must be whole and at least 1, but it is 2.5"),
        ("4, 6, 3", "conv2d(x, 2, stride = 0)", "'stride' must be at least 1"),
        ("4, 6, 3", "conv2d(x, 2, padding = -1)", "'padding' must be whole and at least 0, but it is -1"),
        ("4, 6, 3", 'conv2d(x, 2, padding = "same")', "text"),
        ("4, 6, 3", "max_pool2d(x, padding = 2)", "a padding of [2, 2], a window of [2, 2] could hold nothing but"),
        ("4, 6, 3", "conv_transpose2d(x, 2, output_padding = 1)", "must be less than 'stride'"),
        ("2, 2, 3", "conv_transpose2d(x, 2, padding = 2)", "leaves nothing of the result, which is [4, 4]"),
        ("4, 6, 3", "batch_norm(x, axis = 3)", "'axis' must be one of the axes of real[4, 6, 3], but it is 3"),
        ("4, 6, 3", "layer_norm(x, axis = [0, 1])", "but it is [0, 1]"),
    ],
)
def test_wrong_use_is_an_error_at_the_call(build_reference, shape, call, message):
    with pytest.raises(CompileError) as caught:
        build_reference(f"input x: real[{shape}]\noutput y = {call}")
    first_line = str(caught.value).splitlines()[0]
    assert f":2:12: error: in {call.partition('(')[0]}: " in first_line and message in first_line


def test_a_model_may_use_the_new_names_as_its_own(build_reference):
    model = build_reference("""
        input windows: real[4, 4]
        def conv2d(x) { return 2 * x }
        def pools(x) { return -x }
        param overlap_add: real = 1
        assert = conv2d(windows) * overlap_add
        output with_channels = max_pool2d(pools(assert))
        train { minimize sum(with_channels) }""")
    x = np.arange(16.0).reshape(1, 4, 4)
    assert_array_equal(model.predict({"windows": x})["with_channels"], -2 * x[:, ::2, ::2])
    assert model.gradients({"windows": x})["overlap_add"] == -40
