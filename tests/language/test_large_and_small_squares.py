"""Norms and their kin, of values whose squares overflow or vanish."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backpass

X, UNIT = np.array([3.0, -4, 12]), np.array([3, -4, 12]) / 13
# For x = size * X: the value over size, and the gradient of the value.
NORMS = {
    "norm(x)": (13, UNIT),
    "sqrt(sum(x * x))": (13, UNIT),
    "sum(x^2)^0.5": (13, UNIT),
    "sqrt(x @ x)": (13, UNIT),
    "sqrt(x[0]^2 + x[1]^2)": (5, [0.6, -0.8, 0]),
    "sqrt(3 * mean(x^2))": (13, UNIT),
    "sqrt(sum([1, 1, 0] * x^2))": (5, [0.6, -0.8, 0]),
    "sum(sqrt(sum(reshape(concat(x, 2 * x), [2, 3])^2, axis = 1, keepdims = true)))": (39, 3 * UNIT),
    "sum(abs(x)^3)^(1 / 3)": (1819 ** (1 / 3), X * abs(X) / 1819 ** (2 / 3)),
}
SIZES = {"float32": [1e20, 1e36, 1e-25, 1e-36, 1], "float64": [1e160, 1e300, 1e-170, 1e-300, 1]}


@pytest.fixture(params=["float32", pytest.param("float64", marks=pytest.mark.slow)])
def dtype(request):
    return request.param


def test_norms_and_normalisations(build, dtype):
    lines = [f"output v{n} = {text}\noutput g{n} = grad(v{n}, x)" for n, text in enumerate(NORMS)]
    lines += ["output layer = layer_norm(x)", "output direction = x * (sum(x^2) + 1e-12)^-0.5"]
    sizes = np.array([*SIZES[dtype], 0])
    found = build("input x: real[3]\n" + "\n".join(lines), dtype=dtype).predict({"x": np.outer(sizes, X)})
    for n, (text, (value, gradient)) in enumerate(NORMS.items()):
        assert_allclose(found[f"v{n}"], value * sizes, rtol=1e-5, err_msg=text)
        assert_allclose(found[f"g{n}"], np.outer(sizes > 0, gradient), rtol=1e-5, err_msg=text)
    for name, x, eps in (("layer", X - X.mean(), 1e-5), ("direction", X, 1e-12)):
        length = np.sqrt(np.mean(x**2)) if name == "layer" else 13
        assert_allclose(found[name], np.outer(sizes / np.hypot(sizes * length, eps**0.5), x), rtol=1e-5, err_msg=name)


def test_a_masked_element_may_be_of_any_size(build):
    model = build("input x: real[3]\ninput keep: binary[3]\noutput length = sqrt(sum(keep * x^2))")
    assert_allclose(model.predict({"x": [[3, 4, 1e30]], "keep": [[1, 1, 0]]})["length"], 5, rtol=1e-6)


def test_a_root_mean_square_over_the_batch(build):
    model = build("input x: real\noutput rms = sqrt(batch_mean(x^2))")
    for size in SIZES["float32"]:
        assert_allclose(model.predict({"x": size * X})["rms"], size * 13 / 3**0.5, rtol=1e-5)


def clipped(length):
    return f"""
        input x: real[{length}]
        param w: real[{length}] = 0
        param b: real = 0
        train {{
          minimize (w - stop_gradient(w)) @ x + (b - stop_gradient(b)) * x[0]
          optimizer = sgd(lr = 1)
          clip = 2
          epochs = 1
        }}
    """


@pytest.mark.parametrize("length", [3, 3000])
def test_a_clipped_step_has_the_bound_as_its_norm(build, dtype, length):
    largest = {"float32": 1e36 if length == 3 else 1e30, "float64": 1e295}[dtype]
    x = np.resize(X, length)
    gradient = np.append(x, x[0])
    for size in (largest, SIZES[dtype][0], 1, 2.01 / np.linalg.norm(gradient), 1e-6, 1e-25, 0):
        model = build(clipped(length), dtype=dtype)
        model.fit({"x": [size * x]})
        step = -np.append(model.params["w"], model.params["b"])
        assert_allclose(step, gradient * min(size, 2 / np.linalg.norm(gradient)), rtol=1e-5)


def test_a_gradient_too_large_to_clip_is_reported(build):
    with pytest.raises(backpass.TrainingError, match="clip = 2"):
        build(clipped(3)).fit({"x": [[3e38, 3e38, 3e38]]})


@pytest.mark.parametrize("optimizer", ["adam", pytest.param("adagrad", marks=pytest.mark.slow)])
def test_an_optimizer_whose_squares_overflow_is_reported(build, optimizer):
    model = build(f"input x: real[2]\nparam w: real[2] = 0\ntrain {{\n minimize w @ x\n optimizer = {optimizer}()\n}}")
    with pytest.raises(backpass.TrainingError, match=f"(?s)at step 1 .*scale the inputs.*{optimizer}"):
        model.fit({"x": [[3e21, 1]]})


def test_data_too_large_to_standardize_is_refused(build):
    model = build("input x: real\nparam w: real = 0\ntrain { minimize w * standardize(x) }")
    with pytest.raises(backpass.DataError, match="'x' overflows.*float64"):
        model.fit({"x": 1e20 * X})


def test_a_generated_module_reports_an_optimizer_that_overflows(cli, tmp_path):
    (tmp_path / "m.nn").write_text("input x: real\nparam w: real = 0\ntrain { minimize w * x }")
    cli(f"compile {tmp_path}/m.nn -o {tmp_path}/m.py")
    module = runpy.run_path(str(tmp_path / "m.py"))
    with pytest.raises(module["TrainingError"], match="optimizer's state overflowed"):
        module["fit"](module["init"](), {"x": [3e21]})
