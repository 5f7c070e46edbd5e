"""The prelude's layers, losses and optimizers, with PyTorch as the second opinion."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch import optim
from torch.nn import functional as F

RNG = np.random.default_rng(0)
X, T, Y = RNG.normal(size=(17, 5)), RNG.uniform(size=(17, 7)), RNG.integers(7, size=17)
START = RNG.normal(size=(7, 5))
x, t, y = map(torch.tensor, (X, T, Y))

# Each is a function of a = W @ x, and the loss is the mean over rows of sum(value * t).
FUNCTIONS = {
    "relu(a)": F.relu,
    "leaky_relu(a)": F.leaky_relu,
    "elu(a)": F.elu,
    "gelu(a)": lambda a: F.gelu(a, approximate="tanh"),
    "silu(a)": F.silu,
    "layer_norm(a)": lambda a: F.layer_norm(a, [7]),
    "batch_norm(a)": lambda a: F.batch_norm(a, None, None, training=True),
    "norm(a)": lambda a: a.norm(dim=1),
    "cross_entropy(softmax(a), y)": lambda a: F.cross_entropy(a, y, reduction="none"),
    "binary_cross_entropy(sigmoid(a), t)": lambda a: F.binary_cross_entropy_with_logits(a, t, reduction="none").sum(1),
    "squared_error(a, t)": lambda a: F.mse_loss(a, t, reduction="none").sum(1),
    "huber(a, t)": lambda a: F.huber_loss(a, t, reduction="none").sum(1),
    "huber(a, t, delta = 0.3)": lambda a: F.huber_loss(a, t, reduction="none", delta=0.3).sum(1),
    "kl_normal(a, a / 2)": lambda a: torch.distributions.kl_divergence(
        torch.distributions.Normal(a, (a / 4).exp()), torch.distributions.Normal(0, 1)
    ).sum(1),
}

OPTIMIZERS = {
    "sgd(lr = 0.05)": lambda w: optim.SGD(w, 0.05),
    "momentum(lr = 0.05)": lambda w: optim.SGD(w, 0.05, momentum=0.9),
    "nesterov(lr = 0.05, beta = 0.8)": lambda w: optim.SGD(w, 0.05, momentum=0.8, nesterov=True),
    "adagrad()": optim.Adagrad,
    "rmsprop()": optim.RMSprop,
    "adam()": optim.Adam,
    "adam(lr = 0.1, beta1 = 0.5, beta2 = 0.9, eps = 0.01)": lambda w: optim.Adam(w, 0.1, (0.5, 0.9), 0.01),
    "adamw(lr = 0.1)": lambda w: optim.AdamW(w, 0.1),
}


@pytest.fixture(scope="module")
def function_results(build):
    lines = ["input x: real[5]", "input t: real[7]", "input y: class(7)"]
    for i, function in enumerate(FUNCTIONS):
        lines += [f"param W{i}: real[7, 5] = {START.tolist()}", f"a = W{i} @ x", f"v{i} = {function}"]
        lines.append(f"metric m{i} = sum(v{i} * t)")
    lines.append("train { minimize " + " + ".join(f"m{i}" for i in range(len(FUNCTIONS))) + " }")
    model, data = build("\n".join(lines)), {"x": X, "t": T, "y": Y}
    gradients, [entry] = model.gradients(data), model.fit(data, epochs=1)
    return {function: (entry[f"m{i}"], gradients[f"W{i}"]) for i, function in enumerate(FUNCTIONS)}


@pytest.mark.parametrize("function", FUNCTIONS)
def test_layer_or_loss_has_pytorchs_value_and_gradient(function_results, function):
    W = torch.tensor(START, requires_grad=True)
    loss = (FUNCTIONS[function](x @ W.T).reshape(17, -1) * t).sum(1).mean()
    loss.backward()
    value, gradient = function_results[function]
    assert value == pytest.approx(loss.item(), rel=1e-4, abs=1e-5)
    assert_allclose(gradient, W.grad, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_optimizer_follows_pytorch_for_nine_steps(build, optimizer):
    model = build(f"""
        input x: real[5]
        input t: real[7]
        param W: real[7, 5] = {START.tolist()}
        train {{
          minimize squared_error(W @ x, t)
          optimizer = {optimizer}
          batch = 7
          shuffle = false
        }}
    """)
    model.fit({"x": X, "t": T}, epochs=3)
    W = torch.tensor(START, requires_grad=True)
    reference = OPTIMIZERS[optimizer]([W])
    for rows in torch.arange(17).split(7) * 3:
        reference.zero_grad()
        ((x[rows] @ W.T - t[rows]) ** 2).sum(1).mean().backward()
        reference.step()
    assert_allclose(model.params["W"], W.detach(), atol=1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("float64", 1e-10)])
def test_a_network_with_norms_penalties_and_clipping_trains_as_in_pytorch(build, dtype, tolerance):
    source = """
        input x: real[5]
        input y: class(7)
        h = dense(x, 6)
        n = tanh(batch_norm(h))
        m = layer_norm(n)
        output p = softmax(dense(m, 7))
        train {
          minimize -log(p[y])
          optimizer = momentum(lr = 0.1)
          batch = 7
          shuffle = false
          l1 = 0.01
          l2 = 0.02
          clip = 1.5
        }
    """
    model = build(source, dtype=dtype)
    w = {name: torch.tensor(value, dtype=torch.float64, requires_grad=True) for name, value in model.params.items()}
    history = model.fit({"x": X, "y": Y}, epochs=3)

    def scores(rows, *running):
        h = F.linear(x[rows], w["h.W"], w["h.b"])
        n = F.batch_norm(h, *(running or (None, None)), w["n.gamma"], w["n.beta"], training=not running).tanh()
        return h.detach(), F.linear(F.layer_norm(n, [6], w["m.gamma"], w["m.beta"]), w["p.W"], w["p.b"])

    reference, losses = optim.SGD(w.values(), 0.1, momentum=0.9), []
    mean, variance = torch.zeros(6).double(), torch.ones(6).double()
    for rows in torch.arange(17).split(7) * 3:
        reference.zero_grad()
        h, a = scores(rows)
        mean, variance = mean.lerp(h.mean(0), 0.1), variance.lerp(h.var(0), 0.1)
        penalty = sum(0.01 * W.abs().sum() + 0.02 * W.square().sum() for W in (w["h.W"], w["p.W"]))
        loss = F.cross_entropy(a, y[rows]) + penalty
        loss.backward()
        # clip_grad_norm_ adds 1e-6 to the norm, which float64 would notice.
        scale = (1.5 / torch.nn.utils.get_total_norm([each.grad for each in w.values()])).clamp(max=1)
        for each in w.values():
            each.grad *= scale
        reference.step()
        losses.append(loss.item() * len(rows) / 17)

    assert_allclose([entry["loss"] for entry in history], np.reshape(losses, (3, 3)).sum(1), atol=tolerance)
    for name, value in model.params.items():
        assert value.dtype == dtype
        assert_allclose(value, w[name].detach(), atol=tolerance, err_msg=name)
    expected = scores(slice(None), mean, variance)[1].softmax(1).detach()
    assert_allclose(model.predict({"x": X})["p"], expected, atol=tolerance)


def test_an_objective_with_a_second_derivative_has_pytorchs_gradient(build):
    model = build("""
        input s: real
        u = sum(dense(tanh(dense(s, 7)), 1))
        train { minimize (grad(grad(u, s), s) + u)^2 }
    """)
    model.set_params({"u.b": START[:, 0]})
    w = {name: torch.tensor(value, dtype=torch.float64, requires_grad=True) for name, value in model.params.items()}
    s = x[:, :1].clone().requires_grad_()
    u = F.linear(F.linear(s, w["u.W"], w["u.b"]).tanh(), w["u.2.W"], w["u.2.b"])
    [slope] = torch.autograd.grad(u.sum(), s, create_graph=True)
    [curvature] = torch.autograd.grad(slope.sum(), s, create_graph=True)
    (curvature + u).square().mean().backward()
    gradients = model.gradients({"s": X[:, 0]})
    for name in w:
        assert_allclose(gradients[name], w[name].grad, rtol=1e-4, atol=1e-5, err_msg=name)


@pytest.mark.parametrize(("rows", "inputs", "hidden"), [(1, 7, 17), (7, 130, 1), (17, 1, 130), (130, 17, 7)])
def test_a_tied_autoencoder_of_awkward_sizes_takes_pytorchs_steps(build, rows, inputs, hidden):
    model = build(f"""
        input x: real[{inputs}]
        h = tanh(dense(x, {hidden}))
        train {{
          minimize mean((transpose(h.W) @ h - x)^2)
          optimizer = sgd(lr = 0.05)
          batch = {rows}
          shuffle = false
        }}
    """)
    data = torch.tensor(np.random.default_rng(rows).normal(size=(2 * rows + 1, inputs)))
    w = {name: torch.tensor(value, dtype=torch.float64, requires_grad=True) for name, value in model.params.items()}
    model.fit({"x": data.numpy()}, epochs=1)
    reference = optim.SGD(w.values(), 0.05)
    for batch in data.split(rows):
        reference.zero_grad()
        F.mse_loss(F.linear(batch, w["h.W"], w["h.b"]).tanh() @ w["h.W"], batch).backward()
        reference.step()
    for name in w:
        assert_allclose(model.params[name], w[name].detach(), atol=1e-5, err_msg=name)
