"""The examples, and models that have what they lack."""

import pytest
from example_cases import EXAMPLES, small_consts

TRAIN = "\ntrain {{\n minimize {}\n optimizer = momentum(lr = 0.01)\n {}\n}}\n"
OTHERS = {
    "slices": """input x: real[6]
input y: class(3)[2]
param W: real[3, 4, 6] ~ normal(0, 1)
param V: real[2, 3] ~ normal(0, 1)
a = transpose(W @ (x / 255), [1, 0])
b = concat(a[::-2, 1:], V[:, 0:2], axis = 0)
output p = softmax(transpose(W, [2, 0, 1])[:2] @ b[:, 0] + V, axis = 1)"""
    + TRAIN.format(
        "cross_entropy(p, y) + logsumexp(b) + sum(max(a, axis = 0)) + sum(abs(V))", "clip = 0.1\n l2 = 0.01"
    ),
    "products": """input x: real[2, 3, 4]
input y: class(5)[3]
param W: real[3, 4, 2] ~ normal(0, 1)
param v: real[3] ~ normal(0, 1)
q = einsum("hqd,qdk,q->hqk", x / 255, W, v)
scores = where(outer(range(3), [1, 1, 1]) >= range(3), q @ transpose(q, [0, 2, 1]), -inf)
a = cumsum(pad(erf(softmax(scores)), [[0, 1], [2, 0]], value = v[0]), axis = 1)
b = scatter(v % 0.3, y, 5) - (v[1] % -0.7) * pad(v, 1) - round(3 * v[2]) // 2
output z = mean(a @ identity(3)) + sum(log_softmax(b)) + sum(identity(17) * v[0]) + argmin(v)"""
    + TRAIN.format('z^2 + einsum("ii", W[:2, 0])', ""),
    "batch_norm": """input x: real[5]
input y: class(3)
h = dropout(gelu(batch_norm(dense(x / 255, 4))), 0.25)
output p = softmax(dense(layer_norm(h), 3))"""
    + TRAIN.format("-log(p[y])", ""),
    "images": """input x: real[7, 6]
param P: real[5] ~ normal(0, 1)
h = max_pool2d(relu(batch_norm(conv2d(random_flip(x) / 255, 4, padding = [1, 2]), axis = -1)), 3, 2, 1)
g = upsample2d(conv2d(h, 2, 2, dilation = [2, 1], groups = 2))
output z = mean(avg_pool2d(conv_transpose2d(g, 2, stride = [2, 1], padding = 1), 2, 2, 1)) * sum(windows(P, 2)^2)"""
    + TRAIN.format("(z - 1)^2", ""),
    "draws": """input x: real[3]
param w: real[3] ~ normal(0, 1)
u: real[3] ~ uniform(0, 1)
c ~ categorical(softmax(w * x / 255))
output z = w[c] + sum((u < 0.5) * u * w)"""
    + TRAIN.format("z^2", "w := clip(w, -1, 1)"),
    "recurrent": """input x: real[3, 4]
param W: real[4, 4] ~ normal(0, 1)
param h0: real[2, 4] ~ normal(0, 1)
h = h0[1] + W @ [2, 2, 2, 2]
for t in range(3) { h = tanh(W @ h + x[t] / 255) }
output z = h[3] + x[:, 2][0] / 255"""
    + TRAIN.format("z^2", ""),
    "cells": """input x: real[4, 3]
h: real[2] = 0
c = h
scan row in gru(x / 255, 3, reverse = true) { h, c = lstm_cell(dropout(row), h, c) }
output z = sum(h)"""
    + TRAIN.format("(z - 1)^2", ""),
    "clashing_names": """input t1: real[2]
input é: real
param d_θ: real[2] ~ normal(0, 1)
param θ: real[2] ~ normal(0, 1)
param 重み: real = 1
loss = tanh(θ * t1 / 255)
d_loss = loss * d_θ
output inf = sum(d_loss * loss) * 重み + max([é, -inf])"""
    + TRAIN.format("(inf - é)^2", ""),
}


def source_of(name):
    source = OTHERS.get(name) or (EXAMPLES / f"{name}.nn").read_text(encoding="utf-8")
    return source, small_consts(source)


# Between them they have loops, stages, grad, embeddings and every kind of draw.
QUICK = {"mlp", "rbm", "dbm", "word2vec", "oscillator", "vae", "naive_bayes", "xor", *OTHERS}
NAMES = [*(path.stem for path in sorted(EXAMPLES.glob("*.nn"))), *OTHERS]
each_model = pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in NAMES]
)
